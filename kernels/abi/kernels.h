/* Every GPU kernel, and what it declares. The build makes an entry point in each language from a
 * row of the list, and the host learns from it what a kernel writes and how much it shares.
 * Included by host and device code. */
#ifndef TD_ABI_KERNELS_H
#define TD_ABI_KERNELS_H

#include "abi/dispatch.h"
#include "abi/layout.h"
#include "abi/page.h"
#include "abi/table.h"

/* clang-format off */

/* X(name in td_kernel, body, arguments, buffers, the work-group's arrays)
 * A body is in kernels/gpu/, or else with each language that has one of its own. */
#define TD_KERNEL_LIST(X) \
    X(TD_KERNEL_EMBED, embed, td_embed_args, TD_EMBED_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_NORM, norm, td_norm_args, TD_NORM_BUFFERS, TD_PRODUCER_ARRAYS) \
    X(TD_KERNEL_MATMUL, matmul, td_matmul_args, TD_MATMUL_BUFFERS, TD_MATMUL_ARRAYS) \
    X(TD_KERNEL_GEMV, gemv, td_gemv_args, TD_GEMV_BUFFERS, TD_GEMV_ARRAYS) \
    X(TD_KERNEL_GEMM_SUM, gemm_sum, td_pairs_args, TD_GEMM_SUM_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_GEMM, gemm, td_pairs_args, TD_GEMM_BUFFERS, TD_GEMM_ARRAYS) \
    X(TD_KERNEL_GEMM_MATRIX, gemm_matrix, td_pairs_args, TD_GEMM_MATRIX_BUFFERS, TD_GEMM_MATRIX_ARRAYS) \
    X(TD_KERNEL_GEMM_INT8, gemm_int8, td_gemm_int8_args, TD_GEMM_INT8_BUFFERS, TD_GEMM_INT8_ARRAYS) \
    X(TD_KERNEL_GEMM_MATRIX_INT8, gemm_matrix_int8, td_gemm_int8_args, TD_GEMM_INT8_BUFFERS, TD_GEMM_MATRIX_INT8_ARRAYS) \
    X(TD_KERNEL_SORT_PICKS, sort_picks, td_sort_args, TD_SORT_PICKS_BUFFERS, TD_SORT_PICKS_ARRAYS) \
    X(TD_KERNEL_ROUND, round, td_blas_args, TD_ROUND_BUFFERS, TD_ROUNDED_ARRAYS) \
    X(TD_KERNEL_HALVE, halve, td_blas_args, TD_HALVE_BUFFERS, TD_REDUCE_ARRAYS) \
    X(TD_KERNEL_BLAS_WEIGHTS, blas_weights, td_blas_args, TD_BLAS_WEIGHTS_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_BLAS_OUTPUTS, blas_outputs, td_blas_args, TD_BLAS_OUTPUTS_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_ROPE_KV, rope_kv, td_rope_kv_args, TD_ROPE_KV_BUFFERS, TD_ROPE_KV_ARRAYS) \
    X(TD_KERNEL_ATTENTION, attention, td_attention_args, TD_ATTENTION_BUFFERS, TD_ATTENTION_ARRAYS) \
    X(TD_KERNEL_ATTENTION_GROUPED, attention_grouped, td_attention_args, TD_WIDE_ATTENTION_BUFFERS, TD_GROUPED_ARRAYS) \
    X(TD_KERNEL_ATTENTION_DECODE, attention_decode, td_attention_args, TD_DECODE_BUFFERS, TD_GROUPED_ARRAYS) \
    X(TD_KERNEL_ATTENTION_TILED, attention_tiled, td_attention_args, TD_WIDE_ATTENTION_BUFFERS, TD_PROMPT_ARRAYS) \
    X(TD_KERNEL_ATTENTION_PROMPT, attention_prompt, td_attention_args, TD_WIDE_ATTENTION_BUFFERS, TD_PROMPT_ARRAYS) \
    X(TD_KERNEL_ATTENTION_MATRIX, attention_matrix, td_attention_args, TD_WIDE_ATTENTION_BUFFERS, TD_ATTENTION_MATRIX_ARRAYS) \
    X(TD_KERNEL_ATTENTION_COOPERATIVE, attention_cooperative, td_attention_args, TD_WIDE_ATTENTION_BUFFERS, TD_COOPERATIVE_ARRAYS) \
    X(TD_KERNEL_ATTENTION_SUM, attention_sum, td_attention_args, TD_SUM_BUFFERS, TD_PRODUCER_ARRAYS) \
    X(TD_KERNEL_MERGE, merge, td_rows_args, TD_MERGE_BUFFERS, TD_REDUCE_ARRAYS) \
    X(TD_KERNEL_ROUTE, route, td_route_args, TD_ROUTE_BUFFERS, TD_ROUTE_ARRAYS) \
    X(TD_KERNEL_COMBINE, combine, td_rows_args, TD_COMBINE_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_MOVE_ROWS, move_rows, td_rows_args, TD_MOVE_ROWS_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_SAMPLE_STEER, sample_steer, td_sample_args, TD_STEER_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_SAMPLE_SLICES, sample_slices, td_sample_args, TD_SLICES_BUFFERS, TD_REDUCE_ARRAYS) \
    X(TD_KERNEL_SAMPLE, sample, td_sample_args, TD_SAMPLE_BUFFERS, TD_SAMPLE_ARRAYS) \
    X(TD_KERNEL_ELEMENTWISE, elementwise, td_elementwise_args, TD_ELEMENTWISE_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_LAYER_NORM, layer_norm, td_layer_norm_args, TD_LAYER_NORM_BUFFERS, TD_REDUCE_ARRAYS) \
    X(TD_KERNEL_SINK, sink, td_rows_args, TD_SINK_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_CONV, conv, td_conv_args, TD_CONV_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_DELTA_RULE, delta_rule, td_delta_rule_args, TD_DELTA_RULE_BUFFERS, TD_DELTA_RULE_ARRAYS)

/* Buffers: READS or WRITES(binding, element, name). Binding 0 is always `table`, the step table. */
#define TD_EMBED_BUFFERS(READS, WRITES) \
    READS(1, uint, weights) READS(2, uint, slots) WRITES(3, float, outputs)
#define TD_NORM_BUFFERS(READS, WRITES) \
    WRITES(1, float, residual) READS(2, float, delta) READS(3, float, weight) \
    WRITES(4, float, outputs) WRITES(5, uint, halves) WRITES(6, float, row_scales) \
    READS(7, float, gates)
#define TD_MATMUL_BUFFERS(READS, WRITES) \
    READS(1, uint, weights) READS(2, float4, inputs) READS(3, float, bias) \
    READS(4, uint, expert_map) WRITES(5, float, outputs)
#define TD_GEMM_SUM_BUFFERS(READS, WRITES) \
    READS(1, float, bias) WRITES(2, float, outputs) READS(3, float4, partial_sums)
#define TD_PAIRS_BUFFERS(READS, WRITES) \
    READS(1, float, bias) READS(2, uint, expert_map) WRITES(3, float, outputs) \
    READS(4, uint, weights) READS(5, uint4, weight_quads)
#define TD_GEMM_BUFFERS(READS, WRITES) TD_PAIRS_BUFFERS(READS, WRITES) READS(6, float4, inputs)
#define TD_GEMV_BUFFERS(READS, WRITES) TD_PAIRS_BUFFERS(READS, WRITES) \
    READS(6, float4, inputs) READS(7, float4, norm_weights) WRITES(8, float4, normed) \
    READS(9, float, pick_weights) WRITES(10, float, combined) WRITES(11, float, residual)
#define TD_GEMM_MATRIX_BUFFERS(READS, WRITES) TD_PAIRS_BUFFERS(READS, WRITES) \
    READS(6, uint4, halves) READS(7, float, row_scales)
#define TD_GEMM_INT8_BUFFERS(READS, WRITES) TD_PAIRS_BUFFERS(READS, WRITES) \
    READS(6, uint4, rounded) WRITES(7, uint, rounded_outputs)
#define TD_SORT_PICKS_BUFFERS(READS, WRITES) READS(1, uint, expert_map) WRITES(2, uint, sorted)
#define TD_ROUND_BUFFERS(READS, WRITES) READS(1, float4, inputs) WRITES(2, uint, rounded)
#define TD_HALVE_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) WRITES(2, uint, halves) WRITES(3, float, row_scales)
#define TD_BLAS_WEIGHTS_BUFFERS(READS, WRITES) \
    READS(1, uint, weights) WRITES(2, uint4, expanded)
#define TD_BLAS_OUTPUTS_BUFFERS(READS, WRITES) \
    READS(1, float, products) READS(2, float, row_scales) READS(3, float, bias) \
    WRITES(4, float, outputs)
#define TD_ROPE_KV_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) READS(2, float, norm_weights) WRITES(3, float, outputs) \
    WRITES(4, uint, bank0) WRITES(5, uint, bank1) WRITES(6, uint, bank2) WRITES(7, uint, bank3)
#define TD_ATTENTION_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) WRITES(2, float, partials) \
    READS(3, uint, bank0) READS(4, uint, bank1) READS(5, uint, bank2) READS(6, uint, bank3)
#define TD_WIDE_ATTENTION_BUFFERS(READS, WRITES) \
    READS(1, float4, inputs) WRITES(2, float, partials) \
    READS(3, uint4, bank0) READS(4, uint4, bank1) READS(5, uint4, bank2) READS(6, uint4, bank3)
#define TD_DECODE_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) WRITES(2, float, partials) \
    WRITES(3, uint4, bank0) WRITES(4, uint4, bank1) WRITES(5, uint4, bank2) WRITES(6, uint4, bank3) \
    READS(7, float, norm_weights) WRITES(8, float4, rotated_queries) WRITES(9, float, outputs) \
    WRITES(10, uint, arrivals)
#define TD_SUM_BUFFERS(READS, WRITES) \
    READS(1, float, partials) WRITES(2, float, outputs) WRITES(3, uint, halves) \
    WRITES(4, float, row_scales)
#define TD_MERGE_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) WRITES(2, float, outputs)
#define TD_ROUTE_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) WRITES(2, uint, expert_map) WRITES(3, float, pick_weights) \
    READS(4, float, choice_biases) READS(5, float, expert_scales) WRITES(6, float, summed_logits)
#define TD_COMBINE_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) WRITES(2, float, outputs) READS(3, float, pick_weights)
#define TD_MOVE_ROWS_BUFFERS(READS, WRITES) \
    READS(1, uint, inputs) WRITES(2, uint, outputs)
#define TD_STEER_BUFFERS(READS, WRITES) WRITES(1, float, logits)
#define TD_SLICES_BUFFERS(READS, WRITES) READS(1, float4, inputs) WRITES(2, uint, summaries)
#define TD_SAMPLE_BUFFERS(READS, WRITES) \
    READS(1, float4, inputs) READS(2, uint4, summaries) WRITES(3, uint, slots) \
    WRITES(4, uint, tokens)
#define TD_ELEMENTWISE_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) READS(2, float, others) READS(3, float, factor) WRITES(4, float, outputs)
#define TD_LAYER_NORM_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) READS(2, float, delta) READS(3, float, weight) READS(4, float, shift) \
    WRITES(5, float, outputs)
#define TD_SINK_BUFFERS(READS, WRITES) \
    READS(1, float, sink_scores) WRITES(2, float, outputs)
#define TD_CONV_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) READS(2, float, tap_weights) WRITES(3, float, outputs) \
    WRITES(4, uint, bank0) WRITES(5, uint, bank1) WRITES(6, uint, bank2) WRITES(7, uint, bank3)
#define TD_DELTA_RULE_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) READS(2, float, gates) READS(3, float, rates) READS(4, float, biases) \
    WRITES(5, float, outputs) READS(6, float, from_states) WRITES(7, float, to_states)

/* Arrays: ARRAY(element, name, count). */
#define TD_NO_ARRAYS(ARRAY)
#define TD_REDUCE_ARRAYS(ARRAY) \
    ARRAY(float, offered_values, TD_GROUP_SIZE + TD_GROUP_SHARES) \
    ARRAY(uint, offered_indices, TD_GROUP_SIZE + TD_GROUP_SHARES) \
    ARRAY(float, reduce_f, TD_GROUP_SIZE) /* for the kernel's own use */
#define TD_MATMUL_ARRAYS(ARRAY) \
    ARRAY(float, partial, TD_GPU_MAX_INPUTS * TD_GROUP_SIZE)
#define TD_GEMV_ARRAYS(ARRAY) \
    ARRAY(uint4, staged, 4U * TD_GROUP_SIZE) ARRAY(float, terms, TD_GROUP_SIZE + TD_GROUP_SHARES)
#define TD_GATHER_ARRAYS(ARRAY) ARRAY(uint, gathered, TD_GEMM_MAX_BATCH)
#define TD_GEMM_ARRAYS(ARRAY) TD_GATHER_ARRAYS(ARRAY) \
    ARRAY(float4, staged_weights, 32U * 16U) ARRAY(float4, staged_inputs, 8U * TD_GEMM_MAX_INPUTS)
#define TD_GEMM_MATRIX_ARRAYS(ARRAY) TD_GATHER_ARRAYS(ARRAY) ARRAY(uint4, staged, 1024U)
#define TD_GEMM_INT8_ARRAYS(ARRAY) TD_GATHER_ARRAYS(ARRAY) TD_ROUNDED_ARRAYS(ARRAY) \
    ARRAY(uint4, staged_levels, 2U * TD_GROUP_SIZE) ARRAY(float4, staged_factors, TD_GROUP_SIZE) \
    ARRAY(uint4, staged_inputs, 2U * TD_ROUNDED_PIECES * TD_GEMM_MAX_INPUTS)
#define TD_GEMM_MATRIX_INT8_ARRAYS(ARRAY) TD_GATHER_ARRAYS(ARRAY) TD_ROUNDED_ARRAYS(ARRAY) \
    ARRAY(uint4, staged, 2U * 256U * TD_ROUNDED_PIECES) ARRAY(uint4, product_start, 1U)
#define TD_SORT_PICKS_ARRAYS(ARRAY) ARRAY(uint, places, TD_GPU_MAX_EXPERTS) \
    ARRAY(uint, own_rows, TD_GROUP_SIZE) ARRAY(uint, own_batches, TD_GROUP_SIZE)
#define TD_ROUNDED_ARRAYS(ARRAY) \
    ARRAY(uint, run_largest, TD_GROUP_SIZE) ARRAY(uint, run_sums, TD_GROUP_SIZE)
#define TD_ROUNDED_PAIRS_ARRAYS(ARRAY) TD_ROUNDED_ARRAYS(ARRAY) \
    ARRAY(float2, unrounded, TD_ODD_PAIRS_AT + TD_GROUP_SIZE)
#define TD_PRODUCER_ARRAYS(ARRAY) TD_REDUCE_ARRAYS(ARRAY) TD_ROUNDED_PAIRS_ARRAYS(ARRAY)
#define TD_GROUPED_ARRAYS(ARRAY) \
    ARRAY(float4, queries, TD_GROUPED_QUERY_FLOATS / 4U) \
    ARRAY(float4, scores, TD_GROUPED_MAX_Q_ROWS * TD_SPLIT_TOKENS / 4U) \
    ARRAY(float, lanes, TD_GROUP_SIZE) ARRAY(float, of_q_row, TD_GROUPED_MAX_Q_ROWS) \
    ARRAY(uint, page_bank, 8U) ARRAY(uint, page_head, 8U)
#define TD_PROMPT_ARRAYS(ARRAY) ARRAY(uint4, staged, 2048U)
#define TD_SAMPLE_ARRAYS(ARRAY) TD_REDUCE_ARRAYS(ARRAY) \
    ARRAY(float, listed_logits, 2U * TD_GROUP_SIZE) ARRAY(uint, listed_tokens, 2U * TD_GROUP_SIZE)
#define TD_ATTENTION_MATRIX_ARRAYS(ARRAY) ARRAY(float4, handed, 2U * 17U * 32U)
#define TD_COOPERATIVE_ARRAYS(ARRAY) ARRAY(uint4, staged, 64U * (17U + 9U) + 32U * 9U)
#define TD_ROPE_KV_ARRAYS(ARRAY) TD_REDUCE_ARRAYS(ARRAY) \
    ARRAY(float, turned, TD_MAX_HEAD_DIM) ARRAY(float, mixed, TD_MAX_HEAD_DIM) \
    ARRAY(float, values, TD_MAX_HEAD_DIM)
#define TD_ROUTE_ARRAYS(ARRAY) \
    ARRAY(float, logits, TD_GPU_MAX_EXPERTS) ARRAY(uint, keys, TD_GPU_MAX_EXPERTS + TD_ROUTE_STEP) \
    ARRAY(uint, chosen, TD_GPU_MAX_EXPERTS) ARRAY(uint, worths, TD_GROUP_SIZE)
#define TD_DELTA_RULE_ARRAYS(ARRAY) \
    ARRAY(float4, keys, 2U * TD_GROUP_SIZE) ARRAY(float4, queries, 2U * TD_GROUP_SIZE) \
    ARRAY(float4, recalled, 2U * TD_GROUP_SIZE) ARRAY(float, products, 13U * TD_DELTA_CHUNK) \
    ARRAY(float, shares, 9U * TD_DELTA_SHARES_PITCH)
#define TD_ATTENTION_ARRAYS(ARRAY) TD_REDUCE_ARRAYS(ARRAY) \
    ARRAY(float, query, TD_MAX_HEAD_DIM) ARRAY(float, token_weight, TD_GROUP_SIZE) \
    ARRAY(uint, token_bank, TD_GROUP_SIZE) ARRAY(uint, token_head, TD_GROUP_SIZE)

/* clang-format on */

#endif
