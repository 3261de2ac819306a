/* The kernels for each layout that a weight format has. */
#ifndef TD_CPU_VECTOR_MATMUL_H
#define TD_CPU_VECTOR_MATMUL_H

#include <stdlib.h>

#include "cpu/vector/coded.h"
#include "cpu/vector/fp8.h"
#include "cpu/vector/plain.h"
#include "cpu/vector/quantised.h"

#define WORD_COLS ((size_t)1)

SPECIALISED floats add_word(floats sums, words weights, octets input)
{
    return fma_floats((floats)weights, (floats)input, sums);
}

#include "cpu/vector/words.h"

/* A lookup table is read at run time. With a zero, no entry is further from it than 0 is. */
/* clang-format off */
#define LAYOUTS(X) \
    /*              block group low high zero min factors         lookup */ \
    X(8,               32,   0,   8,  0,   0,  0, TD_FACTORS_WIDE,    0) \
    X(4,               32,   0,   4,  0,   8,  0, TD_FACTORS_WIDE,    0) \
    X(4_min,           32,   0,   4,  0,   0,  1, TD_FACTORS_WIDE,    0) \
    X(5,               32,   0,   4,  1,  16,  0, TD_FACTORS_WIDE,    0) \
    X(5_min,           32,   0,   4,  1,   0,  1, TD_FACTORS_WIDE,    0) \
    X(2_groups,       256,  16,   2,  0,   0,  1, TD_FACTORS_NIBBLES, 0) \
    X(3_groups,       256,  16,   2,  1,   4,  0, TD_FACTORS_WIDE,    0) \
    X(4_groups,       256,  32,   4,  0,   0,  1, TD_FACTORS_WIDE,    0) \
    X(5_groups,       256,  32,   4,  1,   0,  1, TD_FACTORS_WIDE,    0) \
    X(6_groups,       256,  16,   4,  2,  32,  0, TD_FACTORS_WIDE,    0) \
    X(lookup,          32,   0,   4,  0,   0,  0, TD_FACTORS_WIDE,    1) \
    X(lookup_groups,  256,  32,   4,  0,   0,  0, TD_FACTORS_WIDE,    1) \
    X(lookup_power,    32,   0,   4,  0,  16,  0, TD_FACTORS_POWER,   1) \
    X(lookup_e4m3,     64,  16,   4,  0,  16,  0, TD_FACTORS_E4M3,    1) \
    X(1,              128,   0,   1,  0,   1,  0, TD_FACTORS_WIDE,    0) \
    X(2,               64,   0,   2,  0,   1,  0, TD_FACTORS_WIDE,    0) \
    X(2_long,         256,   0,   2,  0,   1,  0, TD_FACTORS_WIDE,    0) \
    /* What coded layouts expand to. */ \
    X(groups_16,      256,  32,   4,  0,  16,  0, TD_FACTORS_WIDE,    1) \
    X(halves_16,      256,  16,   4,  0,  16,  0, TD_FACTORS_WIDE,    1) \
    X(groups_64,      256,  32,   4,  0,  64,  0, TD_FACTORS_WIDE,    1) \
    X(halves_64,      256,  16,   4,  0,  64,  0, TD_FACTORS_WIDE,    1)

#define LAYOUT(block, group, low, high, zero, min, factors, lookup) \
    {TD_LAYOUT_QUANT, block, group, low, high, zero, min, factors, .has_lookup = (lookup)}
/* clang-format on */

typedef void slice_fn(const td_layout *, const td_panel *, const slice *, td_panel_sums *);

/* These two serve every layout, and are not to be copied into each. */
__attribute__((noinline)) static void tile_quantised(td_tile_fn *add, const td_layout *layout,
                                                     td_cpu_tile tile, const void *const *inputs,
                                                     uint32_t count, td_tile_sums *out)
{
    clear_sums(&tile, count, out);
    if (layout->codes)
        add_coded_tile(layout, add, tile, inputs, count, out);
    else
        add(layout, tile, inputs, count, out);
}

__attribute__((noinline)) static void panel_quantised(slice_fn *add, const td_layout *layout,
                                                      const td_panel *panel, td_panel_sums *out)
{
    const size_t block_bytes = td_layout_planes(*layout).end * ROWS;
    expanded_block room[TD_CPU_PANEL_TILES];
    expander coded;
    if (layout->codes)
        start_expander(layout, &coded);
    memset(out, 0, TD_ROUND_UP(panel->count, WIDE_INPUTS) * sizeof(*out));
    for (size_t col = 0; col < panel->cols; col += SLICE_COLS) {
        slice s = slice_at(panel, col, SLICE_COLS, layout->block, block_bytes);
        for (size_t t = 0; layout->codes && t < TD_CPU_PANEL_TILES; t++) {
            expand_block(&coded, s.tiles[t], &room[t]);
            s.tiles[t] = room[t].bytes;
        }
        add(layout, panel, &s, out);
    }
}

#define DEFINE_KERNELS(name, ...)                                                                 \
    static void add_tile_##name(const td_layout *layout, td_cpu_tile tile,                        \
                                const void *const *inputs, uint32_t count, td_tile_sums *out)     \
    {                                                                                             \
        const td_layout constant = LAYOUT(__VA_ARGS__);                                           \
        const levels of = levels_of(constant, layout);                                            \
        IN_PASSES(inputs, count, add_tile(constant, of, tile, from, taken, out + first))          \
    }                                                                                             \
    static void add_slice_##name(const td_layout *layout, const td_panel *panel, const slice *s,  \
                                 td_panel_sums *out)                                              \
    {                                                                                             \
        const td_layout constant = LAYOUT(__VA_ARGS__);                                           \
        add_slice(constant, levels_of(constant, layout), panel, s, out);                          \
    }                                                                                             \
    static void tile_##name(const td_layout *layout, td_cpu_tile tile, const void *const *inputs, \
                            uint32_t count, td_tile_sums *out)                                    \
    {                                                                                             \
        tile_quantised(add_tile_##name, layout, tile, inputs, count, out);                        \
    }                                                                                             \
    static void panel_##name(const td_layout *layout, const td_panel *panel, td_panel_sums *out)  \
    {                                                                                             \
        panel_quantised(add_slice_##name, layout, panel, out);                                    \
    }
#define LIST_KERNELS(name, ...) {{tile_##name, panel_##name}, LAYOUT(__VA_ARGS__)},

LAYOUTS(DEFINE_KERNELS)

/* Small levels multiply faster. So a coded layout's are raised by the least zero that suits. */
static uint32_t zero_for(const td_layout *layout)
{
    if (!layout->codes || layout->zero)
        return layout->zero;
    int largest = 0;
    for (size_t i = 0; i < TD_COUNT(layout->lookup); i++)
        largest = TD_MAX(largest, abs(layout->lookup[i]));
    return largest <= 16 ? 16 : largest < 64 ? 64 : 0;
}

/* That of a coded layout is for what it expands to. */
static td_product quantised_product_for(const td_layout *layout)
{
    static const struct {
        td_product product;
        td_layout layout;
    } all[] = {LAYOUTS(LIST_KERNELS)};
    td_layout wanted = *layout;
    wanted.zero = zero_for(layout);
    for (size_t i = 0; i < TD_COUNT(all); i++) {
        if (memcmp(&all[i].layout, &wanted, offsetof(td_layout, lookup)) == 0)
            return all[i].product;
    }
    return td_kernels_scalar.product_for(layout);
}

static td_product product_for(const td_layout *layout)
{
    static const td_product by_kind[] = {
        [TD_LAYOUT_F32] = {tile_words, panel_words},
        [TD_LAYOUT_F16] = {tile_half, panel_half},
        [TD_LAYOUT_BF16] = {tile_brain, panel_brain},
        [TD_LAYOUT_FP8] = {tile_fp8, NULL},
    };
    return layout->kind == TD_LAYOUT_QUANT ? quantised_product_for(layout) : by_kind[layout->kind];
}

#endif
