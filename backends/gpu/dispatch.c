#include "gpu/lower.h"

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
    for (size_t axis = 0; axis < 3; axis++) {
        if (dispatch->grid[axis] > l->gpu->limits.max_grid[axis])
            return td_fail(l->err, TANDEM_E_UNSUPPORTED,
                           "%s needs %u work-groups in a row, over the device's limit of %u",
                           td_op_name(l->op->kind), dispatch->grid[axis],
                           l->gpu->limits.max_grid[axis]);
    }
    return TANDEM_OK;
}

tandem_status td_lower_emit(td_lowering *l, td_dispatch dispatch)
{
    if (dispatch.kind == TD_DISPATCH_KERNEL) {
        TD_TRY(check_limits(l, &dispatch));
        const td_kernel_traits *traits = td_kernel_traits_of(dispatch.form.kernel);
        for (uint32_t i = 0; i < traits->bindings; i++) {
            td_span unused = traits->written >> i & 1 ? l->op->out.span : l->op->table;
            dispatch.bindings[i] = dispatch.bindings[i].buffer ? dispatch.bindings[i] : unused;
        }
    }
    if (!td_bytes_append(&l->dispatches, &dispatch, sizeof(dispatch)))
        return td_fail_no_memory(l->err);
    return TANDEM_OK;
}

static tandem_status lower_norm(td_lowering *l, const td_op *op)
{
    const td_norm_op *norm = &op->norm;
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_NORM},
        .args.norm = {op->list, op->in.stride, op->out.stride,
                      norm->delta.span.buffer ? norm->delta.stride : 0, norm->width, false,
                      norm->epsilon},
        .bindings = {op->table, op->in.span, norm->delta.span, norm->weight, op->out.span},
        .grid = {1, op->max_rows, 1},
    };
    return td_lower_emit(l, dispatch);
}

static td_dispatch rows_dispatch(const td_op *op, td_kernel kernel, uint32_t count, uint32_t width,
                                 uint32_t groups_per_row)
{
    return (td_dispatch){
        .form = {.kernel = kernel},
        .args.rows = {op->list, op->in.stride, op->out.stride, count, width},
        .bindings = {op->table, op->in.span, op->out.span},
        .grid = {groups_per_row, op->max_rows, 1},
    };
}

static tandem_status lower_merge(td_lowering *l, const td_op *op)
{
    td_heads heads = op->merge.heads;
    return td_lower_emit(l,
                         rows_dispatch(op, TD_KERNEL_MERGE, heads.count, heads.dim, heads.count));
}

static tandem_status lower_combine(td_lowering *l, const td_op *op)
{
    td_dispatch dispatch =
        rows_dispatch(op, TD_KERNEL_COMBINE, op->combine.picks, op->combine.width,
                      TD_DIV_UP(op->combine.width, TD_GROUP_SIZE));
    dispatch.bindings[3] = op->combine.weights;
    return td_lower_emit(l, dispatch);
}

static tandem_status lower_move_rows(td_lowering *l, const td_op *op)
{
    uint32_t bands = TD_DIV_UP(op->move.width, 8 * TD_GROUP_SIZE);
    return td_lower_emit(l, rows_dispatch(op, TD_KERNEL_MOVE_ROWS, bands, op->move.width, bands));
}

static tandem_status lower_route(td_lowering *l, const td_op *op)
{
    const td_route_op *route = &op->route;
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_ROUTE},
        .args.choose = {op->list, op->in.stride, route->experts, route->picks, route->renormalise},
        .bindings = {op->table, op->in.span, route->expert_map, route->weights},
        .grid = {1, op->max_rows, 1},
    };
    return td_lower_emit(l, dispatch);
}

static tandem_status lower_sample(td_lowering *l, const td_op *op)
{
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_SAMPLE},
        .args.choose = {.list = op->list, .in_stride = op->in.stride, .choices = op->sample.vocab},
        .bindings = {op->table, op->in.span, op->sample.slots, op->sample.tokens},
        .grid = {1, op->max_rows, 1},
    };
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
        [TD_OP_SAMPLE] = lower_sample,
    };
    td_lowering l = {.gpu = gpu, .err = err};
    tandem_status status = TANDEM_OK;
    for (l.op = ops; !status && l.op < ops + count; l.op++)
        status = by_kind[l.op->kind](&l, l.op);
    if (!status && !td_lower_may_use(&l, TD_VARIANT_DIRECT))
        status = td_lower_staging(&l);
    if (status)
        td_bytes_free(&l.dispatches);
    *out =
        (td_dispatches){(td_dispatch *)l.dispatches.data, l.dispatches.size / sizeof(td_dispatch)};
    return status;
}
