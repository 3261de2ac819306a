/* Weights times input rows: one tile and a few, or a panel and many. An input's result never
 * depends on the others, nor on which of the two computes it. */
#ifndef TD_CPU_MATMUL_H
#define TD_CPU_MATMUL_H

#include <stddef.h>

#include "abi/layout.h"

#define TD_CPU_TILE_ROWS 16U
#define TD_CPU_MAX_INPUTS 8U
#define TD_CPU_MAX_STREAMS 4U

/* Below this, 127 / max would overflow; such inputs count as zero. */
#define TD_Q8_SMALLEST_MAX 1e-30F

/* 32 inputs as int8, which is how they meet quantised weights. The sums of q are in the forms that
 * kernels load them in: every product that a kernel is spared there counts. */
typedef struct td_q8_block {
    float scale;        /* NaN if an input was not finite */
    int32_t offsets[3]; /* -128 times the sum of the first half, the second, and both */
    int16_t half_sums[2];
    int16_t block_sums[2];      /* of the block before, or 0 at a span's start; and of this one */
    int16_t negated_sums[2][2]; /* [h][p]: of the q[i] with i / 16 == h and i % 4 / 2 == p */
    int8_t q[32];
} td_q8_block;

/* Fills in the other sums from the negated ones. */
static inline void td_q8_derive_sums(td_q8_block *block, int16_t sum_before)
{
    for (size_t h = 0; h < 2; h++) {
        block->half_sums[h] = (int16_t) - (block->negated_sums[h][0] + block->negated_sums[h][1]);
        block->offsets[h] = -128 * block->half_sums[h];
    }
    block->offsets[2] = block->offsets[0] + block->offsets[1];
    block->block_sums[0] = sum_before;
    block->block_sums[1] = (int16_t)(block->half_sums[0] + block->half_sums[1]);
}

/* Each `span` inputs share a scale. It divides `count`, and is a multiple of the weights' block, so
 * that all of a block is summed in integers. */
typedef void td_quantise_fn(const float *restrict in, size_t count, size_t span,
                            td_q8_block *restrict out);

/* Some cores read several places in memory faster than one. So a lone input may meet several tiles,
 * as *streams* that take turns every few cache lines.
 *
 * As a kernel reaches byte n of a stream, it prefetches byte `ahead` + (n >> ahead_shift), which
 * need not exist. */
typedef struct td_cpu_tile {
    const uint8_t *weights[TD_CPU_MAX_STREAMS];
    uint32_t streams, cols, ahead_shift;
    size_t ahead;
} td_cpu_tile;

#define TD_CPU_AHEAD 4096U /* suits one stream */

/* For weights that are read once, from memory. */
static inline td_cpu_tile td_streamed_tile(const uint8_t *weights, uint32_t cols)
{
    return (td_cpu_tile){{weights}, .streams = 1, .cols = cols, .ahead = TD_CPU_AHEAD};
}

typedef float td_tile_sums[TD_CPU_TILE_ROWS];

/* out[i][r] = row r of the tile . inputs[i], for i < count <= TD_CPU_MAX_INPUTS; with several
 * streams, row r of tile i . inputs[0]. `out` has room for `count` rounded up to a power of two.
 * An input is cols / 32 td_q8_blocks for TD_LAYOUT_QUANT, and else `cols` floats. */
typedef void td_tile_fn(const td_layout *layout, td_cpu_tile tile, const void *const *inputs,
                        uint32_t count, td_tile_sums *out);

#define TD_CPU_PANEL_TILES 4U

/* Every kernel takes the inputs of a panel in blocks that divide this. */
#define TD_CPU_PANEL_STEP 12U

/* Tiles that meet many inputs, so that speed is bound by arithmetic and not by memory.
 * The tiles that follow them in memory are prefetched. */
typedef struct td_panel {
    const uint8_t *tiles[TD_CPU_PANEL_TILES];
    uint32_t cols, count;
    const void *const *inputs; /* they and `out` go on to a multiple of TD_CPU_PANEL_STEP */
} td_panel;

typedef float td_panel_sums[TD_CPU_PANEL_TILES * TD_CPU_TILE_ROWS];

typedef void td_panel_fn(const td_layout *layout, const td_panel *panel, td_panel_sums *out);

/* The kernels for one layout. They give the same bits. */
typedef struct td_product {
    td_tile_fn *tile;
    td_panel_fn *panel; /* NULL if it would be no faster */
} td_product;

/* For BF16 weights, where the CPU multiplies pairs of them at once. Inputs are then BF16 too, with
 * a zero after an odd count. */
typedef struct td_bf16_kernels {
    void (*round)(const float *restrict in, size_t count, uint16_t *restrict out);
    td_product product;
} td_bf16_kernels;

td_quantise_fn td_quantise;
td_tile_fn td_tile_plain, td_tile_quantised;

/* The weights of one row of a tile. */
void td_tile_decode_row(const td_layout *layout, const uint8_t *tile, uint32_t cols, uint32_t row,
                        float *out);

#endif
