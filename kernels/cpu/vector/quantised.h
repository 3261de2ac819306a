/* A quantised tile times a few inputs, or a slice of a panel times many. Both add to `out`. */
#ifndef TD_CPU_VECTOR_QUANTISED_H
#define TD_CPU_VECTOR_QUANTISED_H

#include "cpu/vector/blocks.h"

/* The block at byte `at` of each stream, where it is one slab. */
SPECIALISED void add_short_block(td_layout layout, form f, const td_cpu_tile *tile, size_t at,
                                 operands *in, floats *totals)
{
    ROLLED
    for (size_t s = 0; s < streams_of(tile, f.count); s++) {
        ints dots[MOST_SUMS] = {{0}};
        in->block = tile->weights[s] + at;
        look_ahead(tile, s, at, td_layout_planes(layout).end * ROWS);
        add_slab(layout, f, in, 0, dots);
        end_block(layout, f, in, dots, totals + s * VECTORS);
    }
}

/* Where it is several, the streams take turns at each. */
SPECIALISED void add_long_block(td_layout layout, form f, const td_cpu_tile *tile, size_t at,
                                operands *in, floats *totals)
{
    const size_t slab_bytes = td_layout_planes(layout).end * ROWS * 32 / layout.block;
    ints dots[MOST_SUMS] = {{0}};
    ROLLED
    for (size_t slab = 0; slab < layout.block / 32; slab++) {
        ROLLED
        for (size_t s = 0; s < streams_of(tile, f.count); s++) {
            in->block = tile->weights[s] + at;
            look_ahead(tile, s, at + slab * slab_bytes, slab_bytes);
            add_slab(layout, f, in, slab, dots + s * VECTORS);
        }
    }
    ROLLED
    for (size_t s = 0; s < streams_of(tile, f.count); s++) {
        in->block = tile->weights[s] + at;
        end_block(layout, f, in, dots + s * VECTORS, totals + s * VECTORS);
    }
}

SPECIALISED void add_streams(td_layout layout, levels of, td_cpu_tile tile,
                             const void *const *inputs, size_t count, td_tile_sums *out)
{
    const td_planes planes = td_layout_planes(layout);
    const form f = {count, VECTORS, false};
    operands in = {.levels = of};
    floats totals[MOST_SUMS];
    for (size_t s = 0; s < streams_of(&tile, count); s++) {
        UNROLLED
        for (size_t n = s * VECTORS; n < (s + count) * VECTORS; n++)
            totals[n] = load_floats(out[n / VECTORS] + n % VECTORS * LANES);
    }
    /* A block's high bits lie after all its low ones, and are wanted from its start. */
    if (layout.high_bits)
        tile.ahead += planes.high * ROWS;
    for (size_t col = 0, at = 0; col < tile.cols; col += layout.block, at += planes.end * ROWS) {
        UNROLLED
        for (size_t i = 0; i < count; i++)
            in.x[i] = (const td_q8_block *)inputs[i] + col / 32;
        if (layout.block == 32)
            add_short_block(layout, f, &tile, at, &in, totals);
        else
            add_long_block(layout, f, &tile, at, &in, totals);
    }
    for (size_t s = 0; s < streams_of(&tile, count); s++) {
        UNROLLED
        for (size_t n = s * VECTORS; n < (s + count) * VECTORS; n++)
            store_floats(out[n / VECTORS] + n % VECTORS * LANES, totals[n]);
    }
}

/* One stream is compiled apart, since its sums can then stay in registers. */
SPECIALISED void add_tile(td_layout layout, levels of, td_cpu_tile tile, const void *const *inputs,
                          size_t count, td_tile_sums *out)
{
    if (streams_of(&tile, count) > 1) {
        add_streams(layout, of, tile, inputs, 1, out);
        return;
    }
    tile.streams = 1;
    add_streams(layout, of, tile, inputs, count, out);
}

/* A slice is widened once, and then stays in the first cache. */
#define SLICE_COLS ((size_t)256)
#define SLICE_SLABS (SLICE_COLS / 32)
#define WIDE_INPUTS 4U
#define WIDE_TILES (WIDE_VECTORS / VECTORS)
#define WIDE_PARTS (TD_CPU_PANEL_TILES / WIDE_TILES)

/* One part of a widened slice times WIDE_INPUTS inputs, whose totals are from out[i][first] on. */
SPECIALISED void add_wide(td_layout layout, const slice *s, const wide_slab *wide,
                          const void *const *inputs, td_panel_sums *out, size_t first)
{
    const form f = {WIDE_INPUTS, WIDE_VECTORS, true};
    const size_t cols =
        layout.block == SLICE_COLS ? SLICE_COLS : s->cols; /* a constant, if it can be */
    floats totals[WIDE_INPUTS * WIDE_VECTORS];
    UNROLLED
    for (size_t n = 0; n < TD_COUNT(totals); n++)
        totals[n] = load_floats(out[n / WIDE_VECTORS] + first + n % WIDE_VECTORS * LANES);
    ROLLED
    for (size_t col = 0; col < cols; col += layout.block) {
        operands in = {.wide = wide + col / 32};
        ints dots[TD_COUNT(totals)] = {{0}};
        UNROLLED
        for (size_t i = 0; i < WIDE_INPUTS; i++)
            in.x[i] = (const td_q8_block *)inputs[i] + (s->first_col + col) / 32;
        ROLLED
        for (size_t slab = 0; slab < layout.block / 32; slab++)
            add_slab(layout, f, &in, slab, dots);
        end_block(layout, f, &in, dots, totals);
    }
    UNROLLED
    for (size_t n = 0; n < TD_COUNT(totals); n++)
        store_floats(out[n / WIDE_VECTORS] + first + n % WIDE_VECTORS * LANES, totals[n]);
}

/* With each part, a share of the next inputs is fetched. The first follow the last, a slice on. */
SPECIALISED void fetch_inputs(const td_panel *panel, const slice *s, size_t first, size_t part)
{
    const bool is_last = first + WIDE_INPUTS >= panel->count;
    const size_t share = WIDE_INPUTS / WIDE_PARTS, next = is_last ? 0 : first + WIDE_INPUTS;
    const size_t slab = s->first_col / 32 + (is_last ? SLICE_SLABS : 0);
    UNROLLED
    for (size_t n = 0; n < share * SLICE_SLABS; n++)
        __builtin_prefetch(
            (const td_q8_block *)panel->inputs[next + part * share + n / SLICE_SLABS] + slab +
            n % SLICE_SLABS);
}

SPECIALISED void add_slice(td_layout layout, levels of, const td_panel *panel, const slice *s,
                           td_panel_sums *out)
{
    const size_t block_bytes = td_layout_planes(layout).end * ROWS;
    wide_slab wide[WIDE_PARTS][SLICE_SLABS];
    ROLLED
    for (size_t t = 0; t < TD_CPU_PANEL_TILES; t++) {
        ROLLED
        for (size_t col = 0; col < s->cols; col += layout.block)
            widen_block(layout, of, s->tiles[t] + col / layout.block * block_bytes,
                        t % WIDE_TILES * VECTORS, wide[t / WIDE_TILES] + col / 32);
    }
    const size_t turns = TD_DIV_UP(panel->count, WIDE_INPUTS) * WIDE_PARTS;
    const size_t pace = TD_DIV_UP(s->bytes, turns);
    for (size_t first = 0, fetched = 0, due = pace; first < panel->count; first += WIDE_INPUTS) {
        ROLLED
        for (size_t part = 0; part < WIDE_PARTS; part++, due += pace) {
            for (; fetched < due; fetched += LINE_BYTES) {
                UNROLLED
                for (size_t t = 0; t < TD_CPU_PANEL_TILES; t++)
                    fetch_line(s->next[t] + fetched);
            }
            fetch_inputs(panel, s, first, part);
            add_wide(layout, s, wide[part], panel->inputs + first, out + first,
                     part * WIDE_TILES * ROWS);
        }
    }
}

#endif
