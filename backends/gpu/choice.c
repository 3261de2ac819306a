/* Which variant runs a MATMUL or an ATTENTION.
 *
 * The tuner (runtime/tuning/) may have timed the variants on this device, for each class of row
 * counts. Its choice is taken if that variant can run the op. Otherwise the op gets the first that
 * can from a list of defaults, and every list ends in the portable kernel, which runs anything. */
#include "gpu/lower.h"

bool td_lower_may_use(const td_lowering *l, td_variant variant)
{
    return variant == TD_VARIANT_PORTABLE ||
           (variant < TD_VARIANTS && (l->gpu->base.info.variants & TD_VARIANT_BIT(variant)));
}

static bool fits_shared_memory(const td_lowering *l, td_kernel kernel)
{
    return td_kernel_traits_of(kernel)->shared_bytes <= l->gpu->base.info.limits.shared_bytes;
}

/* A bit for each TD_LAYOUT kind that a part has. */
static uint32_t kinds_of(const td_matmul_op *matmul)
{
    uint32_t kinds = 0;
    for (uint32_t i = 0; i < matmul->part_count; i++)
        kinds |= 1U << matmul->parts[i].matrix->layout.kind;
    return kinds;
}

/* A variant that rounds its factors leaves any part in f32 to the portable kernel. */
static uint32_t rounded_kinds_of(const td_matmul_op *matmul)
{
    return kinds_of(matmul) & ~(1U << TD_LAYOUT_F32);
}

/* The GEMM kernels read columns in runs of 32. */
static bool gemm_fits(const td_lowering *l, td_variant variant)
{
    const td_matrix *first = l->op->matmul.parts[0].matrix;
    return first->cols % 32 == 0 && first->experts <= TD_GPU_MAX_EXPERTS &&
           fits_shared_memory(l, td_gemm_kernel(variant));
}

static bool can_run(const td_lowering *l, td_variant variant)
{
    const td_op *op = l->op;
    const td_kernel_limits *limits = &l->gpu->base.info.limits;
    if (variant == TD_VARIANT_PORTABLE)
        return true;
    if (!td_lower_may_use(l, variant) || td_variant_traits_of(variant)->op != op->kind)
        return false;
    switch (variant) {
    case TD_VARIANT_BLAS:
        return td_blas_fits(l, op, false);
    case TD_VARIANT_BLAS_F16:
        return limits->has_f16 && td_blas_fits(l, op, true);
    case TD_VARIANT_GEMV:
        return td_gemv_fits(l);
    case TD_VARIANT_GEMM_32:
    case TD_VARIANT_GEMM_64:
        return gemm_fits(l, variant);
    case TD_VARIANT_GEMM_INT8:
    case TD_VARIANT_MATRIX_INT8:
        return limits->has_int8 && rounded_kinds_of(&op->matmul) == 1U << TD_LAYOUT_QUANT &&
               gemm_fits(l, variant);
    case TD_VARIANT_MATRIX_16:
    case TD_VARIANT_MATRIX_32:
    case TD_VARIANT_MATRIX_64:
        return limits->has_f16 && rounded_kinds_of(&op->matmul) != 0 && gemm_fits(l, variant);
    case TD_VARIANT_ATTENTION_GROUPED:
    case TD_VARIANT_ATTENTION_MATRIX:
    case TD_VARIANT_ATTENTION_TILED:
        return td_attention_fits(l, variant);
    default:
        return true;
    }
}

/* The rows that meet one matrix: with experts, on average. */
static uint32_t rows_per_matrix(const td_op *op)
{
    if (op->kind != TD_OP_MATMUL)
        return op->max_rows;
    return TD_DIV_UP(op->max_rows * td_matmul_outputs(&op->matmul),
                     op->matmul.parts[0].matrix->experts);
}

/* The defaults below are reasoned, not measured. Each list is in order of preference. */

static bool is_like_a_router(const td_matmul_op *matmul)
{
    return rounded_kinds_of(matmul) == 0 && matmul->parts[0].matrix->rows <= TD_SMALL_F32_ROWS;
}

static const td_variant *matmul_defaults(const td_lowering *l, uint32_t rows)
{
    static const td_variant few[] = {TD_VARIANT_GEMV, TD_VARIANT_BLOCKED, TD_VARIANT_PORTABLE};
    static const td_variant blocked[] = {TD_VARIANT_BLOCKED, TD_VARIANT_PORTABLE};
    static const td_variant up_to_16[] = {
        TD_VARIANT_MATRIX_INT8, TD_VARIANT_MATRIX_16, TD_VARIANT_GEMM_INT8, TD_VARIANT_GEMV,
        TD_VARIANT_GEMM_32,     TD_VARIANT_BLOCKED,   TD_VARIANT_PORTABLE};
    static const td_variant up_to_128[] = {TD_VARIANT_MATRIX_INT8, TD_VARIANT_MATRIX_32,
                                           TD_VARIANT_GEMM_INT8,   TD_VARIANT_GEMM_32,
                                           TD_VARIANT_BLOCKED,     TD_VARIANT_PORTABLE};
    static const td_variant many[] = {TD_VARIANT_MATRIX_INT8, TD_VARIANT_MATRIX_64,
                                      TD_VARIANT_GEMM_INT8,   TD_VARIANT_GEMM_64,
                                      TD_VARIANT_BLOCKED,     TD_VARIANT_PORTABLE};

    /* GEMV reads a matrix once for up to 8 rows, but an expert again for each row. */
    uint32_t gemv_rows = l->op->matmul.expert_map.buffer ? 1 : TD_GPU_MAX_INPUTS;
    if (rows <= gemv_rows)
        return few;
    if (is_like_a_router(&l->op->matmul))
        return rows <= TD_SMALL_F32_GEMV_INPUTS ? few : blocked;
    if (rows <= 16)
        return up_to_16;

    /* The widest tiles would make too few work-groups here: 32 for each 64 rows, with a matrix of
     * 4,096 rows. The int8 variants choose their own tiles (gemm.c). */
    if (rows <= 128)
        return up_to_128;
    return many;
}

static const td_variant *defaults_for(const td_lowering *l, uint32_t rows)
{
    /* Emulating shared memory and matrix units only slows a CPU down. */
    static const td_variant simple[] = {TD_VARIANT_BLOCKED, TD_VARIANT_PORTABLE};
    if (l->gpu->base.info.kind == TD_DEVICE_SOFTWARE)
        return simple;
    if (l->op->kind == TD_OP_ATTENTION)
        return td_attention_defaults(l);
    return matmul_defaults(l, rows);
}

static td_variant choose(const td_lowering *l)
{
    const td_tuning *tuning = &l->gpu->base.info.tuning;
    const uint8_t *by_class = l->op->kind == TD_OP_MATMUL ? tuning->matmul : tuning->attention;
    uint32_t rows = rows_per_matrix(l->op);
    uint32_t tuned_plus_one = by_class[td_row_class(rows)];
    if (tuned_plus_one && can_run(l, tuned_plus_one - 1))
        return tuned_plus_one - 1;

    const td_variant *variant = defaults_for(l, rows);
    while (*variant != TD_VARIANT_PORTABLE && !can_run(l, *variant))
        variant++;
    return *variant;
}

td_variant td_lower_choose(const td_lowering *l)
{
    td_variant variant = choose(l);
    l->gpu->base.variants_used |= TD_VARIANT_BIT(variant);
    return variant;
}
