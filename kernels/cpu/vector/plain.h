/* A tile or a panel of 16-bit floats times inputs of f32. */
#ifndef TD_CPU_VECTOR_PLAIN_H
#define TD_CPU_VECTOR_PLAIN_H

#include "base/half.h"
#include "cpu/vector/tile.h"

/* That meet a panel's tile at once: as many as the registers hold. */
#define PANEL_INPUTS TD_MIN(MAX_SUMS / VECTORS, TD_CPU_PANEL_STEP)

/* `column` is 0, or 1 for the upper half of a word of BF16. */
SPECIALISED void add_column(const uint8_t *line, size_t column, const void *const *inputs,
                            size_t at, size_t count, floats sums[][VECTORS])
{
    floats weights[VECTORS];
    UNROLLED
    for (size_t v = 0; v < VECTORS; v++) {
        words word = load_words(line + v * sizeof(words));
        weights[v] = (floats)(column ? word & ~0xffffU : word << 16);
    }
    UNROLLED
    for (size_t i = 0; i < count * VECTORS; i++) {
        floats *sum = &sums[i / VECTORS][i % VECTORS];
        *sum =
            fma_floats(weights[i % VECTORS], splat(((const float *)inputs[i / VECTORS])[at]), *sum);
    }
}

/* Where there are registers for it, odd columns have sums of their own: with one sum
 * to an input, few inputs wait for each other's FMAs and fall behind the memory. */
SPECIALISED void tile_bf16(td_cpu_tile tile, const void *const *inputs, size_t count,
                           td_tile_sums *out)
{
    const size_t step = 2;
    const size_t chains = 2 * VECTORS * MOST_INPUTS <= MAX_SUMS ? step : 1;
    floats sums[2][PANEL_INPUTS][VECTORS] = {{{{0}}}};
    const size_t lines = tile.cols / step, turn = count == 1 ? TURN_LINES : lines;
    for (size_t from = 0; from < lines; from += turn) {
        for (size_t s = 0; s < streams_of(&tile, count); s++) {
            const uint8_t *weights = tile.weights[s];
            for (size_t line = from; line < TD_MIN(from + turn, lines); line++) {
                look_ahead(&tile, s, line * LINE_BYTES, LINE_BYTES);
                UNROLLED
                for (size_t column = 0; column < step; column++)
                    add_column(weights + line * LINE_BYTES, column, inputs, line * step + column,
                               count, sums[column % chains] + s);
            }
        }
    }
    for (size_t s = 0; s < streams_of(&tile, count); s++) {
        if (tile.cols % step)
            add_column(tile.weights[s] + lines * LINE_BYTES, 0, inputs, tile.cols - 1, count,
                       sums[0] + s);
        UNROLLED
        for (size_t n = 0; n < count * VECTORS; n++) {
            size_t i = s + n / VECTORS, v = n % VECTORS;
            store_floats(out[i] + v * LANES, sums[0][i][v] + sums[1][i][v]);
        }
    }
}

SPECIALISED void add_f16_line(const uint8_t *weights, size_t vectors, size_t line,
                              const void *const *inputs, size_t count, floats *sums)
{
    UNROLLED
    for (size_t i = 0; i < count * vectors; i++) {
        const float *x = (const float *)inputs[i / vectors] + 2 * line;
        sums[i] = fma_floats(load_f16(weights + i % vectors * 2 * LANES), splat_pair(x), sums[i]);
    }
}

/* Lines [from, end) of a stream, for `vectors` x LANES / 2 rows from `row` on. */
SPECIALISED void add_f16_lines(const td_cpu_tile *tile, size_t stream, size_t row, size_t vectors,
                               size_t from, size_t end, const void *const *inputs, size_t count,
                               floats *sums)
{
    for (size_t line = from; line < end; line++) {
        const uint8_t *weights = tile->weights[stream] + line * LINE_BYTES + 4 * row;
        look_ahead(tile, stream, line * LINE_BYTES, LINE_BYTES);
        add_f16_line(weights, vectors, line, inputs, count, sums);
    }
}

/* Conversion leaves a word's two columns side by side, so a row has two sums until the end. Those
 * of many inputs outnumber the registers, and the tile is then taken in parts. */
SPECIALISED void tile_f16_pairs(td_cpu_tile tile, const void *const *inputs, size_t count,
                                td_tile_sums *out)
{
    const size_t vectors = 2 * VECTORS * count <= MAX_SUMS ? 2 * VECTORS : VECTORS;
    const size_t lines = tile.cols / 2, turn = count == 1 ? TURN_LINES : lines;
    for (size_t row = 0; row < ROWS; row += vectors * LANES / 2) {
        floats sums[TD_MAX(MAX_SUMS, TD_CPU_MAX_STREAMS * 2 * VECTORS)] = {{0}};
        for (size_t from = 0; from < lines; from += turn) {
            for (size_t s = 0; s < streams_of(&tile, count); s++)
                add_f16_lines(&tile, s, row, vectors, from, TD_MIN(from + turn, lines), inputs,
                              count, sums + s * vectors);
        }
        for (size_t s = 0; s < streams_of(&tile, count); s++) {
            UNROLLED
            for (size_t i = s * vectors; i < (s + count) * vectors; i += 2)
                store_floats(out[i / vectors] + row + i % vectors * LANES / 2,
                             add_pairs(sums[i], sums[i + 1]));
        }
    }
}

SPECIALISED void tile_f16(td_cpu_tile tile, const void *const *inputs, size_t count,
                          td_tile_sums *out)
{
    const size_t cols = tile.cols;
    tile_f16_pairs(tile, inputs, count, out);
    for (size_t n = 0; cols % 2 && n < streams_of(&tile, count) * count * ROWS; n++) {
        size_t s = n / ROWS / count, i = n / ROWS % count, row = n % ROWS;
        td_f16 last = td_load_u16(tile.weights[s] + cols / 2 * LINE_BYTES + row * 4);
        out[s + i][row] += td_f32_from_f16(last) * ((const float *)inputs[i])[cols - 1];
    }
}

static void tile_half(const td_layout *layout, td_cpu_tile tile, const void *const *inputs,
                      uint32_t count, td_tile_sums *out)
{
    (void)layout;
    IN_PASSES(inputs, count, tile_f16(tile, from, taken, out + first))
}

static void tile_brain(const td_layout *layout, td_cpu_tile tile, const void *const *inputs,
                       uint32_t count, td_tile_sums *out)
{
    (void)layout;
    IN_PASSES(inputs, count, tile_bf16(tile, from, taken, out + first))
}

/* Unpacking costs little, so a panel is only its tiles, with more inputs at once. */
SPECIALISED void panel_of_tiles(bool is_bf16, const td_panel *panel, td_panel_sums *out)
{
    const size_t count = PANEL_INPUTS;
    for (size_t t = 0; t < TD_CPU_PANEL_TILES; t++) {
        const td_cpu_tile tile = td_streamed_tile(panel->tiles[t], panel->cols);
        for (size_t first = 0; first < panel->count; first += count) {
            td_tile_sums sums[TD_CPU_PANEL_STEP];
            if (is_bf16)
                tile_bf16(tile, panel->inputs + first, count, sums);
            else
                tile_f16(tile, panel->inputs + first, count, sums);
            for (size_t i = 0; i < count; i++)
                memcpy(out[first + i] + t * ROWS, sums[i], sizeof(sums[i]));
        }
    }
}

static void panel_half(const td_layout *layout, const td_panel *panel, td_panel_sums *out)
{
    (void)layout;
    panel_of_tiles(false, panel, out);
}

static void panel_brain(const td_layout *layout, const td_panel *panel, td_panel_sums *out)
{
    (void)layout;
    panel_of_tiles(true, panel, out);
}

#endif
