/* From ops to dispatches of the kernels in kernels/gpu/, for every GPU backend. */
#ifndef TD_GPU_DISPATCH_H
#define TD_GPU_DISPATCH_H

#include "gpu/buffers.h"
#include "gpu/gpu.h"

typedef union td_kernel_args {
    struct td_embed_args embed;
    struct td_norm_args norm;
    struct td_matmul_args matmul;
    struct td_pairs_args pairs;
    struct td_gemv_args gemv;           /* begins as `pairs` does */
    struct td_gemm_int8_args gemm_int8; /* likewise */
    struct td_sort_args sort;
    struct td_blas_args blas;
    struct td_rope_kv_args rope_kv;
    struct td_attention_args attention;
    struct td_rows_args rows;
    struct td_route_args route;
    struct td_sample_args sample;
    struct td_elementwise_args elementwise;
    struct td_layer_norm_args layer_norm;
    struct td_conv_args conv;
    struct td_delta_rule_args delta_rule;
} td_kernel_args;

_Static_assert(sizeof(td_kernel_args) <= 128, "Vulkan guarantees no more push constants");

/* out[i][j] = the sum over `depth` columns of in[i] times weights[j], all in rows that are a pitch
 * of elements apart. `out` is f32; the others are f32 or f16. */
typedef struct td_gemm {
    td_span in, weights, out;
    td_span workspace; /* optional; for cuBLAS, in place of the small one that it has */
    uint32_t in_rows, weight_rows, depth;
    uint32_t in_pitch, weight_pitch, out_pitch;
    bool is_f16;
} td_gemm;

typedef enum td_dispatch_kind {
    TD_DISPATCH_KERNEL,
    TD_DISPATCH_COPY,
    TD_DISPATCH_GEMM, /* only where the backend lists a BLAS variant */
} td_dispatch_kind;

/* One command for the GPU. It may read whatever earlier dispatches wrote. */
typedef struct td_dispatch {
    td_dispatch_kind kind;
    union {
        struct {
            td_form form;
            td_kernel_args args;
            td_kernel_buffers buffers;
            uint32_t grid[3]; /* in work-groups */
        };
        td_copy copy;
        td_gemm gemm;
    };
} td_dispatch;

typedef struct td_dispatches {
    td_dispatch *items; /* for td_free() */
    size_t count;
} td_dispatches;

/* For ops that device.c has checked. On failure there is nothing to free. */
tandem_status td_gpu_lower(td_gpu *gpu, const td_op *ops, size_t count, td_dispatches *out,
                           tandem_error *err);

#endif
