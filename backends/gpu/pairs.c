/* Lowering MATMUL to the tuned kernels (kernels/gpu/pairs.h). */
#include <string.h>

#include "gpu/lower.h"

/* A GEMV of fewer work-groups than this is split along its columns, into at most as many, of at
 * least so many columns each. */
#define FEW_GROUPS 32U
#define MOST_SPLIT_GROUPS 128U
#define LEAST_SPLIT_COLS 1024U

enum {
    BIAS = 1,
    EXPERT_MAP,
    OUTPUTS,
    WEIGHTS,
    WEIGHT_QUADS,
    INPUTS,
    EXTRA
};

static bool is_same(td_span a, td_span b)
{
    return a.buffer == b.buffer && a.offset == b.offset;
}

static bool overlaps(td_span a, td_span b)
{
    return a.buffer == b.buffer && a.offset < b.offset + b.size && b.offset < a.offset + a.size;
}

/* Has the last dispatch, which made the op's input, leave the halves too. False if it cannot. */
static bool fuse_halves(td_lowering *l, td_span halves, td_span row_scales, uint32_t cols)
{
    const td_op *op = l->op, *maker = op - 1;
    td_dispatch *last = (td_dispatch *)(l->dispatches.data + l->dispatches.size) - 1;
    if (!is_same(maker->out.span, op->in.span) || maker->out.stride != op->in.stride ||
        maker->max_rows != op->max_rows)
        return false;
    if (maker->kind == TD_OP_NORM && is_same(maker->table, op->table) && maker->list == op->list &&
        maker->norm.width == cols && !overlaps(op->scratch, maker->in.span) &&
        !overlaps(op->scratch, maker->norm.delta.span)) {
        last->args.norm.has_halves = true;
        last->bindings[5] = halves;
        last->bindings[6] = row_scales;
        return true;
    }
    if (maker->kind == TD_OP_ATTENTION &&
        maker->attention.heads.count * maker->attention.heads.dim == cols &&
        !overlaps(halves, last->bindings[1]) && !overlaps(row_scales, last->bindings[1])) {
        last->args.attention.has_halves = true;
        last->bindings[3] = halves;
        last->bindings[4] = row_scales;
        return true;
    }
    return false;
}

tandem_status td_lower_halves(td_lowering *l, td_span halves, td_span row_scales, uint32_t pitch)
{
    const td_op *op = l->op;
    uint32_t cols = op->matmul.parts[0].matrix->cols, inputs = td_matmul_inputs(&op->matmul);
    if (l->dispatches.size && cols == pitch && inputs == 1 &&
        fuse_halves(l, halves, row_scales, cols))
        return TANDEM_OK;
    td_dispatch halve = {
        .form = {.kernel = TD_KERNEL_HALVE},
        .args.blas = {op->list, op->in.stride, .rows = inputs, .cols = cols, .pitch = pitch},
        .bindings = {op->table, op->in.span, halves, row_scales},
        .grid = {1, op->max_rows * inputs, 1},
    };
    return td_lower_emit(l, halve);
}

/* Widens `all` to hold `span`, unless they are in different buffers or too far apart to bind. */
static bool cover(const td_lowering *l, td_span *all, td_span span)
{
    if (!span.buffer || !all->buffer) {
        *all = span.buffer ? span : *all;
        return true;
    }
    uint64_t end = TD_MAX(all->offset + all->size, span.offset + span.size);
    all->offset = TD_MIN(all->offset, span.offset);
    all->size = end - all->offset;
    return span.buffer == all->buffer && all->size <= l->gpu->base.info.max_binding_bytes;
}

/* Binds as many parts from `first` on as one dispatch can take, and returns that number. */
static uint32_t bind_parts(const td_lowering *l, uint32_t first, uint32_t slice, td_span *bindings)
{
    const td_matmul_op *matmul = &l->op->matmul;
    const td_matrix *leader = matmul->parts[first].matrix;
    bindings[WEIGHTS] = leader->slices[slice];
    bindings[BIAS] = matmul->parts[first].bias;
    uint32_t part = first + 1;
    for (; part < matmul->part_count && td_matrix_slices(leader) == 1; part++) {
        const td_matrix *m = matmul->parts[part].matrix;
        td_span weights = bindings[WEIGHTS], bias = bindings[BIAS];
        if (memcmp(&m->layout, &leader->layout, sizeof(m->layout)) != 0 ||
            td_matrix_slices(m) > 1 || !cover(l, &weights, m->slices[0]) ||
            !cover(l, &bias, matmul->parts[part].bias))
            break;
        bindings[WEIGHTS] = weights;
        bindings[BIAS] = bias;
    }
    bindings[WEIGHT_QUADS] = bindings[WEIGHTS];
    return part - first;
}

static struct td_pairs_args args_for(const td_op *op, uint32_t first, uint32_t parts,
                                     uint32_t slice, const td_span *bindings)
{
    const td_matmul_op *matmul = &op->matmul;
    const td_matrix *leader = matmul->parts[first].matrix;
    struct td_pairs_args args = {
        .list = op->list,
        .in_stride = op->in.stride,
        .out_stride = op->out.stride,
        .cols = leader->cols,
        .tile_words = (uint32_t)(td_matrix_tile_bytes(leader) / 4),
        .slice_first = slice * leader->tiles_per_slice,
        .slice_tiles = parts > 1 ? INT32_MAX : td_matrix_slice_tiles(leader, slice),
        .has_map = matmul->expert_map.buffer != NULL,
        .outputs_per_row = td_matmul_outputs(matmul),
        .outputs_per_input = td_matmul_outputs(matmul) / td_matmul_inputs(matmul),
        .store = td_place_of_part(matmul, first + parts - 1).store,
        .is_gated = matmul->gate && parts == 2,
        .splits = 1,
        .first_pair = {0, TD_NONE, TD_NONE},
    };
    for (uint32_t i = 0; i < parts; i++) {
        const td_matrix *m = matmul->parts[first + i].matrix;
        td_span bias = matmul->parts[first + i].bias;
        uint32_t tiles = args.has_map ? td_matrix_tiles(m) : td_matrix_slice_tiles(m, slice);
        args.first_pair[i] = args.pairs;
        args.pairs = args.is_gated ? tiles : args.pairs + TD_DIV_UP(tiles, 2);
        args.rows[i] = m->rows;
        args.out_col[i] = td_place_of_part(matmul, first + i).out_col;
        args.weights_at[i] = (uint32_t)((m->slices[slice].offset - bindings[WEIGHTS].offset) / 4);
        args.bias_at[i] =
            bias.buffer ? (uint32_t)((bias.offset - bindings[BIAS].offset) / 4) : TD_NONE;
    }
    return args;
}

static tandem_status emit_gemv(td_lowering *l, td_dispatch d)
{
    const td_op *op = l->op;
    struct td_pairs_args *args = &d.args.pairs;
    uint32_t outputs = op->max_rows * args->outputs_per_row;
    bool is_narrow = outputs <= 4 || TD_HAS_FEW_REGISTERS(l->gpu->base.info.limits.subgroup);
    uint32_t inputs = args->has_map || outputs == 1 ? 1 : is_narrow ? 4 : TD_GPU_MAX_INPUTS;
    d.form.constants.inputs = inputs;
    d.form.constants.subgroup = l->gpu->base.info.limits.subgroup;
    d.bindings[EXTRA] = op->scratch;
    d.grid[0] = args->pairs;
    d.grid[1] = TD_DIV_UP(outputs, inputs);

    uint64_t groups = (uint64_t)d.grid[0] * d.grid[1];
    uint64_t room = op->scratch.size / ((uint64_t)outputs * args->pairs * 32 * sizeof(float));
    uint64_t most = TD_MIN(TD_MIN(room, MOST_SPLIT_GROUPS / groups), args->cols / LEAST_SPLIT_COLS);
    d.grid[2] = args->splits = groups < FEW_GROUPS && most > 1 ? (uint32_t)most : 1;
    TD_TRY(td_lower_emit(l, d));

    td_dispatch sum = {
        .form = {.kernel = TD_KERNEL_GEMV_SUM},
        .args = d.args,
        .bindings = {op->table, d.bindings[BIAS], d.bindings[EXPERT_MAP], op->out.span,
                     op->scratch},
        .grid = {TD_DIV_UP(4 * args->pairs, TD_GROUP_SIZE), outputs, 1},
    };
    return args->splits > 1 ? td_lower_emit(l, sum) : TANDEM_OK;
}

static tandem_status emit_gemm(td_lowering *l, td_dispatch d, td_variant variant)
{
    struct td_constants *constants = &d.form.constants;
    if (d.form.kernel == TD_KERNEL_GEMM) {
        constants->tiles = 2;
        constants->subgroup = l->gpu->base.info.limits.subgroup;
        constants->inputs =
            variant == TD_VARIANT_GEMM_32 || TD_HAS_FEW_REGISTERS(constants->subgroup) ? 32 : 64;
    } else {
        constants->tiles = 1U << (variant - TD_VARIANT_MATRIX_16);
        constants->inputs = 16 * constants->tiles;
        td_set_matrix_shape(l, constants);
    }
    d.grid[0] = TD_DIV_UP(d.args.pairs.pairs, constants->tiles);
    d.grid[1] = d.args.pairs.has_map ? 1 : TD_DIV_UP(l->op->max_rows, constants->inputs);
    d.grid[2] = l->op->matmul.parts[0].matrix->experts;
    return td_lower_emit(l, d);
}

tandem_status td_lower_pairs(td_lowering *l, const td_op *op, td_variant variant)
{
    td_kernel kernel = variant == TD_VARIANT_GEMV                     ? TD_KERNEL_GEMV
                       : TD_VARIANT_BIT(variant) & TD_MATRIX_VARIANTS ? TD_KERNEL_GEMM_MATRIX
                                                                      : TD_KERNEL_GEMM;
    td_dispatch d = {.bindings = {op->table, [EXPERT_MAP] = op->matmul.expert_map,
                                  op->out.span, [INPUTS] = op->in.span}};
    if (kernel == TD_KERNEL_GEMM_MATRIX) {
        uint64_t rows = (uint64_t)op->max_rows * td_matmul_inputs(&op->matmul);
        uint32_t cols = op->matmul.parts[0].matrix->cols;
        d.bindings[INPUTS] = d.bindings[EXTRA] = op->scratch;
        d.bindings[INPUTS].size = rows * cols * 2;
        d.bindings[EXTRA].offset += TD_ROUND_UP(d.bindings[INPUTS].size, TD_SPAN_ALIGN);
        d.bindings[EXTRA].size = rows * sizeof(float);
        TD_TRY(td_lower_halves(l, d.bindings[INPUTS], d.bindings[EXTRA], cols));
    }
    for (uint32_t first = 0, parts = 1; first < op->matmul.part_count; first += parts) {
        const td_matrix *leader = op->matmul.parts[first].matrix;
        d.form = td_layout_form(kernel, leader->layout);
        for (uint32_t slice = 0; slice < td_matrix_slices(leader); slice++) {
            parts = bind_parts(l, first, slice, d.bindings);
            d.args.pairs = args_for(op, first, parts, slice, d.bindings);
            TD_TRY(kernel == TD_KERNEL_GEMV ? emit_gemv(l, d) : emit_gemm(l, d, variant));
        }
    }
    return TANDEM_OK;
}
