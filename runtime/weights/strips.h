/* Reading some rows of a strip, however the file has them. Callable from any thread, and allocates
 * nothing. */
#ifndef TD_WEIGHTS_STRIPS_H
#define TD_WEIGHTS_STRIPS_H

#include "model/model.h"

/* Rows [first, first + count) of a strip, of `cols` weights each. */
typedef struct td_strip_rows {
    td_strip strip;
    uint32_t first, count, cols;
} td_strip_rows;

/* What `out` must hold: the rows, and what passes through on the way to them. */
size_t td_strip_room_bytes(td_strip_rows rows);

/* Leaves the rows one after another, in the tensor's format. */
tandem_status td_strip_read(td_strip_rows rows, uint8_t *out, tandem_error *err);

/* Gives a tile of `tile_rows`, into which the rows have been repacked, their scales. `scratch` has
 * room for `cols` floats. */
tandem_status td_strip_scale_tile(td_strip_rows rows, uint32_t tile_rows, float *scratch,
                                  uint8_t *tile, tandem_error *err);

/* The weights of one row as floats, with their scales. */
size_t td_strip_decode_scratch_bytes(td_strip_rows row);
tandem_status td_strip_decode_row(td_strip_rows row, void *scratch, float *out, tandem_error *err);

#endif
