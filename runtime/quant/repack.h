/* From a file's rows to a device's tiles, without loss. */
#ifndef TD_QUANT_REPACK_H
#define TD_QUANT_REPACK_H

#include "quant/format.h"

/* Turns `rows` rows of `cols` weights into whole tiles of `tile_rows`, padding included. */
void td_repack(const td_format *format, const uint8_t *restrict source, uint32_t rows,
               uint32_t cols, uint32_t tile_rows, uint8_t *restrict tiles);

/* Sets the scale of a row's block in a tile, where td_format_takes_scales(). The rows of a tile of
 * NVFP4 share theirs. */
void td_scale_block(const td_layout *layout, uint8_t *tile, uint32_t tile_rows, uint32_t row,
                    uint32_t block, float scale);

#endif
