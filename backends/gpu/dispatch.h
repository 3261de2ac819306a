/* From ops to dispatches of the kernels in kernels/gpu/, for every GPU backend. */
#ifndef TD_GPU_DISPATCH_H
#define TD_GPU_DISPATCH_H

#include "abi/dispatch.h"
#include "base/alloc.h"
#include "base/error.h"
#include "device/op.h"

typedef enum td_kernel {
    TD_KERNEL_EMBED,
    TD_KERNEL_NORM,
    TD_KERNEL_MATMUL,
    TD_KERNEL_ROPE_KV,
    TD_KERNEL_ATTENTION,
    TD_KERNEL_ATTENTION_SUM,
    TD_KERNEL_MERGE,
    TD_KERNEL_ROUTE,
    TD_KERNEL_COMBINE,
    TD_KERNEL_MOVE_ROWS,
    TD_KERNEL_SAMPLE,
    TD_KERNELS,
} td_kernel;

/* One compiled form of a kernel. It has no padding, so it may be compared as bytes. */
typedef struct td_form {
    uint32_t kernel;
    uint32_t constants[TD_CONSTANTS];
} td_form;

typedef union td_kernel_args {
    struct td_embed_args embed;
    struct td_norm_args norm;
    struct td_matmul_args matmul;
    struct td_rope_kv_args rope_kv;
    struct td_attention_args attention;
    struct td_rows_args rows;
    struct td_choose_args choose;
} td_kernel_args;

/* It may read whatever earlier dispatches wrote. */
typedef struct td_dispatch {
    td_form form;
    td_kernel_args args;
    td_span bindings[TD_MAX_BINDINGS]; /* absent from the first that the kernel does not declare */
    uint32_t grid[3];                  /* in work-groups */
} td_dispatch;

typedef struct td_gpu_limits {
    uint32_t max_grid[3];
    uint32_t max_loop_rounds; /* over all loops of an invocation; 0: no limit */
} td_gpu_limits;

/* Appends td_dispatch records for ops that device.c has checked. */
tandem_status td_gpu_lower(const td_op *ops, size_t count, const td_gpu_limits *limits,
                           td_bytes *dispatches, tandem_error *err);

#endif
