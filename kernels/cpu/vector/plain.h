/* A tile of floats times inputs. */
#ifndef TD_CPU_VECTOR_PLAIN_H
#define TD_CPU_VECTOR_PLAIN_H

#include "base/half.h"
#include "cpu/vector/tile.h"

/* `column` is 0, or 1 for the upper half of a word of BF16. */
SPECIALISED void add_column(uint32_t kind, const uint8_t *line, size_t column,
                            const void *const *inputs, size_t at, size_t count,
                            floats sums[][VECTORS])
{
    floats weights[VECTORS];
    UNROLLED
    for (size_t v = 0; v < VECTORS; v++) {
        words word = load_words(line + v * sizeof(words));
        weights[v] = (floats)(kind == TD_LAYOUT_F32 ? word : column ? word & ~0xffffU : word << 16);
    }
    UNROLLED
    for (size_t i = 0; i < count * VECTORS; i++) {
        floats *sum = &sums[i / VECTORS][i % VECTORS];
        *sum =
            fma_floats(weights[i % VECTORS], splat(((const float *)inputs[i / VECTORS])[at]), *sum);
    }
}

/* F32 or BF16. Where there are registers for it, odd columns have sums of their own: with one sum
 * to an input, few inputs wait for each other's FMAs and fall behind the memory. */
SPECIALISED void tile_wide(uint32_t kind, td_cpu_tile tile, const void *const *inputs, size_t count,
                           tile_sums *out)
{
    const size_t step = kind == TD_LAYOUT_F32 ? 1 : 2;
    const size_t chains = 2 * VECTORS * MOST_INPUTS <= MAX_SUMS ? step : 1;
    floats sums[2][MOST_INPUTS][VECTORS] = {{{{0}}}};
    const uint8_t *line = tile.weights;
    size_t col = 0;
    for (; col + step <= tile.cols; col += step, line += LINE_BYTES) {
        look_ahead(&tile, LINE_BYTES);
        UNROLLED
        for (size_t column = 0; column < step; column++)
            add_column(kind, line, column, inputs, col + column, count, sums[column % chains]);
    }
    if (col < tile.cols)
        add_column(kind, line, 0, inputs, col, count, sums[0]);
    UNROLLED
    for (size_t n = 0; n < count * VECTORS; n++) {
        size_t i = n / VECTORS, v = n % VECTORS;
        store_floats(out[i] + v * LANES, sums[0][i][v] + sums[1][i][v]);
    }
}

/* Conversion leaves a word's two columns side by side, so a row has two sums until the end. Those
 * of many inputs outnumber the registers, and the tile is then taken in parts. */
SPECIALISED void tile_f16(td_cpu_tile tile, const void *const *inputs, size_t count, tile_sums *out)
{
    const size_t vectors = 2 * VECTORS * count <= MAX_SUMS ? 2 * VECTORS : VECTORS;
    for (size_t row = 0; row < ROWS; row += vectors * LANES / 2) {
        const uint8_t *line = tile.weights + 4 * row;
        td_cpu_tile pass = tile;
        floats sums[MAX_SUMS] = {{0}};
        for (size_t col = 0; col + 1 < tile.cols; col += 2, line += LINE_BYTES) {
            look_ahead(&pass, LINE_BYTES);
            UNROLLED
            for (size_t i = 0; i < count * vectors; i++) {
                const float *x = (const float *)inputs[i / vectors] + col;
                sums[i] =
                    fma_floats(load_f16(line + i % vectors * 2 * LANES), splat_pair(x), sums[i]);
            }
        }
        UNROLLED
        for (size_t i = 0; i < count * vectors; i += 2)
            store_floats(out[i / vectors] + row + i % vectors * LANES / 2,
                         add_pairs(sums[i], sums[i + 1]));
    }
}

SPECIALISED void tile_plain(uint32_t kind, td_cpu_tile tile, const void *const *inputs,
                            size_t count, tile_sums *out)
{
    if (kind != TD_LAYOUT_F16) {
        tile_wide(kind, tile, inputs, count, out);
        return;
    }
    const size_t cols = tile.cols;
    tile_f16(tile, inputs, count, out);
    for (size_t i = 0; cols % 2 && i < count * ROWS; i++) {
        td_f16 last = td_load_u16(tile.weights + cols / 2 * LINE_BYTES + i % ROWS * 4);
        out[i / ROWS][i % ROWS] +=
            td_f32_from_f16(last) * ((const float *)inputs[i / ROWS])[cols - 1];
    }
}

#endif
