/* The loop that lowers a program, and the ops that are one kernel each. lower.h has the design. */
#include "gpu/folds.h"

static tandem_status check_limits(const td_lowering *l, const td_dispatch *dispatch)
{
    const td_kernel_traits *traits = td_kernel_traits_of(dispatch->form.kernel);
    const td_kernel_limits *limits = &l->gpu->base.info.limits;
    if (traits->shared_bytes > limits->shared_bytes || TD_GROUP_SIZE > limits->invocations)
        return td_fail(l->err, TANDEM_E_UNSUPPORTED,
                       "the kernel %s needs %u invocations and %u bytes of shared memory, over the "
                       "device's limits of %u and %u",
                       traits->name, TD_GROUP_SIZE, traits->shared_bytes, limits->invocations,
                       limits->shared_bytes);
    if (!td_fits_bindings(l, dispatch->form.kernel))
        return td_fail(l->err, TANDEM_E_UNSUPPORTED,
                       "the kernel %s needs %u buffers, over the device's limit of %u",
                       traits->name, traits->bindings, l->gpu->limits.max_bindings);
    for (size_t axis = 0; axis < 3; axis++) {
        if (dispatch->grid[axis] > l->gpu->limits.max_grid[axis])
            return td_fail(l->err, TANDEM_E_UNSUPPORTED,
                           "%s needs %u work-groups in a row, over the device's limit of %u",
                           td_op_name(l->op->kind), dispatch->grid[axis],
                           l->gpu->limits.max_grid[axis]);
    }
    return TANDEM_OK;
}

/* Every op has an output and a table, so those can stand in for written and for read buffers. */
static void fill_unused_bindings(const td_op *op, td_dispatch *dispatch)
{
    const td_kernel_traits *traits = td_kernel_traits_of(dispatch->form.kernel);
    for (uint32_t i = 0; i < traits->bindings; i++) {
        bool is_written = traits->written >> i & 1;
        if (!dispatch->buffers.bindings[i].buffer)
            dispatch->buffers.bindings[i] = is_written ? op->out.span : op->table;
    }
}

tandem_status td_lower_emit(td_lowering *l, td_dispatch dispatch)
{
    if (dispatch.kind == TD_DISPATCH_KERNEL) {
        TD_TRY(check_limits(l, &dispatch));
        fill_unused_bindings(l->op, &dispatch);
    }
    if (!td_bytes_append(&l->dispatches, &dispatch, sizeof(dispatch)))
        return td_fail_no_memory(l->err);
    return TANDEM_OK;
}

/* The pairs of columns that an invocation holds. CUDA has an entry for each of these counts. */
static uint32_t norm_pairs(const td_lowering *l, uint32_t width)
{
    uint32_t needed = TD_DIV_UP(width, 2 * TD_GROUP_SIZE);
    if (needed == 1)
        return 1;
    if (needed <= TD_NORM_FEW_PAIRS || TD_HAS_FEW_REGISTERS(l->gpu->base.info.limits.subgroup))
        return TD_NORM_FEW_PAIRS;
    return TD_NORM_MAX_PAIRS;
}

static tandem_status lower_norm(td_lowering *l, const td_op *op)
{
    const td_norm_op *norm = &op->norm;
    td_rows delta = norm->delta;
    if (delta.span.buffer && td_fold_addition(l, op->in, delta, norm->width))
        delta = (td_rows){0};
    td_dispatch dispatch = {
        .form = {TD_KERNEL_NORM, {.inputs = norm_pairs(l, norm->width)}},
        .args.norm =
            {
                .list = op->list,
                .in_stride = op->in.stride,
                .out_stride = op->out.stride,
                .delta_stride = td_stride_if_any(delta),
                .width = norm->width,
                .epsilon = norm->epsilon,
            },
        .buffers.norm =
            {
                .table = op->table,
                .residual = op->in.span,
                .delta = delta.span,
                .weight = norm->weight,
                .outputs = op->out.span,
            },
        .grid = {TD_MAX(norm->heads, 1), op->max_rows, 1},
    };
    return td_lower_emit(l, dispatch);
}

static struct td_rows_args rows_args(const td_op *op, uint32_t count, uint32_t width)
{
    return (struct td_rows_args){
        .list = op->list,
        .in_stride = op->in.stride,
        .out_stride = op->out.stride,
        .count = count,
        .width = width,
    };
}

static tandem_status lower_merge(td_lowering *l, const td_op *op)
{
    td_heads heads = op->merge.heads;
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_MERGE},
        .args.rows = rows_args(op, heads.count, heads.dim),
        .buffers.merge = {.table = op->table, .inputs = op->in.span, .outputs = op->out.span},
        .grid = {heads.count, op->max_rows, 1},
    };
    return td_lower_emit(l, dispatch);
}

static tandem_status lower_layer_norm(td_lowering *l, const td_op *op)
{
    const td_layer_norm_op *norm = &op->layer_norm;
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_LAYER_NORM},
        .args.layer_norm =
            {
                .list = op->list,
                .in_stride = op->in.stride,
                .out_stride = op->out.stride,
                .delta_stride = norm->delta.stride,
                .width = norm->width,
                .epsilon = norm->epsilon,
            },
        .buffers.layer_norm =
            {
                .table = op->table,
                .inputs = op->in.span,
                .delta = norm->delta.span,
                .weight = norm->weight,
                .shift = norm->shift,
                .outputs = op->out.span,
            },
        .grid = {1, op->max_rows, 1},
    };
    return td_lower_emit(l, dispatch);
}

static tandem_status lower_sink(td_lowering *l, const td_op *op)
{
    td_heads heads = op->sink.heads;
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_SINK},
        .args.rows = rows_args(op, heads.count, heads.dim),
        .buffers.sink = {.table = op->table,
                         .sink_scores = op->sink.scores,
                         .outputs = op->out.span},
        .grid = {TD_DIV_UP(heads.count * heads.dim, TD_GROUP_SIZE), op->max_rows, 1},
    };
    return td_lower_emit(l, dispatch);
}

static tandem_status lower_combine(td_lowering *l, const td_op *op)
{
    const td_combine_op *combine = &op->combine;
    if (td_fold_combine(l))
        return TANDEM_OK;
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_COMBINE},
        .args.rows = rows_args(op, combine->picks, combine->width),
        .buffers.combine =
            {
                .table = op->table,
                .inputs = op->in.span,
                .outputs = op->out.span,
                .pick_weights = combine->weights,
            },
        .grid = {TD_DIV_UP(combine->width, TD_GROUP_SIZE), op->max_rows, 1},
    };
    return td_lower_emit(l, dispatch);
}

static tandem_status lower_move_rows(td_lowering *l, const td_op *op)
{
    uint32_t words_per_invocation = 8;
    uint32_t groups_per_row = TD_DIV_UP(op->move.width, words_per_invocation * TD_GROUP_SIZE);
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_MOVE_ROWS},
        .args.rows = rows_args(op, groups_per_row, op->move.width),
        .buffers.move_rows = {.table = op->table, .inputs = op->in.span, .outputs = op->out.span},
        .grid = {groups_per_row, op->max_rows, 1},
    };
    return td_lower_emit(l, dispatch);
}

static tandem_status lower_route(td_lowering *l, const td_op *op)
{
    _Static_assert(TD_MAX_EXPERTS <= TD_GPU_MAX_EXPERTS && TD_MAX_EXPERT_GROUPS <= TD_GROUP_SIZE,
                   "the kernel's arrays are too small");
    const td_route_op *route = &op->route;
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_ROUTE},
        .args.route =
            {
                .list = op->list,
                .in_stride = op->in.stride,
                .splits = 1,
                .experts = route->experts,
                .picks = route->picks,
                .groups = route->groups,
                .group_picks = route->group_picks,
                .uses_sigmoid = route->uses_sigmoid,
                .renormalise = route->renormalise,
                .has_biases = route->choice_biases.buffer != NULL,
                .has_scales = route->expert_scales.buffer != NULL,
                .scale = route->scale != 0 ? route->scale : 1,
            },
        .buffers.route =
            {
                .table = op->table,
                .inputs = op->in.span,
                .expert_map = route->expert_map,
                .pick_weights = route->weights,
                .choice_biases = route->choice_biases,
                .expert_scales = route->expert_scales,
                .summed_logits = route->weights, /* stands in, since the op has no `out` */
            },
        .grid = {1, op->max_rows, 1},
    };
    td_split_router(l, &dispatch);
    return td_lower_emit(l, dispatch);
}

tandem_status td_gpu_lower(td_gpu *gpu, const td_op *ops, size_t count, td_dispatches *out,
                           tandem_error *err)
{
    static tandem_status (*const by_kind[TD_OP_KINDS])(td_lowering *, const td_op *) = {
        [TD_OP_EMBED] = td_lower_embed,
        [TD_OP_NORM] = lower_norm,
        [TD_OP_MATMUL] = td_lower_matmul,
        [TD_OP_ROPE_KV] = td_lower_rope_kv,
        [TD_OP_ATTENTION] = td_lower_attention,
        [TD_OP_MERGE] = lower_merge,
        [TD_OP_ROUTE] = lower_route,
        [TD_OP_COMBINE] = lower_combine,
        [TD_OP_MOVE_ROWS] = lower_move_rows,
        [TD_OP_SAMPLE] = td_lower_sample,
        [TD_OP_ELEMENTWISE] = td_lower_elementwise,
        [TD_OP_LAYER_NORM] = lower_layer_norm,
        [TD_OP_SINK] = lower_sink,
        [TD_OP_CONV] = td_lower_conv,
        [TD_OP_DELTA_RULE] = td_lower_delta_rule,
    };
    td_lowering l = {.gpu = gpu, .err = err};
    tandem_status status = TANDEM_OK;
    for (l.op = ops; !status && l.op < ops + count; l.op++)
        status = by_kind[l.op->kind](&l, l.op);
    if (!status && !td_lower_may_use(&l, TD_VARIANT_DIRECT))
        status = td_lower_staging(&l);
    if (status)
        td_bytes_free(&l.dispatches);
    out->items = (td_dispatch *)l.dispatches.data;
    out->count = l.dispatches.size / sizeof(td_dispatch);
    return status;
}
