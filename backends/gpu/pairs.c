/* Lowering MATMUL to the tuned kernels: GEMV, GEMM and GEMM_MATRIX (kernels/gpu/pairs.h).
 *
 * Their unit of work is a *pair* of tiles. That is two neighbouring tiles of one part or, where the
 * op has a gate, the same tile of both parts, so that a work-group has both factors of the gate.
 *
 * A dispatch has a fixed cost, which matters in decode, so one dispatch takes as many parts as it
 * can. They must have one layout, and lie close enough in one buffer for a single binding to cover
 * them. Their pairs are then numbered through, and the arguments say where each part begins:
 *
 *     pairs     0 1 2 3 4 5 6 7 | 8 9 | 10 11        first_pair = {0, 8, 10}
 *     parts            Q        |  K  |   V
 *
 * A matrix in several slices gets a dispatch for each slice. */
#include <string.h>

#include "gpu/lower.h"

/* A GEMV of fewer than FEW_GROUPS work-groups would leave a GPU idle. It is split along its columns
 * into at most MOST_SPLIT_GROUPS work-groups of at least LEAST_SPLIT_COLS columns each. */
#define FEW_GROUPS 32U
#define MOST_SPLIT_GROUPS 128U
#define LEAST_SPLIT_COLS 1024U

#define PAIR_ROWS (2 * TD_GPU_TILE_ROWS)
#define TILE_QUADS (TD_GPU_TILE_ROWS / 4)
#define NARROW_GEMV_INPUTS 4U

/* The parts that one dispatch takes, and the spans that cover their weights and their biases. */
typedef struct part_run {
    uint32_t first, count, slice;
    td_span weights, bias;
} part_run;

/* Widens `all` to hold `span`. False if they are in different buffers or too far apart to bind. */
static bool cover(const td_lowering *l, td_span *all, td_span span)
{
    if (!span.buffer)
        return true;
    if (!all->buffer) {
        *all = span;
        return true;
    }
    uint64_t end = TD_MAX(all->offset + all->size, span.offset + span.size);
    all->offset = TD_MIN(all->offset, span.offset);
    all->size = end - all->offset;
    return span.buffer == all->buffer && all->size <= l->gpu->base.info.max_binding_bytes;
}

/* As many parts from `first` on as one dispatch can take. */
static part_run gather_parts(const td_lowering *l, uint32_t first, uint32_t slice)
{
    const td_matmul_op *matmul = &l->op->matmul;
    const td_matrix *leader = matmul->parts[first].matrix;
    part_run run = {
        .first = first,
        .count = 1,
        .slice = slice,
        .weights = leader->slices[slice],
        .bias = matmul->parts[first].bias,
    };
    if (td_matrix_slices(leader) > 1)
        return run;

    for (uint32_t part = first + 1; part < matmul->part_count; part++) {
        const td_matrix *m = matmul->parts[part].matrix;
        if (td_matrix_slices(m) > 1 || memcmp(&m->layout, &leader->layout, sizeof(m->layout)) != 0)
            break;
        part_run wider = run;
        wider.count++;
        if (!cover(l, &wider.weights, m->slices[0]) ||
            !cover(l, &wider.bias, matmul->parts[part].bias))
            break;
        run = wider;
    }
    return run;
}

static struct td_pairs_args args_for(const td_op *op, const part_run *run)
{
    const td_matmul_op *matmul = &op->matmul;
    const td_matrix *leader = matmul->parts[run->first].matrix;
    struct td_pairs_args args = {
        .list = op->list,
        .in_stride = op->in.stride,
        .out_stride = op->out.stride,
        .cols = leader->cols,
        .tile_words = td_words(td_matrix_tile_bytes(leader)),
        .slice_first = run->slice * leader->tiles_per_slice,
        .slice_tiles = td_matrix_slice_tiles(leader, run->slice),
        .has_map = matmul->expert_map.buffer != NULL,
        .outputs_per_row = td_matmul_outputs(matmul),
        .outputs_per_input = td_matmul_outputs(matmul) / td_matmul_inputs(matmul),
        .store = td_place_of_part(matmul, run->first + run->count - 1).store,
        .is_gated = matmul->gate && run->count == 2,
        .splits = 1,
        .first_pair = {0, TD_NONE, TD_NONE},
    };
    if (run->count > 1)
        args.slice_tiles = INT32_MAX; /* each part is whole, and only its `rows` bound it */

    for (uint32_t i = 0; i < run->count; i++) {
        const td_matrix *m = matmul->parts[run->first + i].matrix;
        td_span bias = matmul->parts[run->first + i].bias;

        /* With experts, a slice's tiles depend on the row's expert, so the grid spans them all. */
        uint32_t tiles = args.has_map ? td_matrix_tiles(m) : td_matrix_slice_tiles(m, run->slice);
        args.first_pair[i] = args.pairs;
        if (args.is_gated)
            args.pairs = tiles;
        else
            args.pairs += TD_DIV_UP(tiles, 2);
        args.rows[i] = m->rows;
        args.out_col[i] = td_place_of_part(matmul, run->first + i).out_col;
        args.weights_at[i] = td_words(m->slices[run->slice].offset - run->weights.offset);
        args.bias_at[i] = bias.buffer ? td_words(bias.offset - run->bias.offset) : TD_NONE;
    }
    return args;
}

/* What the three kernels' dispatches have in common. */
static td_dispatch pairs_dispatch(const td_op *op, td_kernel kernel, const part_run *run)
{
    return (td_dispatch){
        .form = td_layout_form(kernel, op->matmul.parts[run->first].matrix->layout),
        .args.pairs = args_for(op, run),
        .buffers.pairs =
            {
                .table = op->table,
                .bias = run->bias,
                .expert_map = op->matmul.expert_map,
                .outputs = op->out.span,
                .weights = run->weights,
                .weight_quads = run->weights,
            },
    };
}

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
    uint64_t room = op->scratch.size / (outputs * args->pairs * PAIR_ROWS * sizeof(float));
    uint64_t most = TD_MIN(TD_MIN(room, MOST_SPLIT_GROUPS / groups), args->cols / LEAST_SPLIT_COLS);
    return (uint32_t)TD_MAX(most, 1);
}

static tandem_status emit_gemv(td_lowering *l, const part_run *run)
{
    const td_op *op = l->op;
    td_dispatch gemv = pairs_dispatch(op, TD_KERNEL_GEMV, run);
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

static tandem_status emit_gemm(td_lowering *l, const part_run *run, td_variant variant)
{
    uint32_t subgroup = l->gpu->base.info.limits.subgroup, inputs = TD_GEMM_MAX_INPUTS;
    if (variant == TD_VARIANT_GEMM_32 || TD_HAS_FEW_REGISTERS(subgroup))
        inputs /= 2;
    td_dispatch gemm = pairs_dispatch(l->op, TD_KERNEL_GEMM, run);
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

static tandem_status emit_gemm_matrix(td_lowering *l, const part_run *run, td_variant variant)
{
    f16_input input = f16_input_of(l->op);
    td_dispatch gemm = pairs_dispatch(l->op, TD_KERNEL_GEMM_MATRIX, run);
    td_set_matrix_shape(l, &gemm.form.constants);
    gemm.buffers.gemm_matrix.halves = input.halves;
    gemm.buffers.gemm_matrix.row_scales = input.row_scales;
    if (variant == TD_VARIANT_MATRIX_16)
        return emit_tiled(l, gemm, 16, 1);
    if (variant == TD_VARIANT_MATRIX_32)
        return emit_tiled(l, gemm, 32, 2);
    return emit_tiled(l, gemm, 64, 4);
}

static tandem_status emit_run(td_lowering *l, const part_run *run, td_variant variant)
{
    if (variant == TD_VARIANT_GEMV)
        return emit_gemv(l, run);
    if (TD_VARIANT_BIT(variant) & TD_MATRIX_VARIANTS)
        return emit_gemm_matrix(l, run, variant);
    return emit_gemm(l, run, variant);
}

tandem_status td_lower_pairs(td_lowering *l, const td_op *op, td_variant variant)
{
    if (TD_VARIANT_BIT(variant) & TD_MATRIX_VARIANTS) {
        f16_input input = f16_input_of(op);
        TD_TRY(
            td_lower_halves(l, input.halves, input.row_scales, op->matmul.parts[0].matrix->cols));
    }
    part_run run = {.count = 1};
    for (uint32_t first = 0; first < op->matmul.part_count; first += run.count) {
        const td_matrix *m = op->matmul.parts[first].matrix;
        if (m->layout.kind == TD_LAYOUT_F32) {
            run.count = 1;
            TD_TRY(td_lower_portable_part(l, op, first, true));
            continue;
        }
        for (uint32_t slice = 0; slice < td_matrix_slices(m); slice++) {
            run = gather_parts(l, first, slice);
            TD_TRY(emit_run(l, &run, variant));
        }
    }
    return TANDEM_OK;
}
