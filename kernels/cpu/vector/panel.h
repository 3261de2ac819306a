/* The kernel for td_panel. A block of sums stays in registers while all the columns pass, so each
 * load feeds several multiplications. Every sum takes the same steps as in plain.h. */
#ifndef TD_CPU_VECTOR_PANEL_H
#define TD_CPU_VECTOR_PANEL_H

#include "cpu/vector/tile.h"

#define BLOCK_TILES (VECTORS == 1 ? TD_CPU_PANEL_TILES : 1U)
#define BLOCK_INPUTS (MAX_SUMS / (BLOCK_TILES * VECTORS))

/* The next panel usually follows this one, and is prefetched by so much for each column of a block.
 */
#define AHEAD_BYTES 8U

/* For `tiles` tiles from `tile` on, and the inputs from `first` on. Past the end the last repeats.
 */
SPECIALISED void multiply_block(const td_panel *panel, size_t tile, size_t tiles, size_t first)
{
    const size_t vectors = tiles * VECTORS;
    const float *inputs[BLOCK_INPUTS];
    UNROLLED
    for (size_t i = 0; i < BLOCK_INPUTS; i++)
        inputs[i] = panel->in + TD_MIN(first + i, panel->count - 1) * panel->in_stride;

    UNROLLED
    for (size_t n = 0; n < BLOCK_INPUTS * tiles; n++)
        __builtin_prefetch(
            panel->out + (first + n / tiles) * panel->out_stride + (tile + n % tiles) * ROWS, 1);
    const uint8_t *ahead = panel->tiles[panel->tile_count - 1] +
                           panel->cols * (LINE_BYTES + first / BLOCK_INPUTS * AHEAD_BYTES);

    floats sums[BLOCK_INPUTS][BLOCK_TILES * VECTORS] = {{{0}}};
    for (size_t col = 0; col < panel->cols; col++) {
        floats weights[BLOCK_TILES * VECTORS];
        __builtin_prefetch(ahead + col * AHEAD_BYTES, 0, 2);
        UNROLLED
        for (size_t v = 0; v < vectors; v++)
            weights[v] = load_floats(panel->tiles[tile + v / VECTORS] + col * LINE_BYTES +
                                     v % VECTORS * sizeof(floats));
        UNROLLED
        for (size_t n = 0; n < BLOCK_INPUTS * vectors; n++) {
            size_t i = n / vectors, v = n % vectors;
            sums[i][v] = fma_floats(weights[v], splat(inputs[i][col]), sums[i][v]);
        }
    }
    UNROLLED
    for (size_t n = 0; n < BLOCK_INPUTS * vectors; n++) {
        size_t i = n / vectors, v = n % vectors, at = tile * ROWS + v * LANES;
        store_floats(panel->out + TD_MIN(first + i, panel->count - 1) * panel->out_stride + at,
                     sums[i][v] + (panel->bias ? load_floats(panel->bias + at) : splat(0)));
    }
}

static void multiply_panel(const td_panel *panel)
{
    for (size_t first = 0; first < panel->count; first += BLOCK_INPUTS) {
        size_t tile = 0;
        for (; tile + BLOCK_TILES <= panel->tile_count; tile += BLOCK_TILES)
            multiply_block(panel, tile, BLOCK_TILES, first);
        for (; tile < panel->tile_count; tile++)
            multiply_block(panel, tile, 1, first);
    }
}

#endif
