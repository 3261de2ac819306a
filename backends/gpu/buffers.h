/* The buffers of each kernel, under the names that the kernel gives them. The structs are made from
 * the declarations in kernels/abi/kernels.h, so that a binding's number is written only there. */
#ifndef TD_GPU_BUFFERS_H
#define TD_GPU_BUFFERS_H

#include "abi/kernels.h"
#include "device/op.h"

#define TD_BUFFER_FIELD(binding, element, name) td_span name;
#define TD_BUFFERS_OF(declaration)                    \
    struct {                                          \
        td_span table;                                \
        declaration(TD_BUFFER_FIELD, TD_BUFFER_FIELD) \
    }

typedef union td_kernel_buffers {
    td_span bindings[TD_MAX_BINDINGS]; /* by number, as many as the kernel declares */
    TD_BUFFERS_OF(TD_EMBED_BUFFERS) embed;
    TD_BUFFERS_OF(TD_NORM_BUFFERS) norm;
    TD_BUFFERS_OF(TD_MATMUL_BUFFERS) matmul;
    TD_BUFFERS_OF(TD_PAIRS_BUFFERS) pairs; /* what the next four begin with */
    TD_BUFFERS_OF(TD_GEMV_BUFFERS) gemv;
    TD_BUFFERS_OF(TD_GEMM_BUFFERS) gemm;
    TD_BUFFERS_OF(TD_GEMM_MATRIX_BUFFERS) gemm_matrix;
    TD_BUFFERS_OF(TD_GEMM_INT8_BUFFERS) gemm_int8; /* with matrix units too */
    TD_BUFFERS_OF(TD_SORT_PICKS_BUFFERS) sort_picks;
    TD_BUFFERS_OF(TD_ROUND_BUFFERS) round;
    TD_BUFFERS_OF(TD_GEMM_SUM_BUFFERS) gemm_sum;
    TD_BUFFERS_OF(TD_HALVE_BUFFERS) halve;
    TD_BUFFERS_OF(TD_BLAS_WEIGHTS_BUFFERS) blas_weights;
    TD_BUFFERS_OF(TD_BLAS_OUTPUTS_BUFFERS) blas_outputs;
    TD_BUFFERS_OF(TD_ROPE_KV_BUFFERS) rope_kv;
    TD_BUFFERS_OF(TD_ATTENTION_BUFFERS) attention;     /* the tuned kernels have the same ones */
    TD_BUFFERS_OF(TD_DECODE_BUFFERS) attention_decode; /* it begins with those */
    TD_BUFFERS_OF(TD_SUM_BUFFERS) attention_sum;
    TD_BUFFERS_OF(TD_MERGE_BUFFERS) merge;
    TD_BUFFERS_OF(TD_ROUTE_BUFFERS) route;
    TD_BUFFERS_OF(TD_COMBINE_BUFFERS) combine;
    TD_BUFFERS_OF(TD_MOVE_ROWS_BUFFERS) move_rows;
    TD_BUFFERS_OF(TD_STEER_BUFFERS) sample_steer;
    TD_BUFFERS_OF(TD_SLICES_BUFFERS) sample_slices;
    TD_BUFFERS_OF(TD_SAMPLE_BUFFERS) sample;
    TD_BUFFERS_OF(TD_ELEMENTWISE_BUFFERS) elementwise;
    TD_BUFFERS_OF(TD_LAYER_NORM_BUFFERS) layer_norm;
    TD_BUFFERS_OF(TD_SINK_BUFFERS) sink;
    TD_BUFFERS_OF(TD_CONV_BUFFERS) conv;
    TD_BUFFERS_OF(TD_DELTA_RULE_BUFFERS) delta_rule;
} td_kernel_buffers;

#endif
