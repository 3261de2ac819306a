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
#define TD_CUDA_ENTRY_LIST(X, FIX) \
    X(embed, td_embed, ) \
    X(norm, td_norm, ) \
    X(matmul, td_matmul_1x1, FIX(inputs, 1) FIX(tiles, 1)) \
    X(matmul, td_matmul_4x2, FIX(inputs, 4) FIX(tiles, 2)) \
    X(matmul, td_matmul_8x4, FIX(inputs, 8) FIX(tiles, 4)) \
    X(blas_inputs, td_blas_inputs, ) \
    X(blas_weights, td_blas_weights, ) \
    X(blas_outputs, td_blas_outputs, ) \
    X(rope_kv, td_rope_kv, ) \
    X(attention, td_attention_f16, FIX(kv_type, TD_KV_F16)) \
    X(attention, td_attention_q8_0, FIX(kv_type, TD_KV_Q8_0)) \
    X(attention_sum, td_attention_sum, ) \
    X(merge, td_merge, ) \
    X(route, td_route, ) \
    X(combine, td_combine, ) \
    X(move_rows, td_move_rows, ) \
    X(sample, td_sample, )
/* clang-format on */

#endif
