/* Reads the planes of a quantised block, in the forms that products take them in. `v` is always one
 * of the vectors that a tile's rows fill. A *slab* is 32 columns, and `slab` counts within a block.
 */
#ifndef TD_CPU_VECTOR_FACTORS_H
#define TD_CPU_VECTOR_FACTORS_H

#include "cpu/vector/tile.h"

/* What a kernel takes from its layout at run time. */
typedef struct levels {
    octets lookup; /* as run_weights() gives them */
    float unit;    /* 2^-scale_shift */
} levels;

SPECIALISED levels levels_of(td_layout constant, const td_layout *layout)
{
    const octets raised = load_table(layout->lookup) + (uint8_t)(constant.zero - layout->zero);
    return (levels){run_weights(constant, raised),
                    constant.has_lookup ? 1 / (float)(1U << layout->scale_shift) : 1};
}

SPECIALISED octets read_bits(const uint8_t *plane, size_t quad, uint32_t bits, uint32_t to_bit)
{
    shorts word = (shorts)load_words(plane + TD_QUAD_WORD(quad, bits) * LINE_BYTES);
    size_t shift = TD_QUAD_SHIFT(quad, bits);
    word = shift > to_bit ? word >> (int)(shift - to_bit) : word << (int)(to_bit - shift);
    return (octets)word & (uint8_t)(((1U << bits) - 1) << to_bit);
}

SPECIALISED octets read_quad(td_layout layout, levels of, const uint8_t *block, size_t slab,
                             size_t quad, size_t v)
{
    const td_planes at = td_layout_planes(layout);
    const uint8_t *rows = block + v * sizeof(words);
    octets q = read_bits(rows + (at.low + 4 * slab * layout.low_bits) * ROWS, quad, layout.low_bits,
                         TD_LOW_SHIFT(layout.low_bits));
    if (layout.high_bits)
        q |= read_bits(rows + (at.high + 4 * slab * layout.high_bits) * ROWS, quad,
                       layout.high_bits, layout.low_bits);
    return layout.has_lookup ? look_up(of.lookup, q) : run_weights(layout, q);
}

/* Of the group that has that half of the slab. E4M3 scales span too wide a range for integers, so
 * they come as the bits of floats. */
SPECIALISED ints read_scales(td_layout layout, const uint8_t *block, size_t slab, size_t half,
                             size_t v)
{
    const size_t group = layout.group == 16 ? 2 * slab + half : slab;
    const uint8_t *plane = block + (td_layout_planes(layout).scales + group) * ROWS;
    if (layout.factors != TD_FACTORS_E4M3)
        return run_scales(layout, plane, v);
    ints bits = load_u8(plane + v * LANES);
    return (ints)choose(bits < 8, to_floats(bits) * 0x1p-9F, (floats)((bits + (120 << 3)) << 20));
}

SPECIALISED size_t pairs_of_mins(td_layout layout)
{
    return layout.has_min && layout.group ? layout.block / layout.group / 2 : 0;
}

/* Each lane has the mins of two neighbouring groups. */
SPECIALISED shorts read_mins(td_layout layout, const uint8_t *block, size_t pair, size_t v)
{
    const uint8_t *from = block + (td_layout_planes(layout).mins + 2 * pair) * ROWS + v * LANES;
    shorts both = (shorts)(load_u8(from) | load_u8(from + ROWS) << 16);
    return layout.factors == TD_FACTORS_NIBBLES ? both >> 4 : both;
}

SPECIALISED floats read_d(td_layout layout, levels of, const uint8_t *block, size_t v)
{
    if (layout.factors == TD_FACTORS_E4M3)
        return (floats)splat_word(block) * of.unit;
    if (layout.factors == TD_FACTORS_WIDE && layout.has_lookup && layout.group)
        return load_f16(block + 2 * v * LANES) * of.unit;
    if (layout.factors != TD_FACTORS_POWER)
        return load_f16(block + 2 * v * LANES);
    words e = (words)load_u8(block + v * LANES);
    return choose(e < 2, (floats)((e + 1) << 21), (floats)((e - 1) << 23));
}

/* Negated. Without groups it multiplies an input's offset, which is -128 times the sum. */
SPECIALISED floats read_dmin(td_layout layout, const uint8_t *block, size_t v)
{
    floats dmin = load_f16(block + td_layout_planes(layout).dmin * ROWS + 2 * v * LANES);
    return layout.group ? -dmin : dmin * (1 / 128.0F);
}

/* A *wide* slab has all of those ready, for the inputs of a panel to share. It spans two tiles
 * where one would be a single vector, so that each input that is loaded meets two. */
#define WIDE_VECTORS (VECTORS == 1 ? 2U : VECTORS)

typedef struct wide_slab {
    octets quads[8][WIDE_VECTORS];
    ints scales[2][WIDE_VECTORS];
    shorts mins[WIDE_VECTORS];                  /* slab n of a block has pair n */
    floats d[WIDE_VECTORS], dmin[WIDE_VECTORS]; /* in a block's first slab */
} wide_slab;

/* Fills the vectors from `first` on, in each of the block's slabs. */
SPECIALISED void widen_block(td_layout layout, levels of, const uint8_t *restrict block,
                             size_t first, wide_slab *restrict wide)
{
    const size_t groups = layout.group ? 32 / layout.group : 0; /* in a slab */
    ROLLED
    for (size_t v = 0; v < VECTORS; v++) {
        wide->d[first + v] = read_d(layout, of, block, v);
        if (layout.has_min)
            wide->dmin[first + v] = read_dmin(layout, block, v);
        ROLLED
        for (size_t pair = 0; pair < pairs_of_mins(layout); pair++)
            wide[pair].mins[first + v] = read_mins(layout, block, pair, v);
        ROLLED
        for (size_t slab = 0; slab < layout.block / 32; slab++) {
            UNROLLED
            for (size_t half = 0; half < groups; half++)
                wide[slab].scales[half][first + v] = read_scales(layout, block, slab, half, v);
            UNROLLED
            for (size_t quad = 0; quad < 8; quad++)
                wide[slab].quads[quad][first + v] = read_quad(layout, of, block, slab, quad, v);
        }
    }
}

#endif
