/* The CUDA entry points. Nothing is compiled at run time, so a kernel takes its constants as an
 * argument, and an entry fixes those that its speed depends on. The host takes the first entry
 * whose fixed constants match. Included by host and device code. */
#ifndef TD_CUDA_ENTRIES_H
#define TD_CUDA_ENTRIES_H

#include "abi/dispatch.h"

/* An entry's arguments are its kernel's struct, a td_constants, and this. */
struct td_cuda_buffers {
    uint64_t at[TD_MAX_BINDINGS];
};

/* X(kernel, symbol, FIX(constant, value)...) */
/* clang-format off */
#define TD_CUDA_BITS(FIX, low, high, lookup, halves, coded) \
    FIX(kind, TD_LAYOUT_QUANT) FIX(low_bits, low) FIX(high_bits, high) FIX(has_lookup, lookup) \
    FIX(has_halves, halves) FIX(codes, coded)
#define TD_CUDA_FLOAT_LAYOUTS(X, FIX, kernel, symbol, fixed) \
    X(kernel, symbol##_f16, fixed FIX(kind, TD_LAYOUT_F16)) \
    X(kernel, symbol##_bf16, fixed FIX(kind, TD_LAYOUT_BF16)) \
    X(kernel, symbol##_f8_e4m3, fixed FIX(kind, TD_LAYOUT_FP8))
#define TD_CUDA_COMMON_LAYOUTS(X, FIX, kernel, symbol, fixed) \
    X(kernel, symbol##_8, fixed FIX(has_min, 0) TD_CUDA_BITS(FIX, 8, 0, 0, 0, 0)) \
    X(kernel, symbol##_6, fixed FIX(has_min, 0) TD_CUDA_BITS(FIX, 4, 2, 0, 1, 0)) \
    X(kernel, symbol##_5, fixed TD_CUDA_BITS(FIX, 4, 1, 0, 0, 0)) \
    X(kernel, symbol##_4, fixed TD_CUDA_BITS(FIX, 4, 0, 0, 0, 0)) \
    X(kernel, symbol##_lookup, fixed FIX(has_min, 0) TD_CUDA_BITS(FIX, 4, 0, 1, 0, 0))
#define TD_CUDA_RARE_LAYOUTS(X, FIX, kernel, symbol, fixed) \
    X(kernel, symbol##_3, fixed FIX(has_min, 0) TD_CUDA_BITS(FIX, 2, 1, 0, 1, 0)) \
    X(kernel, symbol##_2, fixed TD_CUDA_BITS(FIX, 2, 0, 0, 1, 0)) \
    X(kernel, symbol##_1, fixed FIX(has_min, 0) TD_CUDA_BITS(FIX, 1, 0, 0, 0, 0)) \
    X(kernel, symbol##_fp4, fixed FIX(has_min, 0) TD_CUDA_BITS(FIX, 4, 0, 1, 1, 0)) \
    X(kernel, symbol##_octet_codes, fixed FIX(has_min, 0) TD_CUDA_BITS(FIX, 4, 0, 1, 1, 1)) \
    X(kernel, symbol##_quad_codes, fixed FIX(has_min, 0) TD_CUDA_BITS(FIX, 4, 0, 1, 1, 2))
#define TD_CUDA_LAYOUTS(X, FIX, kernel, symbol, fixed) \
    TD_CUDA_FLOAT_LAYOUTS(X, FIX, kernel, symbol, fixed) \
    TD_CUDA_COMMON_LAYOUTS(X, FIX, kernel, symbol, fixed) \
    TD_CUDA_RARE_LAYOUTS(X, FIX, kernel, symbol, fixed)

/* Quantised weights take f16 products only where tuning finds that faster, so they share an entry. */
#define TD_CUDA_F16_PRODUCTS(X, FIX, symbol, fixed) \
    TD_CUDA_FLOAT_LAYOUTS(X, FIX, gemm_matrix, symbol, fixed) \
    X(gemm_matrix, symbol##_quantised, fixed FIX(kind, TD_LAYOUT_QUANT))

/* Most weights are Q4_K, so its entries know their factors too. */
#define TD_CUDA_INT8_PRODUCTS(X, FIX, symbol, fixed) \
    X(gemm_matrix_int8, symbol##_q4_k, fixed TD_CUDA_BITS(FIX, 4, 0, 0, 0, 0) FIX(block_shift, 8) \
      FIX(group, 32) FIX(has_min, 1) FIX(zero, 0) FIX(factors, TD_FACTORS_WIDE)) \
    TD_CUDA_COMMON_LAYOUTS(X, FIX, gemm_matrix_int8, symbol, fixed)
#define TD_CUDA_KV_TYPES(X, FIX, kernel, symbol, fixed) \
    X(kernel, symbol##_f16, fixed FIX(kv_type, TD_KV_F16)) \
    X(kernel, symbol##_q8_0, fixed FIX(kv_type, TD_KV_Q8_0))

#define TD_CUDA_ENTRY_LIST(X, FIX) \
    X(embed, td_embed, ) \
    X(norm, td_norm_1, FIX(inputs, 1)) \
    X(norm, td_norm_8, FIX(inputs, TD_NORM_FEW_PAIRS)) \
    X(norm, td_norm_20, FIX(inputs, TD_NORM_MAX_PAIRS)) \
    X(matmul, td_matmul_1x1, FIX(inputs, 1) FIX(tiles, 1)) \
    X(matmul, td_matmul_4x2, FIX(inputs, 4) FIX(tiles, 2)) \
    X(matmul, td_matmul_8x4, FIX(inputs, 8) FIX(tiles, 4)) \
    X(gemv, td_gemv_1_f32, FIX(inputs, 1) FIX(subgroup, 32) FIX(kind, TD_LAYOUT_F32)) \
    X(gemv, td_gemv_4_f32, FIX(inputs, 4) FIX(subgroup, 32) FIX(kind, TD_LAYOUT_F32)) \
    X(gemv, td_gemv_8_f32, FIX(inputs, 8) FIX(subgroup, 32) FIX(kind, TD_LAYOUT_F32)) \
    TD_CUDA_LAYOUTS(X, FIX, gemv, td_gemv_1, FIX(inputs, 1) FIX(subgroup, 32)) \
    TD_CUDA_LAYOUTS(X, FIX, gemv, td_gemv_4, FIX(inputs, 4) FIX(subgroup, 32)) \
    TD_CUDA_LAYOUTS(X, FIX, gemv, td_gemv_8, FIX(inputs, 8) FIX(subgroup, 32)) \
    X(gemm_sum, td_gemm_sum, ) \
    X(gemm, td_gemm_32, FIX(inputs, 32) FIX(subgroup, 32)) \
    X(gemm, td_gemm_64, FIX(inputs, 64) FIX(subgroup, 32)) \
    X(gemm_int8, td_gemm_int8_16, FIX(inputs, 16) FIX(subgroup, 32) FIX(kind, TD_LAYOUT_QUANT)) \
    X(gemm_int8, td_gemm_int8_32, FIX(inputs, 32) FIX(subgroup, 32) FIX(kind, TD_LAYOUT_QUANT)) \
    X(gemm_int8, td_gemm_int8_64, FIX(inputs, 64) FIX(subgroup, 32) FIX(kind, TD_LAYOUT_QUANT)) \
    TD_CUDA_F16_PRODUCTS(X, FIX, td_gemm_matrix_16, FIX(inputs, 16) FIX(tiles, 1)) \
    TD_CUDA_F16_PRODUCTS(X, FIX, td_gemm_matrix_32, FIX(inputs, 32) FIX(tiles, 2)) \
    TD_CUDA_F16_PRODUCTS(X, FIX, td_gemm_matrix_64, FIX(inputs, 64) FIX(tiles, 4)) \
    TD_CUDA_INT8_PRODUCTS(X, FIX, td_gemm_matrix_int8_16, FIX(inputs, 16) FIX(tiles, 1)) \
    TD_CUDA_RARE_LAYOUTS(X, FIX, gemm_matrix_int8, td_gemm_matrix_int8_16, FIX(inputs, 16) FIX(tiles, 1)) \
    TD_CUDA_INT8_PRODUCTS(X, FIX, td_gemm_matrix_int8_64, FIX(inputs, 64) FIX(tiles, 4)) \
    TD_CUDA_RARE_LAYOUTS(X, FIX, gemm_matrix_int8, td_gemm_matrix_int8_64, FIX(inputs, 64) FIX(tiles, 4)) \
    TD_CUDA_INT8_PRODUCTS(X, FIX, td_gemm_matrix_int8_128, FIX(inputs, 128) FIX(tiles, 4)) \
    X(sort_picks, td_sort_picks, ) \
    X(round, td_round, ) \
    X(halve, td_halve, ) \
    X(blas_weights, td_blas_weights, ) \
    X(blas_outputs, td_blas_outputs, ) \
    X(rope_kv, td_rope_kv, ) \
    TD_CUDA_KV_TYPES(X, FIX, attention, td_attention, ) \
    TD_CUDA_KV_TYPES(X, FIX, attention_grouped, td_attention_grouped_4, FIX(inputs, 4) FIX(subgroup, 32)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_grouped, td_attention_grouped_8, FIX(inputs, 8) FIX(subgroup, 32)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_decode, td_attention_decode_4, FIX(inputs, 4) FIX(subgroup, 32)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_decode, td_attention_decode_8, FIX(inputs, 8) FIX(subgroup, 32)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_matrix, td_attention_matrix_64, FIX(head_dim, 64)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_matrix, td_attention_matrix_128, FIX(head_dim, 128)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_matrix, td_attention_matrix_256, FIX(head_dim, 256)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_matrix, td_attention_matrix_512, FIX(head_dim, 512)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_tiled, td_attention_tiled_128, FIX(inputs, 4) FIX(head_dim, 128)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_tiled, td_attention_tiled_256, FIX(inputs, 2) FIX(head_dim, 256)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_tiled, td_attention_tiled_512, FIX(inputs, 1) FIX(head_dim, 512)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_prompt, td_attention_prompt_64, FIX(head_dim, 64)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_prompt, td_attention_prompt_96, FIX(head_dim, 96)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_prompt, td_attention_prompt_128, FIX(head_dim, 128)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_prompt, td_attention_prompt_256, FIX(head_dim, 256)) \
    TD_CUDA_KV_TYPES(X, FIX, attention_prompt, td_attention_prompt_512, FIX(head_dim, 512)) \
    X(attention_sum, td_attention_sum, ) \
    X(merge, td_merge, ) \
    X(route, td_route, ) \
    X(combine, td_combine, ) \
    X(move_rows, td_move_rows, ) \
    X(sample_steer, td_sample_steer, ) \
    X(sample_slices, td_sample_slices, ) \
    X(sample, td_sample, ) \
    X(elementwise, td_elementwise, ) \
    X(layer_norm, td_layer_norm, ) \
    X(sink, td_sink, ) \
    X(conv, td_conv, ) \
    X(delta_rule, td_delta_rule, )
/* clang-format on */

#endif
