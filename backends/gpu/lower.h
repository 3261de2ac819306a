/* Lowering: from a program's ops to the dispatches that a GPU backend records.
 *
 * It happens once, when a program is made, and is the same for CUDA, Vulkan and OpenCL. A dispatch
 * names a *form* (a kernel and the constants that it is compiled for), its arguments, its buffers
 * and its grid. A grid is sized for the op's `max_rows`. How many rows a step really has is in the
 * step table, where each work-group reads it and returns if it has nothing to do. That is why a
 * recorded program serves every step of its size class.
 *
 *   dispatch.c    the loop over ops, and the ops that are one kernel each
 *   choice.c      which *variant* runs a MATMUL or an ATTENTION
 *   matmul.c      EMBED, and MATMUL on the portable kernel
 *   gemv.c        MATMUL of few rows, on the tuned kernel
 *   folds.c       the small ops that such a GEMV does too
 *   gemm.c        MATMUL of many rows, on the tuned kernels
 *   pairs.c       what those two share
 *   blas.c        MATMUL through the vendor's GEMM
 *   halves.c      input rows as f16, for the variants that multiply in f16
 *   rounded.c     input rows as int8, likewise
 *   picks.c       a mixture's rows sorted by expert, for gemm.c
 *   attention.c   ROPE_KV and ATTENTION
 *   sample.c      SAMPLE
 *   recurrent.c   CONV and DELTA_RULE
 *   elementwise.c ELEMENTWISE, which the NORM before it may take over
 *   staging.c     a last pass, for devices whose kernels cannot use host-visible memory
 *
 * A MATMUL has up to three *parts*: matrices that multiply the same input, such as Q, K and V. A
 * matrix is stored in *tiles* of 16 rows, and in several *slices* if it is too large to bind. */
#ifndef TD_GPU_LOWER_H
#define TD_GPU_LOWER_H

#include "gpu/dispatch.h"

typedef struct td_lowering {
    td_gpu *gpu;
    const td_op *op;     /* the op being lowered */
    td_bytes dispatches; /* td_dispatch: those of the ops before it, and its own so far */
    tandem_error *err;

    /* The last MATMUL whose input rows were left as f16 or int8, and where. */
    struct {
        const td_op *op;
        td_span rows, row_scales; /* int8 rows hold their own scales */
    } inputs;

    /* The last MATMUL whose picks were sorted, and into what. */
    struct {
        const td_op *op;
        td_span sorted;
        uint32_t batch_rows, batches;
    } picks;
} td_lowering;

/* dispatch.c. Appends a dispatch, if the device's limits allow it. Drivers want every binding
 * filled, so a buffer that is left out gets a span that the kernel will not touch. */
tandem_status td_lower_emit(td_lowering *l, td_dispatch dispatch);

/* Whether the device allows a kernel all of its buffers. Every device allows the portable ones. */
static inline bool td_fits_bindings(const td_lowering *l, td_kernel kernel)
{
    uint32_t most = l->gpu->limits.max_bindings;
    return most == 0 || td_kernel_traits_of(kernel)->bindings <= most;
}

/* choice.c. The variant for the op being lowered, which is then counted as used. */
td_variant td_lower_choose(const td_lowering *l);
bool td_lower_may_use(const td_lowering *l, td_variant variant);

static inline void td_set_matrix_shape(const td_lowering *l, struct td_constants *constants)
{
    const td_gpu_limits *limits = &l->gpu->limits;
    constants->subgroup = limits->matrix_subgroup;
    constants->matrix_m = limits->matrix_shape[0];
    constants->matrix_n = limits->matrix_shape[1];
    constants->matrix_k = limits->matrix_shape[2];
}

/* The next `bytes` of a buffer after `before`, aligned for binding. */
static inline td_span td_span_after(td_span before, uint64_t bytes)
{
    return (td_span){before.buffer, TD_ROUND_UP(before.offset + before.size, TD_SPAN_ALIGN), bytes};
}

static inline bool td_spans_start_alike(td_span a, td_span b)
{
    return a.buffer == b.buffer && a.offset == b.offset;
}

static inline bool td_spans_overlap(td_span a, td_span b)
{
    return a.buffer == b.buffer && a.offset < b.offset + b.size && b.offset < a.offset + a.size;
}

static inline bool td_rows_alike(td_rows a, td_rows b)
{
    return td_spans_start_alike(a.span, b.span) && a.stride == b.stride;
}

/* Whether two ops handle the same rows in every step. */
static inline bool td_lists_alike(const td_op *a, const td_op *b)
{
    return td_spans_start_alike(a->table, b->table) && a->list == b->list &&
           a->max_rows == b->max_rows;
}

/* The last dispatch so far, into which the op being lowered may be fused. There must be one. */
static inline td_dispatch *td_last_dispatch(const td_lowering *l)
{
    return (td_dispatch *)(l->dispatches.data + l->dispatches.size) - 1;
}

/* A pool is in up to four buffers. A kernel must be given all four, so the first stands in. */
static inline td_span td_bank(const td_pages *pages, size_t index)
{
    return pages->banks[index].buffer ? pages->banks[index] : pages->banks[0];
}

/* Kernels take a stride of 0 for rows that are absent. */
static inline uint32_t td_stride_if_any(td_rows rows)
{
    return rows.span.buffer ? rows.stride : 0;
}

/* Kernels address weights and biases in 32-bit words. */
static inline uint32_t td_words(uint64_t bytes)
{
    return (uint32_t)(bytes / sizeof(uint32_t));
}

/* matmul.c */
tandem_status td_lower_embed(td_lowering *l, const td_op *op);
tandem_status td_lower_matmul(td_lowering *l, const td_op *op);

/* A kernel that reads weights, compiled for their layout. */
td_form td_layout_form(td_kernel kernel, td_layout layout);

/* One part of the op on the portable kernel, which is `blocked` or takes a row at a time. */
tandem_status td_lower_portable_part(td_lowering *l, const td_op *op, uint32_t part,
                                     bool is_blocked);

/* Where a part's results start in the output rows, and how they are stored (a TD_STORE value). */
typedef struct td_part_place {
    uint32_t out_col, store;
} td_part_place;

td_part_place td_place_of_part(const td_matmul_op *matmul, uint32_t part);

/* A router, or DeltaNet's betas, has f32 weights in so few rows that a GEMM's tiles would make few
 * work-groups of them. GEMV takes such a matrix for a batch of up to so many inputs too. */
#define TD_SMALL_F32_ROWS 256U
#define TD_SMALL_F32_GEMV_INPUTS 128U

/* gemv.c */
bool td_gemv_fits(const td_lowering *l);
bool td_gemv_suits_f32(const td_lowering *l, const td_matrix *m);
tandem_status td_lower_gemv(td_lowering *l);

/* gemm.c */
td_kernel td_gemm_kernel(td_variant variant);
tandem_status td_lower_gemm(td_lowering *l, td_variant variant);

/* picks.c. Has the output rows of the MATMUL being lowered sorted into batches of at most
 * `batch_rows`, and sets `picks`. */
tandem_status td_lower_sorted_picks(td_lowering *l, uint32_t batch_rows);

/* blas.c */
bool td_blas_fits(const td_lowering *l, const td_op *op, bool is_f16);
tandem_status td_lower_blas(td_lowering *l, const td_op *op, bool is_f16);

/* halves.c. Has the input rows of the MATMUL being lowered left in `halves` as f16, `pitch`
 * elements apart. Each row is scaled into f16's range, and `row_scales` gets what undoes that. */
tandem_status td_lower_halves(td_lowering *l, td_span halves, td_span row_scales, uint32_t pitch);

/* Sets `inputs` for the op being lowered. True if the op before has left the same rows there. */
bool td_lower_claim_inputs(td_lowering *l, td_span rows, td_span row_scales);

/* rounded.c. Has the input rows left in the op's scratch as int8, and sets `inputs`. */
tandem_status td_lower_rounded(td_lowering *l);

/* attention.c */
tandem_status td_lower_rope_kv(td_lowering *l, const td_op *op);
tandem_status td_lower_attention(td_lowering *l, const td_op *op);

/* Whether an attention variant has a kernel for the op being lowered, and the variants to try for
 * it in order of preference, of which the last is the portable one. */
bool td_attention_fits(const td_lowering *l, td_variant variant);
const td_variant *td_attention_defaults(const td_lowering *l);

/* sample.c */
tandem_status td_lower_sample(td_lowering *l, const td_op *op);

/* recurrent.c */
tandem_status td_lower_conv(td_lowering *l, const td_op *op);
tandem_status td_lower_delta_rule(td_lowering *l, const td_op *op);

/* elementwise.c */
tandem_status td_lower_elementwise(td_lowering *l, const td_op *op);

/* staging.c. Makes the finished dispatches use device memory alone, between copies. */
tandem_status td_lower_staging(td_lowering *l);

#endif
