/* One tile of weights times a few input rows. A row's result never depends on the rows beside it.
 */
#ifndef TD_CPU_MATMUL_H
#define TD_CPU_MATMUL_H

#include <stddef.h>

#include "abi/layout.h"
#include "cpu/isa.h"

#define TD_CPU_TILE_ROWS 8U
#define TD_CPU_MAX_INPUTS 4U

/* 32 inputs as int8, which is how they meet quantised weights. */
typedef struct td_q8_block {
    float scale;             /* NaN if an input was not finite */
    float sum;               /* scale * the sum of q */
    int16_t pair_sums[2][2]; /* [h][p]: of the q[i] with i / 16 == h and i % 4 / 2 == p */
    int8_t q[32];
} td_q8_block;

/* `count` is a multiple of 32. */
typedef void td_quantise_fn(const float *restrict in, size_t count, td_q8_block *restrict out);

/* out[i][r] = row r of the tile . inputs[i], for i < count <= TD_CPU_MAX_INPUTS.
 * An input is `cols` floats for a plain layout, else cols / 32 td_q8_blocks. */
typedef void td_tile_fn(const td_layout *layout, const uint8_t *tile, uint32_t cols,
                        const void *const *inputs, uint32_t count, float out[][TD_CPU_TILE_ROWS]);

typedef struct td_matmul_kernels {
    td_quantise_fn *quantise;
    td_tile_fn *tile;
} td_matmul_kernels;

td_matmul_kernels td_matmul_kernels_for(td_isa isa, const td_layout *layout);

/* The weights of one row of a tile. */
void td_tile_decode_row(const td_layout *layout, const uint8_t *tile, uint32_t cols, uint32_t row,
                        float *out);

/* For the instruction sets' own files. */
void td_q8_block_set_sums(td_q8_block *block);
td_quantise_fn td_quantise_avx2;
td_tile_fn *td_tile_kernel_avx2(const td_layout *layout); /* NULL if it has none */

/* Below this, 127 / max would overflow; such a block counts as zero. */
#define TD_Q8_SMALLEST_MAX 1e-30F

#endif
