/* What the host passes to each GPU kernel. Included by host and device code, so the structs hold
 * only 32-bit scalars. Strides are in floats; flags are 0 or 1. */
#ifndef TD_ABI_DISPATCH_H
#define TD_ABI_DISPATCH_H

#ifndef TD_DIALECT
#include <stdint.h>
#endif

#define TD_GROUP_SIZE 128U /* invocations in every kernel's work-group */
#define TD_GROUP_BITS 7U   /* its logarithm */
#define TD_GPU_TILE_ROWS 16U

/* A kernel's buffers, of which the step table is the first. Small boards allow only 8, so a kernel
 * with more must be one that the lowering can do without. */
#define TD_PORTABLE_BINDINGS 8U
#define TD_MAX_BINDINGS 16U

/* Constants that a kernel is compiled for: X(number, in kernels, in td_constants). The first are a
 * td_layout and its td_planes; the lookup table has four entries to a word, the first lowest. */
/* clang-format off */
#define TD_CONSTANT_LIST(X)                                                           \
    X(0, KIND, kind)                                                                  \
    X(1, BLOCK_SHIFT, block_shift)                                                    \
    X(2, GROUP, group)                                                                \
    X(3, LOW_BITS, low_bits)                                                          \
    X(4, HIGH_BITS, high_bits)                                                        \
    X(5, ZERO, zero)                                                                  \
    X(6, HAS_MIN, has_min)                                                            \
    X(7, DMIN_AT, dmin_at)                                                            \
    X(8, SCALES_AT, scales_at)                                                        \
    X(9, MINS_AT, mins_at)                                                            \
    X(10, LOW_AT, low_at)                                                             \
    X(11, HIGH_AT, high_at)                                                           \
    X(12, BLOCK_BYTES, block_bytes)                                                   \
    X(13, FACTORS, factors)                                                           \
    X(14, HAS_LOOKUP, has_lookup)                                                     \
    X(15, LOOKUP_0, lookup_0)                                                         \
    X(16, LOOKUP_1, lookup_1)                                                         \
    X(17, LOOKUP_2, lookup_2)                                                         \
    X(18, LOOKUP_3, lookup_3)                                                         \
    X(19, INPUTS, inputs) /* input rows that a work-group takes; see gpu/norm.h */    \
    X(20, TILES, tiles)   /* weight tiles that a work-group takes */                  \
    X(21, KV_TYPE, kv_type)                                                           \
    X(22, HAS_HALVES, has_halves) /* each 16 columns load their own factors */       \
    X(23, SUBGROUP, subgroup)     /* this many neighbours can shuffle; or 0 */        \
    X(24, HEAD_DIM, head_dim)                                                         \
    X(25, MATRIX_M, matrix_m)     /* the shape of a cooperative matrix product */     \
    X(26, MATRIX_N, matrix_n)                                                         \
    X(27, MATRIX_K, matrix_k)                                                         \
    X(28, SCALE_SHIFT, scale_shift) /* these three are a td_layout's too */           \
    X(29, CODES, codes)                                                               \
    X(30, TOP_BITS, top_bits)
/* clang-format on */

#define TD_CONSTANT_FIELD(number, NAME, name) uint32_t name;
struct td_constants {
    TD_CONSTANT_LIST(TD_CONSTANT_FIELD)
};

#define TD_GROUP_SHARES 16U /* of a reduction (gpu/group.h) */
#define TD_SPLIT_TOKENS 128U
#define TD_GEMM_MAX_INPUTS 64U /* in register tiles */
#define TD_GEMM_MAX_BATCH 128U /* in any GEMM kernel */
#define TD_GROUPED_MAX_Q_ROWS 8U
#define TD_GROUPED_QUERY_FLOATS 2048U /* for all its rows of Q */
#define TD_GPU_MAX_INPUTS 8U
#define TD_GPU_MAX_TILES 4U
#define TD_GPU_MAX_EXPERTS 1024U
#define TD_ELEMENTWISE_COLS (4U * TD_GROUP_SIZE) /* for a work-group */
#define TD_STEER_SLICE (8U * TD_GROUP_SIZE)      /* tokens, likewise */
#define TD_CONV_STEP 8U                          /* rows that an invocation loads at once */

#define TD_NORM_MAX_PAIRS 20U /* of columns, that an invocation holds: a row of 5,120 */
#define TD_NORM_FEW_PAIRS 8U
#define TD_ROUTE_STEP 16U /* keys that an invocation compares at once */
#define TD_ROUTE_MAX_SPLITS 8U

/* gpu/gemv_shape.h explains these. Each input needs a run staged for every lane, which bounds the
 * cuts. */
#define TD_GEMV_INPUT_BITS(inputs) ((inputs) == 1U ? 0U : (inputs) == 4U ? 2U : 3U)
#define TD_GEMV_MAX_CUTS(inputs) (3U - TD_GEMV_INPUT_BITS(inputs))
#define TD_GEMV_MAX_PICKS 16U
#define TD_GEMV_PICK_BITS(picks) \
    ((picks) > 8U ? 4U : (picks) > 4U ? 3U : (picks) > 2U ? 2U : (picks)-1U)

/* The ops that a GEMV does besides its MATMUL (backends/gpu/folds.h), as bits. */
#define TD_FOLD_NORM 1U
#define TD_FOLD_COMBINE 2U
#define TD_FOLD_ADDITION 4U

/* A MATMUL's inputs as int8. A run of 32 columns is three *pieces* of 16 bytes: two of signed
 * bytes, and one of four floats. These are the bytes' scale, and the sums of the rounded values: of
 * all 32, and of each 16. The largest value is 127 steps, but counts as at least
 * TD_ROUNDED_LEAST_BITS, so that the scale has an inverse. */
#define TD_ROUNDED_PIECES 3U
#define TD_ROUNDED_SCALE 0U
#define TD_ROUNDED_SUM 1U
#define TD_ROUNDED_HALF_SUMS 2U
#define TD_ROUNDED_LEAST_BITS 0x08000000U
#define TD_ROUNDED_COLS (4U * TD_GROUP_SIZE) /* that a work-group rounds at once */
#define TD_ODD_PAIRS_AT (TD_GROUP_SIZE + 8U) /* in gpu/rounded_pairs.h */

/* The record of a batch of one expert's rows (gpu/sort_picks.h). */
#define TD_BATCH_EXPERT 0U
#define TD_BATCH_FIRST 1U /* the word at which its rows are listed */
#define TD_BATCH_COUNT 2U
#define TD_BATCH_WORDS 3U

/* Attention on matrix units takes a wide head in *sections* of this many dimensions. The wider the
 * head, the fewer rows of Q a work-group has room for. */
#define TD_SECTION_DIM 128U
#define TD_HEAD_SECTIONS(dim) (((dim) + TD_SECTION_DIM - 1U) / TD_SECTION_DIM)
#define TD_MATRIX_Q_ROWS(dim) (64U / TD_HEAD_SECTIONS(dim))
#define TD_PROMPT_Q_ROWS(dim) (128U / TD_HEAD_SECTIONS(dim))

/* gpu/delta_rule.h explains these. The pitch spreads the shares over shared memory's banks. */
#define TD_DELTA_CHUNK 4U
#define TD_DELTA_PART_DIMS 32U
#define TD_DELTA_SHARES 16U
#define TD_DELTA_SHARES_PITCH (TD_DELTA_CHUNK * (TD_DELTA_SHARES + 1U))

/* Subgroups of 8 are Intel's, whose invocations then have 128 registers. Kernels for them load
 * nothing ahead, and take at most half as many rows. */
#define TD_HAS_FEW_REGISTERS(subgroup) ((subgroup) == 8U)

/* What MATMUL does with a sum: store it, or multiply it by the gate of what is there. */
#define TD_STORE 0U
#define TD_STORE_SILU 1U
#define TD_STORE_GELU 2U
#define TD_STORE_CLAMPED 3U

/* A td_function, for kernels. */
#define TD_MAP_IDENTITY 0U
#define TD_MAP_SIGMOID 1U
#define TD_MAP_SILU 2U
#define TD_MAP_GELU 3U
#define TD_MAP_SOFT_CAP 4U
#define TD_MAP_EXACT_GELU 5U

struct td_embed_args {
    uint32_t list, out_stride;
    uint32_t rows, cols, tile_words, slice_first, slice_tiles;
    float scale;
};

struct td_norm_args {
    uint32_t list, in_stride, out_stride, delta_stride; /* a delta_stride of 0: no delta */
    uint32_t width, has_halves;         /* it also leaves the rows as gpu/halves.h does */
    uint32_t rounded_cols;              /* of all heads, if it leaves the rows as int8; else 0 */
    uint32_t gates_stride, gates_first; /* of a fused gate; a stride of 0: none */
    float epsilon;
};

struct td_layer_norm_args {
    uint32_t list, in_stride, out_stride, delta_stride, width;
    float epsilon;
};

/* A stride of 0: there are no such rows. */
struct td_elementwise_args {
    uint32_t list, in_stride, out_stride, other_stride;
    uint32_t width, in_first, in_step, other_first;
    uint32_t function, adds, multiplies, has_factor;
    float scale;
};

struct td_matmul_args {
    uint32_t list, in_stride, out_stride, out_col;
    uint32_t rows, cols, tile_words, slice_first, slice_tiles;
    uint32_t has_bias, has_map, outputs_per_row, outputs_per_input, store;
};

/* The tuned MATMUL kernels (gpu/pairs.h). A dispatch takes up to three parts whole, or else one
 * slice of one part. */
#define TD_PAIRS_FIELDS                                                               \
    uint32_t list, in_stride, out_stride, cols, tile_words, slice_first, slice_tiles; \
    uint32_t has_map, outputs_per_row, outputs_per_input, store;                      \
    uint32_t is_gated;      /* a pair is one tile of each of two parts */             \
    uint32_t splits, pairs; /* of the columns, and of all parts */                    \
    uint32_t first_pair[3], rows[3], out_col[3];                                      \
    uint32_t weights_at[3], bias_at[3]; /* in words; TD_NONE: no bias */

struct td_pairs_args {
    TD_PAIRS_FIELDS
};

/* These fill the 128 bytes of push constants that Vulkan guarantees. */
struct td_gemv_args {
    TD_PAIRS_FIELDS
    uint32_t cuts, folds;
    float epsilon; /* of a folded NORM */
};

struct td_gemm_int8_args {
    TD_PAIRS_FIELDS
    uint32_t rounds_outputs; /* it also leaves its gated results as int8 */
};

struct td_sort_args {
    uint32_t list, picks, experts;
    uint32_t batch_rows, batches; /* the most of each */
};

/* The kernels around a vendor's GEMM. Rows of f16 or f32 for it are `pitch` elements apart. */
struct td_blas_args {
    uint32_t list, in_stride, out_stride, out_col;
    uint32_t rows, cols, pitch, is_f16;
    uint32_t tile_words, first_tile; /* within the slice */
    uint32_t first_row, has_bias, store;
};

struct td_rope_kv_args {
    uint32_t list, in_stride, out_stride;
    uint32_t heads, kv_heads, dim, pages_per_bank;
    uint32_t rotated_dim, split_halves, has_norm;
    uint32_t values_after; /* how far a head of V is after its head of K */
    uint32_t normalises_values, scales_queries;
    float epsilon;
};

struct td_attention_args {
    uint32_t list, in_stride, out_stride;
    uint32_t heads, kv_heads, dim, pages_per_bank;
    uint32_t splits, partial_floats, band; /* heads for a work-group, if tuned or of the sum */
    float scale;
    uint32_t has_halves; /* the sum also leaves its rows as f16, for a MATMUL */
    uint32_t rounds;     /* or as int8 */

    /* For decodes that are dispatched apart (gpu/splits.h), among the first `decodes` records. */
    uint32_t decodes, decode_splits, takes_decodes, first_partial;

    /* For the kernel that also does ROPE_KV. The others of these are as in its arguments. */
    uint32_t qkv_stride, appends, folds;
    uint32_t rotated_dim, split_halves, has_norm, values_after, normalises_values, scales_queries;
    float epsilon;
};

struct td_conv_args {
    uint32_t states_per_bank, state_floats, state_first;
    uint32_t list, in_stride, out_stride;
    uint32_t channels, taps, has_silu, shares;
};

struct td_delta_rule_args {
    uint32_t states_per_bank, state_floats, state_first;
    uint32_t list, in_stride, out_stride, gates_stride, betas_first;
    uint32_t key_heads, value_heads, key_dim, value_dim, is_tiled;
    uint32_t parts;              /* of a column; a power of two */
    uint32_t from_bank, to_bank; /* other records are left to other dispatches */
    float epsilon, query_scale;
};

/* MERGE, SINK, COMBINE and MOVE_ROWS. `count` is heads or picks; `width` is of a head or a row. */
struct td_rows_args {
    uint32_t list, in_stride, out_stride;
    uint32_t count, width;
};

struct td_route_args {
    uint32_t list, in_stride;
    uint32_t splits; /* rows of input for each row of logits */
    uint32_t experts, picks, groups, group_picks;
    uint32_t uses_sigmoid, renormalise, has_biases, has_scales;
    float scale;
};

struct td_sample_args {
    uint32_t list, in_stride, choices, slices;
};

#endif
