/* Lowering a MATMUL of many rows to GEMM or GEMM_MATRIX. */
#include "gpu/part_runs.h"

/* A work-group of either GEMM multiplies `inputs` rows by `pairs` pairs. With experts it belongs to
 * one expert, and gathers all the rows that picked it. */
static tandem_status emit_tiled(td_lowering *l, td_dispatch gemm, uint32_t inputs, uint32_t pairs)
{
    gemm.form.constants.inputs = inputs;
    gemm.form.constants.tiles = pairs;
    gemm.grid[0] = TD_DIV_UP(gemm.args.pairs.pairs, pairs);
    gemm.grid[1] = gemm.args.pairs.has_map ? 1 : TD_DIV_UP(l->op->max_rows, inputs);
    gemm.grid[2] = l->op->matmul.parts[0].matrix->experts;
    return td_lower_emit(l, gemm);
}

static tandem_status emit_gemm(td_lowering *l, const td_part_run *run, td_variant variant)
{
    uint32_t subgroup = l->gpu->base.info.limits.subgroup, inputs = TD_GEMM_MAX_INPUTS;
    if (variant == TD_VARIANT_GEMM_32 || TD_HAS_FEW_REGISTERS(subgroup))
        inputs /= 2;
    td_dispatch gemm = td_pairs_dispatch(l->op, TD_KERNEL_GEMM, run);
    gemm.form.constants.subgroup = subgroup;
    gemm.buffers.gemm.inputs = l->op->in.span;
    return emit_tiled(l, gemm, inputs, 2);
}

/* GEMM_MATRIX reads its input from the op's scratch: first the rows as f16, then their scales. */
typedef struct f16_input {
    td_span halves, row_scales;
} f16_input;

static f16_input f16_input_of(const td_op *op)
{
    uint64_t rows = (uint64_t)op->max_rows * td_matmul_inputs(&op->matmul);
    td_span halves = op->scratch;
    halves.size = rows * op->matmul.parts[0].matrix->cols * sizeof(uint16_t);
    return (f16_input){halves, td_span_after(halves, rows * sizeof(float))};
}

static tandem_status emit_gemm_matrix(td_lowering *l, const td_part_run *run, td_variant variant)
{
    f16_input input = f16_input_of(l->op);
    td_dispatch gemm = td_pairs_dispatch(l->op, TD_KERNEL_GEMM_MATRIX, run);
    td_set_matrix_shape(l, &gemm.form.constants);
    gemm.buffers.gemm_matrix.halves = input.halves;
    gemm.buffers.gemm_matrix.row_scales = input.row_scales;
    if (variant == TD_VARIANT_MATRIX_16)
        return emit_tiled(l, gemm, 16, 1);
    if (variant == TD_VARIANT_MATRIX_32)
        return emit_tiled(l, gemm, 32, 2);
    return emit_tiled(l, gemm, 64, 4);
}

tandem_status td_lower_gemm(td_lowering *l, td_variant variant)
{
    if (!(TD_VARIANT_BIT(variant) & TD_MATRIX_VARIANTS))
        return td_lower_part_runs(l, variant, emit_gemm);
    f16_input input = f16_input_of(l->op);
    uint32_t cols = l->op->matmul.parts[0].matrix->cols;
    TD_TRY(td_lower_halves(l, input.halves, input.row_scales, cols));
    return td_lower_part_runs(l, variant, emit_gemm_matrix);
}
