/* Lowering a MATMUL of many rows to one of the four GEMM kernels.
 *
 *                            inputs as they are or in f16    inputs in int8
 *     without matrix units   GEMM                            GEMM_INT8
 *     with them              GEMM_MATRIX                     GEMM_MATRIX_INT8
 *
 * All share out the work as kernels/gpu/gather.h says. This file chooses the size of a work-group's
 * share, and splits the columns where the grid would otherwise leave compute units idle. */
#include "gpu/part_runs.h"

/* A shorter split would spend more on its partial sums than on its weights. */
#define LEAST_SPLIT_COLS 256U

/* Up to this many rows a MATMUL waits for memory, so every compute unit should be reading. Beyond
 * it partial sums cost more, and are worth it only if a quarter of the units would be idle. */
#define MEMORY_BOUND_ROWS 64U

/* A work-group multiplies a batch of `inputs` rows by `pairs` pairs. */
typedef struct share {
    uint32_t inputs, pairs;
} share;

/* Those that a variant's kernel is compiled for, from the smallest. */
typedef struct shares {
    uint32_t count;
    share of[3];
} shares;

/* As in kernels/cuda/entries.h. The others take too many registers to decode beside 128 sums. */
static bool is_common_layout(const struct td_constants *layout)
{
    return layout->low_bits >= 4 && !(layout->has_lookup && layout->has_halves);
}

static shares shares_of(const td_lowering *l, td_variant variant, const struct td_constants *layout)
{
    bool has_few_registers = TD_HAS_FEW_REGISTERS(l->gpu->base.info.limits.subgroup);
    switch (variant) {
    case TD_VARIANT_GEMM_32:
        return (shares){1, {{32, 2}}};
    case TD_VARIANT_GEMM_64:
        return (shares){1, {{has_few_registers ? 32 : 64, 2}}};
    case TD_VARIANT_GEMM_INT8:
        return (shares){has_few_registers ? 2 : 3, {{16, 2}, {32, 2}, {64, 2}}};
    case TD_VARIANT_MATRIX_16:
        return (shares){1, {{16, 1}}};
    case TD_VARIANT_MATRIX_32:
        return (shares){1, {{32, 2}}};
    case TD_VARIANT_MATRIX_64:
        return (shares){1, {{64, 4}}};
    default:
        return (shares){is_common_layout(layout) ? 3 : 2, {{16, 1}, {64, 4}, {128, 4}}};
    }
}

td_kernel td_gemm_kernel(td_variant variant)
{
    if (variant == TD_VARIANT_GEMM_INT8)
        return TD_KERNEL_GEMM_INT8;
    if (variant == TD_VARIANT_MATRIX_INT8)
        return TD_KERNEL_GEMM_MATRIX_INT8;
    return TD_VARIANT_BIT(variant) & TD_MATRIX_VARIANTS ? TD_KERNEL_GEMM_MATRIX : TD_KERNEL_GEMM;
}

static uint32_t output_rows(const td_op *op)
{
    return op->max_rows * td_matmul_outputs(&op->matmul);
}

/* The smallest share that takes all the rows of a matrix, so that it is read once. An expert may
 * well have twice the mean. */
static uint32_t natural_share(const td_op *op, const shares *all)
{
    uint32_t rows = output_rows(op), index = 0;
    if (op->matmul.expert_map.buffer)
        rows = TD_DIV_UP(2 * rows, op->matmul.parts[0].matrix->experts);
    while (index + 1 < all->count && all->of[index].inputs < rows)
        index++;
    return index;
}

static uint32_t groups_of(const td_op *op, share each, uint32_t pairs)
{
    return TD_DIV_UP(op->max_rows, each.inputs) * TD_DIV_UP(pairs, each.pairs);
}

/* Partial sums follow the inputs in the op's scratch. */
static td_span room_for_sums(const td_lowering *l, td_variant variant)
{
    td_span scratch = l->op->scratch, room = scratch;
    if (td_gemm_kernel(variant) != TD_KERNEL_GEMM)
        room =
            td_span_after(l->inputs.row_scales.buffer ? l->inputs.row_scales : l->inputs.rows, 0);
    room.size = TD_SUB_OR_ZERO(scratch.offset + scratch.size, room.offset);
    return room;
}

static uint32_t most_splits(const td_op *op, const struct td_pairs_args *args, td_span room)
{
    uint64_t split_bytes = (uint64_t)op->max_rows * args->pairs * TD_PAIR_ROWS * sizeof(float);
    return (uint32_t)TD_MAX(TD_MIN(room.size / split_bytes, args->cols / LEAST_SPLIT_COLS), 1);
}

/* Chooses the share for a matrix without experts, and sets the splits. A smaller share has more
 * work-groups read the same inputs, which costs more than splitting where there are few rows. */
static share fill_device(const td_lowering *l, const shares *all, td_span room,
                         struct td_pairs_args *args)
{
    const td_op *op = l->op;
    uint32_t units = l->gpu->base.info.limits.compute_units, most = most_splits(op, args, room);
    uint32_t index = natural_share(op, all);
    if (all->of[index].inputs > MEMORY_BOUND_ROWS &&
        groups_of(op, all->of[index], args->pairs) < units)
        index--;

    uint32_t wanted = op->max_rows <= MEMORY_BOUND_ROWS ? units : units - units / 4;
    while (index > 0 && groups_of(op, all->of[index], args->pairs) * most < wanted)
        index--;
    args->splits = TD_MIN(TD_DIV_UP(wanted, groups_of(op, all->of[index], args->pairs)), most);
    return all->of[index];
}

static td_dispatch start_dispatch(const td_lowering *l, const td_part_run *run, td_variant variant)
{
    td_kernel kernel = td_gemm_kernel(variant);
    td_dispatch gemm = td_pairs_dispatch(l->op, kernel, run);
    if (kernel == TD_KERNEL_GEMM_MATRIX) {
        td_set_matrix_shape(l, &gemm.form.constants);
        gemm.buffers.gemm_matrix.halves = l->inputs.rows;
        gemm.buffers.gemm_matrix.row_scales = l->inputs.row_scales;
        return gemm;
    }
    gemm.form.constants.subgroup = l->gpu->base.info.limits.subgroup;
    if (kernel == TD_KERNEL_GEMM) {
        gemm.buffers.gemm.inputs = l->op->in.span;
    } else {
        gemm.args.gemm_int8.rounds_outputs = false;
        gemm.buffers.gemm_int8.rounded = l->inputs.rows;
    }
    return gemm;
}

static tandem_status emit_sum(td_lowering *l, const td_dispatch *gemm)
{
    const td_op *op = l->op;
    uint32_t quads = gemm->args.pairs.pairs * TD_GPU_TILE_ROWS / 4;
    td_dispatch sum = {
        .form = {.kernel = TD_KERNEL_GEMM_SUM},
        .args = gemm->args,
        .buffers.gemm_sum =
            {
                .table = op->table,
                .bias = gemm->buffers.pairs.bias,
                .outputs = op->out.span,
                .partial_sums = gemm->buffers.pairs.outputs,
            },
        .grid = {TD_DIV_UP(quads, TD_GROUP_SIZE), op->max_rows, 1},
    };
    return td_lower_emit(l, sum);
}

static tandem_status emit_gemm(td_lowering *l, const td_part_run *run, td_variant variant)
{
    const td_op *op = l->op;
    td_dispatch gemm = start_dispatch(l, run, variant);
    struct td_pairs_args *args = &gemm.args.pairs;
    shares all = shares_of(l, variant, &gemm.form.constants);
    td_span sums = room_for_sums(l, variant);
    share each;
    if (args->has_map) {
        each = all.of[natural_share(op, &all)];
        TD_TRY(td_lower_sorted_picks(l, each.inputs));
        gemm.buffers.pairs.expert_map = l->picks.sorted;
        gemm.grid[0] = l->picks.batches;
    } else {
        each = fill_device(l, &all, sums, args);
        gemm.grid[0] = TD_DIV_UP(op->max_rows, each.inputs);
    }
    gemm.form.constants.inputs = each.inputs;
    gemm.form.constants.tiles = each.pairs;
    gemm.grid[1] = TD_DIV_UP(args->pairs, each.pairs);
    gemm.grid[2] = args->splits;
    if (args->splits == 1)
        return td_lower_emit(l, gemm);

    gemm.buffers.pairs.outputs = sums;
    TD_TRY(td_lower_emit(l, gemm));
    return emit_sum(l, &gemm);
}

/* The kernels that do not read the op's input as it is find it in the op's scratch. */
static tandem_status lower_inputs(td_lowering *l, td_kernel kernel)
{
    if (kernel == TD_KERNEL_GEMM)
        return TANDEM_OK;
    if (kernel != TD_KERNEL_GEMM_MATRIX)
        return td_lower_rounded(l);
    const td_op *op = l->op;
    uint64_t rows = (uint64_t)op->max_rows * td_matmul_inputs(&op->matmul);
    uint32_t cols = op->matmul.parts[0].matrix->cols;
    td_span halves = op->scratch;
    halves.size = rows * cols * sizeof(uint16_t);
    return td_lower_halves(l, halves, td_span_after(halves, rows * sizeof(float)), cols);
}

tandem_status td_lower_gemm(td_lowering *l, td_variant variant)
{
    TD_TRY(lower_inputs(l, td_gemm_kernel(variant)));
    return td_lower_part_runs(l, variant, emit_gemm);
}
