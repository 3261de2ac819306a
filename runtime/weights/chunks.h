/* A device's weights as small chunks, each of which is read and repacked on its own. */
#ifndef TD_WEIGHTS_CHUNKS_H
#define TD_WEIGHTS_CHUNKS_H

#include "weights/weights.h"

/* A vector, or tiles that lie within one expert and one slice of a matrix. A slice's first
 * chunk starts with any book. */
typedef struct td_weight_chunk {
    size_t index;               /* td_role_index() */
    uint32_t first_tile, tiles; /* over all experts; no tiles: the vector */
    td_span to;
} td_weight_chunk;

/* Zero is the start. */
typedef struct td_weight_cursor {
    size_t index;
    uint32_t tile;
    bool is_past_vector;
} td_weight_cursor;

/* In the order of the layers. False at the end. */
bool td_weight_chunk_next(const td_weights *weights, td_weight_cursor *cursor,
                          td_weight_chunk *out);

/* The host memory that a chunk passes through. */
size_t td_weight_chunk_scratch_bytes(const td_weights *weights, const td_weight_chunk *chunk);

/* Writes the chunk's bytes in order, and never reads them: `out` may be uncached. Callable from any
 * thread, and allocates nothing. */
tandem_status td_weight_chunk_read(const td_weights *weights, const td_weight_chunk *chunk,
                                   void *scratch, void *out, tandem_error *err);

#endif
