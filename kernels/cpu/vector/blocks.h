/* One block of quantised weights times inputs of int8. It is summed in integers, which are exact,
 * and ends in the same few floating-point steps wherever it is used. So neither the number of
 * inputs taken at once nor widening can change a result.
 *
 * A *run* is a slab or a part of one, whose products gather in one vector of sums, in a form that
 * the instruction set chooses. It supplies:
 *
 *   run_quads(layout)                    the run's length: 2, 4 or 8 quads
 *   run_weights(layout, q)               each q as it likes them, for
 *   run_add(layout, sums, q, x)          which adds a quad of each row, times the quad x
 *   run_start(layout, x, half)           the first sums, from that half of an input's block on
 *   run_scales(layout, plane, v)         vector v of a group's scales, for
 *   run_end(layout, sums, scales)        each row's sum of s * (q - zero) * x
 *   add_short_pairs(sums, a, b)          adds the halves of each lane, which are small, times b's
 *
 * With MATRIX_PRODUCTS it also has run_add_two() and run_part_two(), for two inputs at once. */
#ifndef TD_CPU_VECTOR_BLOCKS_H
#define TD_CPU_VECTOR_BLOCKS_H

#include "cpu/vector/factors.h"

/* Constants that a body is specialised by. Its sums are in the order [input][vector]. */
typedef struct form {
    size_t count, vectors;
    bool is_wide;
} form;

#define MOST_SUMS (MOST_INPUTS * VECTORS)

/* One block, as a tile has it or widened, and each input's blocks for it. */
typedef struct operands {
    const uint8_t *block;
    const wide_slab *wide;
    const td_q8_block *x[MOST_INPUTS];
    levels levels;
} operands;

SPECIALISED octets quad_of(td_layout layout, form f, const operands *in, size_t slab, size_t quad,
                           size_t v)
{
    return f.is_wide ? in->wide[slab].quads[quad][v]
                     : read_quad(layout, in->levels, in->block, slab, quad, v);
}

/* The run that starts at quad `first` of a slab. */
SPECIALISED void sum_run(td_layout layout, form f, const operands *in, size_t slab, size_t first,
                         ints *sums)
{
    const size_t end = first + run_quads(layout);
    UNROLLED
    for (size_t n = 0; n < f.count * f.vectors; n++)
        sums[n] = run_start(layout, in->x[n / f.vectors] + slab, first / 4);
#ifdef MATRIX_PRODUCTS
    if (f.count > 1) {
        const size_t pairs = f.count / 2;
        UNROLLED
        for (size_t quad = first; quad < end; quad += 2) {
            UNROLLED
            for (size_t n = 0; n < pairs * f.vectors; n++) {
                size_t i = n % pairs * 2, v = n / pairs;
                run_add_two(&sums[i * f.vectors + v], &sums[(i + 1) * f.vectors + v],
                            quad_of(layout, f, in, slab, quad, v),
                            quad_of(layout, f, in, slab, quad + 1, v), in->x[i][slab].q + 4 * quad,
                            in->x[i + 1][slab].q + 4 * quad);
            }
        }
        UNROLLED
        for (size_t n = 0; n < pairs * f.vectors; n++) {
            ints *low = &sums[n / f.vectors * 2 * f.vectors + n % f.vectors];
            run_part_two(low, low + f.vectors);
        }
        return;
    }
#endif
    UNROLLED
    for (size_t quad = first; quad < end; quad++) {
        octets q[WIDE_VECTORS];
        UNROLLED
        for (size_t v = 0; v < f.vectors; v++)
            q[v] = (octets)held((ints)quad_of(layout, f, in, slab, quad, v));
        UNROLLED
        for (size_t n = 0; n < f.count * f.vectors; n++)
            sums[n] = run_add(layout, sums[n], q[n % f.vectors],
                              splat_word(in->x[n / f.vectors][slab].q + 4 * quad));
    }
}

/* With E4M3 scales, `dots` hold the bits of floats. */
SPECIALISED ints add_scaled(td_layout layout, ints dots, ints sums, ints scales)
{
    if (layout.factors != TD_FACTORS_E4M3)
        return dots + run_end(layout, sums, scales);
    layout.group = 0; /* the run is then left unscaled */
    floats sum = to_floats(run_end(layout, sums, run_scales(layout, NULL, 0)));
    return (ints)fma_floats(sum, (floats)scales, (floats)dots);
}

/* dots += the sums of s * (q - zero) * x over a slab. */
SPECIALISED void add_slab(td_layout layout, form f, const operands *in, size_t slab, ints *dots)
{
    UNROLLED
    for (size_t first = 0; first < 8; first += run_quads(layout)) {
        ints sums[MOST_SUMS];
        sum_run(layout, f, in, slab, first, sums);
        const size_t half = layout.group == 16 ? first / 4 : 0;
        UNROLLED
        for (size_t v = 0; v < f.vectors; v++) {
            const ints scales = !layout.group ? run_scales(layout, NULL, 0)
                                : f.is_wide   ? in->wide[slab].scales[half][v]
                                              : read_scales(layout, in->block, slab, half, v);
            UNROLLED
            for (size_t n = v; n < f.count * f.vectors; n += f.vectors)
                dots[n] = add_scaled(layout, dots[n], sums[n], scales);
        }
    }
}

/* For each input, what vector v of dmin multiplies. */
SPECIALISED void sum_mins(td_layout layout, form f, const operands *in, size_t v, ints *sums)
{
    UNROLLED
    for (size_t i = 0; i < f.count; i++)
        sums[i] = layout.group ? (ints){0} : (ints)splat_word(&in->x[i]->offsets[2]);
    _Pragma("GCC unroll 4") for (size_t pair = 0; pair < pairs_of_mins(layout); pair++)
    {
        shorts mins = f.is_wide ? in->wide[pair].mins[v] : read_mins(layout, in->block, pair, v);
        UNROLLED
        for (size_t i = 0; i < f.count; i++)
            sums[i] = add_short_pairs(sums[i], mins,
                                      layout.group == 16 ? in->x[i][pair].half_sums
                                                         : in->x[i][2 * pair + 1].block_sums);
    }
}

SPECIALISED void end_block(td_layout layout, form f, const operands *in, const ints *dots,
                           floats *totals)
{
    UNROLLED
    for (size_t v = 0; v < f.vectors; v++) {
        floats d = f.is_wide ? in->wide->d[v] : read_d(layout, in->levels, in->block, v),
               dmin = {0};
        ints mins[MOST_INPUTS];
        if (layout.has_min) {
            dmin = f.is_wide ? in->wide->dmin[v] : read_dmin(layout, in->block, v);
            sum_mins(layout, f, in, v, mins);
        }
        UNROLLED
        for (size_t i = 0; i < f.count; i++) {
            const size_t n = i * f.vectors + v;
            floats sum =
                d * (layout.factors == TD_FACTORS_E4M3 ? (floats)dots[n] : to_floats(dots[n]));
            if (layout.has_min)
                sum = fma_floats(dmin, to_floats(mins[i]), sum);
            totals[n] = fma_floats(sum, splat(in->x[i]->scale), totals[n]);
        }
    }
}

#endif
