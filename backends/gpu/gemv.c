/* Lowering a MATMUL of few rows to GEMV (kernels/gpu/gemv.h). */
#include "gpu/part_runs.h"

/* A GEMV of fewer than FEW_GROUPS work-groups would leave a GPU idle. It is split along its columns
 * into at most MOST_SPLIT_GROUPS work-groups of at least LEAST_SPLIT_COLS columns each. */
#define FEW_GROUPS 32U
#define MOST_SPLIT_GROUPS 128U
#define LEAST_SPLIT_COLS 1024U

#define TILE_QUADS (TD_GPU_TILE_ROWS / 4)
#define NARROW_GEMV_INPUTS 4U

/* The rows that one work-group of a GEMV multiplies. */
static uint32_t gemv_inputs(const td_lowering *l, uint32_t outputs)
{
    if (outputs == 1 || l->op->matmul.expert_map.buffer) /* each row has an expert of its own */
        return 1;
    if (outputs <= NARROW_GEMV_INPUTS || TD_HAS_FEW_REGISTERS(l->gpu->base.info.limits.subgroup))
        return NARROW_GEMV_INPUTS;
    return TD_GPU_MAX_INPUTS;
}

/* Each split leaves its sums in the op's scratch, which bounds their number too. */
static uint32_t gemv_splits(const td_op *op, const struct td_pairs_args *args, uint64_t groups)
{
    if (groups >= FEW_GROUPS)
        return 1;
    uint64_t outputs = (uint64_t)op->max_rows * args->outputs_per_row;
    uint64_t room = op->scratch.size / (outputs * args->pairs * TD_PAIR_ROWS * sizeof(float));
    uint64_t most = TD_MIN(TD_MIN(room, MOST_SPLIT_GROUPS / groups), args->cols / LEAST_SPLIT_COLS);
    return (uint32_t)TD_MAX(most, 1);
}

static tandem_status emit_gemv(td_lowering *l, const td_part_run *run, td_variant variant)
{
    (void)variant;
    const td_op *op = l->op;
    td_dispatch gemv = td_pairs_dispatch(op, TD_KERNEL_GEMV, run);
    struct td_pairs_args *args = &gemv.args.pairs;
    uint32_t outputs = op->max_rows * args->outputs_per_row, inputs = gemv_inputs(l, outputs);
    gemv.form.constants.inputs = inputs;
    gemv.form.constants.subgroup = l->gpu->base.info.limits.subgroup;
    gemv.buffers.gemv.inputs = op->in.span;
    gemv.buffers.gemv.partial_sums = op->scratch;
    gemv.grid[0] = args->pairs;
    gemv.grid[1] = TD_DIV_UP(outputs, inputs);
    args->splits = gemv_splits(op, args, (uint64_t)gemv.grid[0] * gemv.grid[1]);
    gemv.grid[2] = args->splits;
    TD_TRY(td_lower_emit(l, gemv));
    if (args->splits == 1)
        return TANDEM_OK;

    td_dispatch sum = {
        .form = {.kernel = TD_KERNEL_GEMV_SUM},
        .args = gemv.args,
        .buffers.gemv_sum =
            {
                .table = op->table,
                .bias = run->bias,
                .expert_map = op->matmul.expert_map,
                .outputs = op->out.span,
                .partial_sums = op->scratch,
            },
        .grid = {TD_DIV_UP(TILE_QUADS * args->pairs, TD_GROUP_SIZE), outputs, 1},
    };
    return td_lower_emit(l, sum);
}

tandem_status td_lower_gemv(td_lowering *l)
{
    return td_lower_part_runs(l, TD_VARIANT_GEMV, emit_gemv);
}
