/* Which variant runs an op: the tuned choice if there is one, else the first default that can. */
#include "gpu/lower.h"

bool td_lower_may_use(const td_lowering *l, td_variant variant)
{
    return variant == TD_VARIANT_PORTABLE ||
           (variant < TD_VARIANTS && (l->gpu->base.info.variants & TD_VARIANT_BIT(variant)));
}

static bool fits(const td_lowering *l, td_kernel kernel)
{
    return td_kernel_traits_of(kernel)->shared_bytes <= l->gpu->base.info.limits.shared_bytes;
}

static bool has_common_weights(const td_matmul_op *matmul)
{
    bool is_common = matmul->parts[0].matrix->cols % 32 == 0;
    for (uint32_t i = 0; i < matmul->part_count; i++)
        is_common &= matmul->parts[i].matrix->layout.kind != TD_LAYOUT_F32;
    return is_common;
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
    case TD_VARIANT_BLAS_F16:
        return (variant == TD_VARIANT_BLAS || limits->has_f16) &&
               td_blas_fits(l, op, variant == TD_VARIANT_BLAS_F16);
    case TD_VARIANT_GEMV:
        return has_common_weights(&op->matmul) && limits->has_int8 && fits(l, TD_KERNEL_GEMV);
    case TD_VARIANT_GEMM_32:
    case TD_VARIANT_GEMM_64:
        return has_common_weights(&op->matmul) && fits(l, TD_KERNEL_GEMM);
    case TD_VARIANT_MATRIX_16:
    case TD_VARIANT_MATRIX_32:
    case TD_VARIANT_MATRIX_64:
        return has_common_weights(&op->matmul) && limits->has_f16 && fits(l, TD_KERNEL_GEMM_MATRIX);
    case TD_VARIANT_ATTENTION_GROUPED:
        return op->attention.heads.dim % 32 == 0 && op->attention.heads.dim <= TD_GROUPED_MAX_DIM &&
               fits(l, TD_KERNEL_ATTENTION_GROUPED);
    case TD_VARIANT_ATTENTION_MATRIX:
        return (op->attention.heads.dim == 64 || op->attention.heads.dim == 128) &&
               limits->has_f16 && fits(l, td_matrix_attention_kernel(l));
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

/* These are reasoned, not measured. Narrow tiles come first up to 128 rows, since a 4,096-row
 * matrix makes only 32 work-groups of the widest for each 64 of those. */
static const td_variant *defaults_for(const td_lowering *l, uint32_t rows)
{
    static const td_variant simple[] = {TD_VARIANT_BLOCKED, TD_VARIANT_PORTABLE},
                            attention[] = {TD_VARIANT_ATTENTION_MATRIX,
                                           TD_VARIANT_ATTENTION_GROUPED, TD_VARIANT_PORTABLE},
                            few[] = {TD_VARIANT_GEMV, TD_VARIANT_BLOCKED, TD_VARIANT_PORTABLE},
                            some[] = {TD_VARIANT_MATRIX_16, TD_VARIANT_GEMV, TD_VARIANT_GEMM_32,
                                      TD_VARIANT_BLOCKED, TD_VARIANT_PORTABLE},
                            more[] = {TD_VARIANT_MATRIX_32, TD_VARIANT_GEMM_32, TD_VARIANT_BLOCKED,
                                      TD_VARIANT_PORTABLE},
                            many[] = {TD_VARIANT_MATRIX_64, TD_VARIANT_GEMM_64, TD_VARIANT_BLOCKED,
                                      TD_VARIANT_PORTABLE};

    /* Emulating shared memory and matrix units only slows a CPU down. */
    if (l->gpu->base.info.kind == TD_DEVICE_SOFTWARE)
        return simple;

    /* Cooperative matrices pass every page through shared memory, which only a prompt repays. */
    if (l->op->kind == TD_OP_ATTENTION)
        return attention + (td_matrix_attention_kernel(l) == TD_KERNEL_ATTENTION_COOPERATIVE &&
                            rows <= TD_MOSTLY_DECODE_ROWS);

    /* GEMV reads an expert again for each of its rows. */
    if (rows <= (l->op->matmul.expert_map.buffer ? 1 : TD_GPU_MAX_INPUTS))
        return few;
    return rows <= 16 ? some : rows <= 128 ? more : many;
}

static td_variant choose(const td_lowering *l)
{
    const td_tuning *tuning = &l->gpu->base.info.tuning;
    uint32_t rows = rows_per_matrix(l->op), class = td_row_class(rows);
    uint32_t tuned = l->op->kind == TD_OP_MATMUL ? tuning->matmul[class] : tuning->attention[class];
    if (tuned && can_run(l, tuned - 1))
        return tuned - 1;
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
