/* A kernel for each layout that a weight format has. */
#ifndef TD_CPU_VECTOR_MATMUL_H
#define TD_CPU_VECTOR_MATMUL_H

#include "cpu/vector/coded.h"
#include "cpu/vector/fp8.h"
#include "cpu/vector/plain.h"
#include "cpu/vector/quantised.h"

/* A lookup table is read at run time. With a zero, its entries are within 16 of that. */
/* clang-format off */
#define LAYOUTS(X) \
    /*                    kind           block group low high zero min factors         lookup shift */ \
    X(tile_single,        TD_LAYOUT_F32,     4,   0,  32,  0,   0,  0, TD_FACTORS_WIDE,    0,     0) \
    X(tile_half,          TD_LAYOUT_F16,     4,   0,  16,  0,   0,  0, TD_FACTORS_WIDE,    0,     0) \
    X(tile_brain,         TD_LAYOUT_BF16,    4,   0,  16,  0,   0,  0, TD_FACTORS_WIDE,    0,     0) \
    X(tile_8,             TD_LAYOUT_QUANT,  32,   0,   8,  0,   0,  0, TD_FACTORS_WIDE,    0,     0) \
    X(tile_4,             TD_LAYOUT_QUANT,  32,   0,   4,  0,   8,  0, TD_FACTORS_WIDE,    0,     0) \
    X(tile_4_min,         TD_LAYOUT_QUANT,  32,   0,   4,  0,   0,  1, TD_FACTORS_WIDE,    0,     0) \
    X(tile_5,             TD_LAYOUT_QUANT,  32,   0,   4,  1,  16,  0, TD_FACTORS_WIDE,    0,     0) \
    X(tile_5_min,         TD_LAYOUT_QUANT,  32,   0,   4,  1,   0,  1, TD_FACTORS_WIDE,    0,     0) \
    X(tile_2_groups,      TD_LAYOUT_QUANT, 256,  16,   2,  0,   0,  1, TD_FACTORS_NIBBLES, 0,     0) \
    X(tile_3_groups,      TD_LAYOUT_QUANT, 256,  16,   2,  1,   4,  0, TD_FACTORS_WIDE,    0,     0) \
    X(tile_4_groups,      TD_LAYOUT_QUANT, 256,  32,   4,  0,   0,  1, TD_FACTORS_WIDE,    0,     0) \
    X(tile_5_groups,      TD_LAYOUT_QUANT, 256,  32,   4,  1,   0,  1, TD_FACTORS_WIDE,    0,     0) \
    X(tile_6_groups,      TD_LAYOUT_QUANT, 256,  16,   4,  2,  32,  0, TD_FACTORS_WIDE,    0,     0) \
    X(tile_lookup,        TD_LAYOUT_QUANT,  32,   0,   4,  0,   0,  0, TD_FACTORS_WIDE,    1,     0) \
    X(tile_lookup_groups, TD_LAYOUT_QUANT, 256,  32,   4,  0,   0,  0, TD_FACTORS_WIDE,    1,     0) \
    X(tile_lookup_power,  TD_LAYOUT_QUANT,  32,   0,   4,  0,  16,  0, TD_FACTORS_POWER,   1,     0) \
    X(tile_lookup_e4m3,   TD_LAYOUT_QUANT,  64,  16,   4,  0,  16,  0, TD_FACTORS_E4M3,    1,     1) \
    X(tile_1,             TD_LAYOUT_QUANT, 128,   0,   1,  0,   1,  0, TD_FACTORS_WIDE,    0,     0) \
    X(tile_2,             TD_LAYOUT_QUANT,  64,   0,   2,  0,   1,  0, TD_FACTORS_WIDE,    0,     0) \
    X(tile_2_long,        TD_LAYOUT_QUANT, 256,   0,   2,  0,   1,  0, TD_FACTORS_WIDE,    0,     0) \
    /* Coded layouts expand to these two, or to that of tile_lookup_groups. */ \
    X(tile_lookup_halves, TD_LAYOUT_QUANT, 256,  16,   4,  0,   0,  0, TD_FACTORS_WIDE,    1,     0) \
    X(tile_lookup_raised, TD_LAYOUT_QUANT, 256,  32,   4,  0,  16,  0, TD_FACTORS_WIDE,    1,     0)

#define LAYOUT(kind, block, group, low, high, zero, min, factors, lookup, shift) \
    {kind, block, group, low, high, zero, min, factors, lookup, .scale_shift = (shift)}
/* clang-format on */

/* Each number of inputs is compiled apart, so pairs are only for where they gain much. */
SPECIALISED bool takes_pairs(td_layout layout)
{
    return layout.kind != TD_LAYOUT_QUANT || MOST_INPUTS > 4 || LANES == 4;
}

#define DEFINE_KERNEL(name, ...)                                                           \
    static void name(const td_layout *layout, td_cpu_tile tile, const void *const *inputs, \
                     uint32_t count, tile_sums *out)                                       \
    {                                                                                      \
        const td_layout constant = LAYOUT(__VA_ARGS__);                                    \
        size_t i = 0;                                                                      \
        for (; i + MOST_INPUTS <= count; i += MOST_INPUTS)                                 \
            multiply(constant, layout->lookup, tile, inputs + i, MOST_INPUTS, out + i);    \
        for (; takes_pairs(constant) && i + 2 <= count; i += 2)                            \
            multiply(constant, layout->lookup, tile, inputs + i, 2, out + i);              \
        for (; i < count; i++)                                                             \
            multiply(constant, layout->lookup, tile, inputs + i, 1, out + i);              \
    }
#define LIST_KERNEL(name, ...) {name, LAYOUT(__VA_ARGS__)},

SPECIALISED void multiply(td_layout layout, const int8_t *lookup, td_cpu_tile tile,
                          const void *const *inputs, size_t count, tile_sums *out)
{
    if (layout.kind == TD_LAYOUT_QUANT)
        tile_quantised(layout, lookup, tile, inputs, count, out);
    else
        tile_plain(layout.kind, tile, inputs, count, out);
}

LAYOUTS(DEFINE_KERNEL)

static void tile_coded(const td_layout *layout, td_cpu_tile tile, const void *const *inputs,
                       uint32_t count, tile_sums *out)
{
    td_tile_fn *kernel = layout->zero ? tile_lookup_raised : tile_lookup_groups;
    tile_expanded(layout, layout->group == 16 ? tile_lookup_halves : kernel, tile, inputs, count,
                  out);
}

static td_tile_fn *tile_for(const td_layout *layout)
{
    static const struct {
        td_tile_fn *kernel;
        td_layout layout;
    } kernels[] = {LAYOUTS(LIST_KERNEL)};

    if (layout->codes)
        return tile_coded;
    if (layout->kind == TD_LAYOUT_FP8)
        return tile_fp8;
    for (size_t i = 0; i < TD_COUNT(kernels); i++) {
        if (memcmp(&kernels[i].layout, layout, offsetof(td_layout, lookup)) == 0 &&
            kernels[i].layout.scale_shift == layout->scale_shift)
            return kernels[i].kernel;
    }
    return td_kernels_scalar.tile_for(layout);
}

#endif
