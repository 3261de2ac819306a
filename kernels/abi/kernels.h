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

/* X(name in td_kernel, body in kernels/gpu/, arguments, buffers, the work-group's arrays) */
#define TD_KERNEL_LIST(X) \
    X(TD_KERNEL_EMBED, embed, td_embed_args, TD_EMBED_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_NORM, norm, td_norm_args, TD_NORM_BUFFERS, TD_REDUCE_ARRAYS) \
    X(TD_KERNEL_MATMUL, matmul, td_matmul_args, TD_MATMUL_BUFFERS, TD_MATMUL_ARRAYS) \
    X(TD_KERNEL_BLAS_INPUTS, blas_inputs, td_blas_args, TD_BLAS_INPUTS_BUFFERS, TD_REDUCE_ARRAYS) \
    X(TD_KERNEL_BLAS_WEIGHTS, blas_weights, td_blas_args, TD_BLAS_WEIGHTS_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_BLAS_OUTPUTS, blas_outputs, td_blas_args, TD_BLAS_OUTPUTS_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_ROPE_KV, rope_kv, td_rope_kv_args, TD_ROPE_KV_BUFFERS, TD_ROPE_KV_ARRAYS) \
    X(TD_KERNEL_ATTENTION, attention, td_attention_args, TD_ATTENTION_BUFFERS, TD_ATTENTION_ARRAYS) \
    X(TD_KERNEL_ATTENTION_SUM, attention_sum, td_attention_args, TD_SUM_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_MERGE, merge, td_rows_args, TD_MERGE_BUFFERS, TD_REDUCE_ARRAYS) \
    X(TD_KERNEL_ROUTE, route, td_choose_args, TD_ROUTE_BUFFERS, TD_REDUCE_ARRAYS) \
    X(TD_KERNEL_COMBINE, combine, td_rows_args, TD_COMBINE_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_MOVE_ROWS, move_rows, td_rows_args, TD_MOVE_ROWS_BUFFERS, TD_NO_ARRAYS) \
    X(TD_KERNEL_SAMPLE, sample, td_choose_args, TD_SAMPLE_BUFFERS, TD_REDUCE_ARRAYS)

/* Buffers: READS or WRITES(binding, element, name). Binding 0 is always `table`, the step table. */
#define TD_EMBED_BUFFERS(READS, WRITES) \
    READS(1, uint, weights) READS(2, uint, slots) WRITES(3, float, outputs)
#define TD_NORM_BUFFERS(READS, WRITES) \
    WRITES(1, float, residual) READS(2, float, delta) READS(3, float, weight) \
    WRITES(4, float, outputs)
#define TD_MATMUL_BUFFERS(READS, WRITES) \
    READS(1, uint, weights) READS(2, float4, inputs) READS(3, float, bias) \
    READS(4, uint, expert_map) WRITES(5, float, outputs)
#define TD_BLAS_INPUTS_BUFFERS(READS, WRITES) \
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
    READS(1, float, inputs) WRITES(2, float, parts) \
    READS(3, uint, bank0) READS(4, uint, bank1) READS(5, uint, bank2) READS(6, uint, bank3)
#define TD_SUM_BUFFERS(READS, WRITES) \
    READS(1, float, parts) WRITES(2, float, outputs)
#define TD_MERGE_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) WRITES(2, float, outputs)
#define TD_ROUTE_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) WRITES(2, uint, expert_map) WRITES(3, float, pick_weights)
#define TD_COMBINE_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) WRITES(2, float, outputs) READS(3, float, pick_weights)
#define TD_MOVE_ROWS_BUFFERS(READS, WRITES) \
    READS(1, uint, inputs) WRITES(2, uint, outputs)
#define TD_SAMPLE_BUFFERS(READS, WRITES) \
    READS(1, float, inputs) WRITES(2, uint, slots) WRITES(3, uint, tokens)

/* Arrays: ARRAY(element, name, count). */
#define TD_NO_ARRAYS(ARRAY)
#define TD_REDUCE_ARRAYS(ARRAY) \
    ARRAY(float, reduce_f, TD_GROUP_SIZE) ARRAY(uint, reduce_u, TD_GROUP_SIZE)
#define TD_MATMUL_ARRAYS(ARRAY) \
    ARRAY(float, partial, TD_GPU_MAX_INPUTS * TD_GROUP_SIZE)
#define TD_ROPE_KV_ARRAYS(ARRAY) TD_REDUCE_ARRAYS(ARRAY) \
    ARRAY(float, turned, TD_MAX_HEAD_DIM) ARRAY(float, spread, TD_MAX_HEAD_DIM)
#define TD_ATTENTION_ARRAYS(ARRAY) TD_REDUCE_ARRAYS(ARRAY) \
    ARRAY(float, query, TD_MAX_HEAD_DIM) ARRAY(float, token_weight, TD_GROUP_SIZE) \
    ARRAY(uint, token_bank, TD_GROUP_SIZE) ARRAY(uint, token_head, TD_GROUP_SIZE)

/* clang-format on */

#endif
