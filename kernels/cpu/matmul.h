/* One tile of weights times a few input rows. An input's result never depends on the others. */
#ifndef TD_CPU_MATMUL_H
#define TD_CPU_MATMUL_H

#include <stddef.h>

#include "abi/layout.h"

#define TD_CPU_TILE_ROWS 16U
#define TD_CPU_MAX_INPUTS 8U

/* Below this, 127 / max would overflow; such inputs count as zero. */
#define TD_Q8_SMALLEST_MAX 1e-30F

/* 32 inputs as int8, which is how they meet quantised weights. */
typedef struct td_q8_block {
    float scale;                /* NaN if an input was not finite */
    float sum;                  /* scale * the sum of q */
    int16_t negated_sums[2][2]; /* [h][p]: of the q[i] with i / 16 == h and i % 4 / 2 == p */
    int8_t q[32];
} td_q8_block;

/* Each `span` inputs share a scale. It divides `count`, and is a multiple of the weights' block, so
 * that all of a block is summed in integers. */
typedef void td_quantise_fn(const float *restrict in, size_t count, size_t span,
                            td_q8_block *restrict out);

/* As a kernel reaches byte n of the weights, it prefetches byte n >> ahead_shift of `ahead`, which
 * may be any address. */
typedef struct td_cpu_tile {
    const uint8_t *weights, *ahead;
    uint32_t cols, ahead_shift;
} td_cpu_tile;

/* One that is read once, from memory. */
static inline td_cpu_tile td_streamed_tile(const uint8_t *weights, uint32_t cols)
{
    return (td_cpu_tile){weights, weights + 2048, cols, 0};
}

/* out[i][r] = row r of the tile . inputs[i], for i < count <= TD_CPU_MAX_INPUTS.
 * An input is `cols` floats for a plain layout, else cols / 32 td_q8_blocks. */
typedef void td_tile_fn(const td_layout *layout, td_cpu_tile tile, const void *const *inputs,
                        uint32_t count, float out[][TD_CPU_TILE_ROWS]);

td_quantise_fn td_quantise;
td_tile_fn td_tile_plain, td_tile_quantised;

/* The weights of one row of a tile. */
void td_tile_decode_row(const td_layout *layout, const uint8_t *tile, uint32_t cols, uint32_t row,
                        float *out);

#endif
