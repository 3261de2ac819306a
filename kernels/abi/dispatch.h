/* What the host passes to each GPU kernel. Included by host and device code, so the structs hold
 * only 32-bit scalars. Strides are in floats; flags are 0 or 1. */
#ifndef TD_ABI_DISPATCH_H
#define TD_ABI_DISPATCH_H

#ifndef TD_DIALECT
#include <stdint.h>
#endif

#define TD_GROUP_SIZE 128U /* invocations in every kernel's work-group */
#define TD_MAX_BINDINGS 8U /* the most that small boards allow; the step table is the first */
#define TD_GPU_TILE_ROWS 16U

/* Constants that a kernel is compiled for: a td_layout, its td_planes, and MATMUL's block. */
#define TD_CONSTANT_KIND 0
#define TD_CONSTANT_BLOCK 1
#define TD_CONSTANT_GROUP 2
#define TD_CONSTANT_LOW_BITS 3
#define TD_CONSTANT_HIGH_BITS 4
#define TD_CONSTANT_ZERO 5
#define TD_CONSTANT_HAS_MIN 6
#define TD_CONSTANT_DMIN_AT 7
#define TD_CONSTANT_SCALES_AT 8
#define TD_CONSTANT_MINS_AT 9
#define TD_CONSTANT_LOW_AT 10
#define TD_CONSTANT_HIGH_AT 11
#define TD_CONSTANT_BLOCK_BYTES 12
#define TD_CONSTANT_FACTORS 13
#define TD_CONSTANT_HAS_LOOKUP 14
#define TD_CONSTANT_LOOKUP_0 15 /* four entries to a word, the first lowest */
#define TD_CONSTANT_LOOKUP_1 16
#define TD_CONSTANT_LOOKUP_2 17
#define TD_CONSTANT_LOOKUP_3 18
#define TD_CONSTANT_INPUTS 19 /* rows that a work-group multiplies, */
#define TD_CONSTANT_TILES 20  /* and tiles that it multiplies them by */
#define TD_CONSTANTS 21

#define TD_GPU_MAX_INPUTS 8U
#define TD_GPU_MAX_TILES 4U

/* What MATMUL does with a sum: store it, or multiply it by the gate of what is there. */
#define TD_STORE 0U
#define TD_STORE_SILU 1U
#define TD_STORE_GELU 2U

struct td_embed_args {
    uint32_t list, out_stride;
    uint32_t rows, cols, tile_words, slice_first, slice_tiles;
    float scale;
};

struct td_norm_args {
    uint32_t list, in_stride, out_stride, delta_stride; /* a delta_stride of 0: no delta */
    uint32_t width;
    float epsilon;
};

struct td_matmul_args {
    uint32_t list, in_stride, out_stride, out_col;
    uint32_t rows, cols, tile_words, slice_first, slice_tiles;
    uint32_t has_bias, has_map, outputs_per_row, outputs_per_input, store;
};

struct td_rope_kv_args {
    uint32_t list, in_stride, out_stride;
    uint32_t heads, kv_heads, dim, pages_per_bank;
    uint32_t rotated_dim, split_halves, has_norm;
    float epsilon;
};

struct td_attention_args {
    uint32_t list, in_stride, out_stride;
    uint32_t heads, kv_heads, dim, pages_per_bank;
    uint32_t splits, part_floats;
    float scale;
};

/* MERGE, COMBINE and MOVE_ROWS. `count` is heads or picks; `width` is of a head or a row. */
struct td_rows_args {
    uint32_t list, in_stride, out_stride;
    uint32_t count, width;
};

/* ROUTE and SAMPLE. */
struct td_choose_args {
    uint32_t list, in_stride;
    uint32_t choices, picks, renormalise;
};

#endif
