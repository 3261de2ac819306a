/* What the files that lower ops share. */
#ifndef TD_GPU_LOWER_H
#define TD_GPU_LOWER_H

#include "gpu/dispatch.h"

typedef struct td_lowering {
    td_gpu *gpu;
    const td_op *op; /* the one in hand */
    td_bytes dispatches;
    tandem_error *err;
} td_lowering;

/* dispatch.c. A kernel's absent bindings get a span that it will not touch. */
tandem_status td_lower_emit(td_lowering *l, td_dispatch dispatch);

/* choice.c: the variant for the op in hand. */
td_variant td_lower_choose(const td_lowering *l);
bool td_lower_may_use(const td_lowering *l, td_variant variant);

/* An ATTENTION of up to this many rows is taken to be decodes, and a larger one a prompt. */
#define TD_MOSTLY_DECODE_ROWS 64U

/* CUDA knows the layout of its fragments, and has a kernel of its own. */
static inline td_kernel td_matrix_attention_kernel(const td_lowering *l)
{
    return l->gpu->limits.matrix_shape[0] ? TD_KERNEL_ATTENTION_COOPERATIVE
                                          : TD_KERNEL_ATTENTION_MATRIX;
}

static inline void td_set_matrix_shape(const td_lowering *l, struct td_constants *constants)
{
    const td_gpu_limits *limits = &l->gpu->limits;
    constants->subgroup = limits->matrix_subgroup;
    constants->matrix_m = limits->matrix_shape[0];
    constants->matrix_n = limits->matrix_shape[1];
    constants->matrix_k = limits->matrix_shape[2];
}

/* pairs.c: the tuned MATMUL kernels. */
tandem_status td_lower_pairs(td_lowering *l, const td_op *op, td_variant variant);

/* Has the op's input rows left as f16, `pitch` apart: by the op that makes them, if it can. */
tandem_status td_lower_halves(td_lowering *l, td_span halves, td_span row_scales, uint32_t pitch);

/* matmul.c */
td_form td_layout_form(td_kernel kernel, td_layout layout);
tandem_status td_lower_embed(td_lowering *l, const td_op *op);
tandem_status td_lower_matmul(td_lowering *l, const td_op *op);

/* Where a part of a MATMUL goes in the output rows, and how: a TD_STORE constant. */
typedef struct td_part_place {
    uint32_t out_col, store;
} td_part_place;

td_part_place td_place_of_part(const td_matmul_op *matmul, uint32_t part);

/* blas.c */
bool td_blas_fits(const td_lowering *l, const td_op *op, bool is_f16);
tandem_status td_lower_blas(td_lowering *l, const td_op *op, bool is_f16);

/* attention.c */
tandem_status td_lower_rope_kv(td_lowering *l, const td_op *op);
tandem_status td_lower_attention(td_lowering *l, const td_op *op);

/* staging.c: makes the finished dispatches use device memory alone, between copies. */
tandem_status td_lower_staging(td_lowering *l);

#endif
