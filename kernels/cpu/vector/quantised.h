/* A quantised tile times inputs of int8. A block is summed in integers, which are exact, so the
 * number of inputs taken at once cannot change a result.
 *
 * A *slab* is 32 columns. A *run* is a slab or half of one, whose products gather in one vector of
 * sums, in a form that the instruction set chooses. It supplies:
 *
 *   run_quads(layout)                    the run's length: 4 or 8 quads
 *   run_start(layout, x, half)           its first sums, from that half of an input's block on
 *   run_add(layout, sums, q, x)          adds a quad of each row, times the quad x
 *   run_scales(layout, plane, v)         vector v of a group's scales, for
 *   run_end(layout, sums, scales)        each row's sum of s * (q - zero) * x
 *
 * With MATRIX_PRODUCTS it also has run_add_two() and run_part_two(), for two inputs at once. */
#ifndef TD_CPU_VECTOR_QUANTISED_H
#define TD_CPU_VECTOR_QUANTISED_H

#include "cpu/vector/tile.h"

/* One block of a tile, and each input's blocks for it. */
typedef struct operands {
    const uint8_t *block;
    const td_q8_block *x[MOST_INPUTS];
    octets lookup;
} operands;

SPECIALISED octets load_bits(const uint8_t *plane, size_t quad, uint32_t bits, uint32_t to_bit)
{
    shorts word = (shorts)load_words(plane + TD_QUAD_WORD(quad, bits) * LINE_BYTES);
    size_t shift = TD_QUAD_SHIFT(quad, bits);
    word = shift > to_bit ? word >> (int)(shift - to_bit) : word << (int)(to_bit - shift);
    return (octets)word & (uint8_t)(((1U << bits) - 1) << to_bit);
}

/* Vector `v` of the rows' q, for a quad of a slab. */
SPECIALISED octets load_quad(td_layout layout, const operands *in, size_t slab, size_t quad,
                             size_t v)
{
    const td_planes at = td_layout_planes(layout);
    const uint8_t *rows = in->block + v * sizeof(words);
    octets q = load_bits(rows + (at.low + 4 * slab * layout.low_bits) * ROWS, quad, layout.low_bits,
                         TD_LOW_SHIFT(layout.low_bits));
    if (layout.high_bits)
        q |= load_bits(rows + (at.high + 4 * slab * layout.high_bits) * ROWS, quad,
                       layout.high_bits, layout.low_bits);
    return layout.has_lookup ? look_up(in->lookup, q) : q;
}

/* The run that starts at quad `first` of a slab. */
SPECIALISED void sum_run(td_layout layout, const operands *in, size_t slab, size_t first,
                         size_t count, ints sums[][VECTORS])
{
    const size_t end = first + run_quads(layout);
    UNROLLED
    for (size_t i = 0; i < count * VECTORS; i++)
        sums[i / VECTORS][i % VECTORS] = run_start(layout, in->x[i / VECTORS] + slab, first / 4);
#ifdef MATRIX_PRODUCTS
    if (count > 1) {
        UNROLLED
        for (size_t quad = first; quad < end; quad += 2) {
            UNROLLED
            for (size_t n = 0; n < count / 2 * VECTORS; n++) {
                size_t i = n % (count / 2) * 2, v = n / (count / 2);
                run_add_two(layout, &sums[i][v], &sums[i + 1][v],
                            load_quad(layout, in, slab, quad, v),
                            load_quad(layout, in, slab, quad + 1, v), in->x[i][slab].q + 4 * quad,
                            in->x[i + 1][slab].q + 4 * quad);
            }
        }
        UNROLLED
        for (size_t n = 0; n < count / 2 * VECTORS; n++)
            run_part_two(&sums[n / VECTORS * 2][n % VECTORS],
                         &sums[n / VECTORS * 2 + 1][n % VECTORS]);
        return;
    }
#endif
    UNROLLED
    for (size_t quad = first; quad < end; quad++) {
        octets q[VECTORS];
        UNROLLED
        for (size_t v = 0; v < VECTORS; v++)
            q[v] = load_quad(layout, in, slab, quad, v);
        UNROLLED
        for (size_t i = 0; i < count; i++) {
            octets x = splat_word(in->x[i][slab].q + 4 * quad);
            UNROLLED
            for (size_t v = 0; v < VECTORS; v++)
                sums[i][v] = run_add(layout, sums[i][v], q[v], x);
        }
    }
}

/* E4M3 scales span too wide a range for integers, so with them `dots` hold the bits of floats. */
SPECIALISED void add_scaled_floats(td_layout layout, const uint8_t *plane, size_t count,
                                   ints sums[][VECTORS], ints dots[][VECTORS])
{
    layout.group = 0; /* the run is then left unscaled */
    UNROLLED
    for (size_t v = 0; v < VECTORS; v++) {
        ints bits = load_u8(plane + v * LANES);
        floats scales =
            choose(bits < 8, to_floats(bits) * 0x1p-9F, (floats)((bits + (120 << 3)) << 20));
        UNROLLED
        for (size_t i = 0; i < count; i++) {
            floats sum = to_floats(run_end(layout, sums[i][v], run_scales(layout, plane, v)));
            dots[i][v] = (ints)fma_floats(sum, scales, (floats)dots[i][v]);
        }
    }
}

/* dots += the sums of s * (q - zero) * x over a slab. */
SPECIALISED void add_dots(td_layout layout, const operands *in, size_t slab, size_t count,
                          ints dots[][VECTORS])
{
    UNROLLED
    for (size_t first = 0; first < 8; first += run_quads(layout)) {
        ints sums[MOST_INPUTS][VECTORS];
        sum_run(layout, in, slab, first, count, sums);
        size_t group = layout.group ? slab * (32 / layout.group) + 4 * first / layout.group : 0;
        const uint8_t *plane = in->block + (td_layout_planes(layout).scales + group) * ROWS;
        if (layout.factors == TD_FACTORS_E4M3) {
            add_scaled_floats(layout, plane, count, sums, dots);
            continue;
        }
        UNROLLED
        for (size_t v = 0; v < VECTORS; v++) {
            ints scales = run_scales(layout, plane, v);
            UNROLLED
            for (size_t i = 0; i < count; i++)
                dots[i][v] += run_end(layout, sums[i][v], scales);
        }
    }
}

SPECIALISED floats load_d(td_layout layout, const uint8_t *block, size_t v)
{
    if (layout.factors == TD_FACTORS_E4M3)
        return (floats)splat_word(block);
    if (layout.factors != TD_FACTORS_POWER)
        return load_f16(block + 2 * v * LANES);
    words e = (words)load_u8(block + v * LANES);
    return choose(e < 2, (floats)((e + 1) << 21), (floats)((e - 1) << 23));
}

/* The sum of a group's inputs. */
SPECIALISED float group_sum(td_layout layout, const td_q8_block *x, size_t group)
{
    if (layout.group != 16)
        return x[group].sum;
    const int16_t *negated = x[group / 2].negated_sums[group % 2];
    return x->scale * (float)-(negated[0] + negated[1]);
}

SPECIALISED void subtract_mins(td_layout layout, const operands *in, size_t count,
                               floats totals[][VECTORS])
{
    const td_planes at = td_layout_planes(layout);
    floats sums[MOST_INPUTS][VECTORS] = {{{0}}};
    const size_t groups = at.low - at.mins;
    _Pragma("GCC unroll 2") for (size_t group = 0; group < groups; group++)
    {
        UNROLLED
        for (size_t v = 0; v < VECTORS; v++) {
            ints m = load_u8(in->block + (at.mins + group) * ROWS + v * LANES);
            floats mins = to_floats(layout.factors == TD_FACTORS_NIBBLES ? m >> 4 : m);
            UNROLLED
            for (size_t i = 0; i < count; i++)
                sums[i][v] =
                    fma_floats(mins, splat(group_sum(layout, in->x[i], group)), sums[i][v]);
        }
    }
    UNROLLED
    for (size_t v = 0; v < VECTORS; v++) {
        floats dmin = load_f16(in->block + at.dmin * ROWS + 2 * v * LANES);
        UNROLLED
        for (size_t i = 0; i < count; i++)
            totals[i][v] =
                fma_floats(-dmin, layout.group ? sums[i][v] : splat(in->x[i]->sum), totals[i][v]);
    }
}

SPECIALISED void end_block(td_layout layout, const operands *in, size_t count, ints dots[][VECTORS],
                           floats totals[][VECTORS])
{
    UNROLLED
    for (size_t v = 0; v < VECTORS; v++) {
        floats d = load_d(layout, in->block, v) * (1 / (float)(1U << layout.scale_shift));
        UNROLLED
        for (size_t i = 0; i < count; i++) {
            floats dot =
                layout.factors == TD_FACTORS_E4M3 ? (floats)dots[i][v] : to_floats(dots[i][v]);
            totals[i][v] = fma_floats(dot, d * in->x[i]->scale, totals[i][v]);
        }
    }
    if (layout.has_min)
        subtract_mins(layout, in, count, totals);
}

/* The block at byte `at` of each stream, where it is one slab. */
SPECIALISED void add_short_block(td_layout layout, const td_cpu_tile *tile, size_t at, operands *in,
                                 size_t count, floats totals[][VECTORS])
{
    ROLLED
    for (size_t s = 0; s < streams_of(tile, count); s++) {
        ints dots[MOST_INPUTS][VECTORS] = {{{0}}};
        in->block = tile->weights[s] + at;
        look_ahead(tile, s, at, td_layout_planes(layout).end * ROWS);
        add_dots(layout, in, 0, count, dots);
        end_block(layout, in, count, dots, totals + s);
    }
}

/* Where it is several, the streams take turns at each. */
SPECIALISED void add_long_block(td_layout layout, const td_cpu_tile *tile, size_t at, operands *in,
                                size_t count, floats totals[][VECTORS])
{
    const size_t slab_bytes = td_layout_planes(layout).end * ROWS * 32 / layout.block;
    ints dots[MOST_INPUTS][VECTORS] = {{{0}}};
    ROLLED
    for (size_t slab = 0; slab < layout.block / 32; slab++) {
        ROLLED
        for (size_t s = 0; s < streams_of(tile, count); s++) {
            in->block = tile->weights[s] + at;
            look_ahead(tile, s, at + slab * slab_bytes, slab_bytes);
            add_dots(layout, in, slab, count, dots + s);
        }
    }
    ROLLED
    for (size_t s = 0; s < streams_of(tile, count); s++) {
        in->block = tile->weights[s] + at;
        end_block(layout, in, count, dots + s, totals + s);
    }
}

SPECIALISED void tile_quantised(td_layout layout, const int8_t *lookup, td_cpu_tile tile,
                                const void *const *inputs, size_t count, tile_sums *out)
{
    const td_planes planes = td_layout_planes(layout);
    operands in = {.lookup = load_table(lookup)};
    floats totals[MOST_INPUTS][VECTORS] = {{{0}}};
    /* A block's high bits lie after all its low ones, and are wanted from its start. */
    if (layout.high_bits)
        tile.ahead += planes.high * ROWS;
    for (size_t col = 0, at = 0; col < tile.cols; col += layout.block, at += planes.end * ROWS) {
        UNROLLED
        for (size_t i = 0; i < count; i++)
            in.x[i] = (const td_q8_block *)inputs[i] + col / 32;
        if (layout.block == 32)
            add_short_block(layout, &tile, at, &in, count, totals);
        else
            add_long_block(layout, &tile, at, &in, count, totals);
    }
    for (size_t s = 0; s < streams_of(&tile, count); s++) {
        UNROLLED
        for (size_t i = s * VECTORS; i < (s + count) * VECTORS; i++)
            store_floats(out[i / VECTORS] + i % VECTORS * LANES, totals[i / VECTORS][i % VECTORS]);
    }
}

#endif
