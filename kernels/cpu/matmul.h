/* One tile of weights times a few input rows. An input's result never depends on the others. */
#ifndef TD_CPU_MATMUL_H
#define TD_CPU_MATMUL_H

#include <stddef.h>

#include "abi/layout.h"

#define TD_CPU_TILE_ROWS 16U
#define TD_CPU_MAX_INPUTS 8U
#define TD_CPU_MAX_STREAMS 4U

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

/* A core reads several places in memory faster than one. So a lone input may meet several tiles,
 * as *streams* that take turns every few cache lines.
 *
 * As a kernel reaches byte n of a stream, it prefetches byte `ahead` + (n >> ahead_shift), which
 * need not exist. */
typedef struct td_cpu_tile {
    const uint8_t *weights[TD_CPU_MAX_STREAMS];
    uint32_t streams, cols, ahead_shift;
    size_t ahead;
} td_cpu_tile;

/* For weights that are read once, from memory. The caller fills in the later streams. */
static inline td_cpu_tile td_streamed_tile(const uint8_t *weights, uint32_t cols, uint32_t streams)
{
    return (td_cpu_tile){{weights}, streams, cols, 0, streams > 1 ? 256 : 2048};
}

/* out[i][r] = row r of the tile . inputs[i], for i < count <= TD_CPU_MAX_INPUTS; with several
 * streams, row r of tile i . inputs[0].
 * An input is cols / 32 td_q8_blocks for TD_LAYOUT_QUANT, and else `cols` floats. */
typedef void td_tile_fn(const td_layout *layout, td_cpu_tile tile, const void *const *inputs,
                        uint32_t count, float out[][TD_CPU_TILE_ROWS]);

#define TD_CPU_PANEL_TILES 3U

/* Whole tiles of F32, to be multiplied by many rows. Strides are in floats. */
typedef struct td_panel {
    const uint8_t *tiles[TD_CPU_PANEL_TILES];
    size_t tile_count, cols, count;
    const float *bias; /* may be NULL */
    const float *in;
    float *out;
    size_t in_stride, out_stride;
} td_panel;

/* Gives the same bits as that instruction set's td_tile_fn, plus the bias. */
typedef void td_panel_fn(const td_panel *panel);

td_quantise_fn td_quantise;
td_tile_fn td_tile_plain, td_tile_quantised;

/* The weights of one row of a tile. */
void td_tile_decode_row(const td_layout *layout, const uint8_t *tile, uint32_t cols, uint32_t row,
                        float *out);

#endif
