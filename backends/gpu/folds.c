/* The work-groups of a dispatch run in any order. So a fold is right only if none of them writes
 * what another reads, and that decides which op gets which half of a NORM:
 *
 *     MATMUL -> delta      NORM: residual += delta | normed = norm(residual)      MATMUL of normed
 *     \------------- one GEMV ---------------------/ \--------------- one GEMV -----------------/
 *
 * The first GEMV's work-groups each own some columns of the residual, and the second's only read
 * it.
 *
 * The kernel has no arguments left for more strides, so a folded op's rows must be as far apart as
 * the GEMV's own. All the rows of a model's width are. */
#include "gpu/folds.h"

/* The last dispatch, if it is that kernel's and the op before has the same rows as this one. */
static td_dispatch *last_if(const td_lowering *l, td_kernel kernel)
{
    if (l->dispatches.size == 0 || !td_lists_alike(l->op - 1, l->op))
        return NULL;
    td_dispatch *last = td_last_dispatch(l);
    return last->kind == TD_DISPATCH_KERNEL && last->form.kernel == kernel ? last : NULL;
}

/* Whether the op is a MATMUL that one dispatch takes whole, and whose results are all of `rows`. */
static bool is_product(const td_op *op, td_rows rows, uint32_t width)
{
    return op->kind == TD_OP_MATMUL && op->matmul.part_count == 1 &&
           td_matrix_slices(op->matmul.parts[0].matrix) == 1 &&
           op->matmul.parts[0].matrix->rows == width && td_rows_alike(op->out, rows);
}

/* Whether the GEMV uses any of `span` for rows. A binding that it does not use has its outputs. */
static bool uses_rows(const td_dispatch *gemv, td_span span)
{
    return td_spans_overlap(span, gemv->buffers.gemv.inputs) ||
           td_spans_overlap(span, gemv->buffers.gemv.outputs) ||
           td_spans_overlap(span, gemv->buffers.gemv.normed) ||
           td_spans_overlap(span, gemv->buffers.gemv.combined);
}

void td_fold_norm(td_lowering *l, td_dispatch *gemv)
{
    const td_dispatch *last = last_if(l, TD_KERNEL_NORM);
    if (!last || gemv->args.gemv.has_map)
        return;
    const td_op *op = l->op, *norm = op - 1;
    if (norm->kind != TD_OP_NORM || norm->norm.heads > 1 || last->args.norm.delta_stride != 0 ||
        norm->norm.width != gemv->args.gemv.cols || !td_rows_alike(norm->out, op->in) ||
        norm->in.stride != op->in.stride)
        return;

    /* Every work-group reads the residual, which must therefore stay, and not be across the bus. */
    if (td_spans_overlap(norm->in.span, norm->out.span) ||
        td_spans_overlap(norm->in.span, op->out.span) || norm->in.span.buffer->mapped)
        return;

    l->dispatches.size -= sizeof(*last);
    gemv->args.gemv.folds |= TD_FOLD_NORM;
    gemv->args.gemv.epsilon = norm->norm.epsilon;
    gemv->buffers.gemv.inputs = norm->in.span;
    gemv->buffers.gemv.norm_weights = norm->norm.weight;
    gemv->buffers.gemv.normed = norm->out.span;
}

bool td_fold_addition(td_lowering *l, td_rows residual, td_rows delta, uint32_t width)
{
    td_dispatch *gemv = last_if(l, TD_KERNEL_GEMV);
    if (!gemv || residual.stride != delta.stride || uses_rows(gemv, residual.span))
        return false;
    const td_op *before = l->op - 1;
    bool makes_delta = is_product(before, delta, width) && !gemv->args.gemv.has_map;
    if (before->kind == TD_OP_COMBINE)
        makes_delta = before->combine.width == width && td_rows_alike(before->out, delta);
    if (!makes_delta)
        return false;

    gemv->args.gemv.folds |= TD_FOLD_ADDITION;
    gemv->buffers.gemv.residual = residual.span;
    return true;
}

bool td_fold_combine(td_lowering *l)
{
    const td_op *op = l->op;
    td_dispatch *gemv = last_if(l, TD_KERNEL_GEMV);
    if (!gemv || !is_product(op - 1, op->in, op->combine.width) || !gemv->args.gemv.has_map ||
        gemv->args.gemv.outputs_per_row != op->combine.picks ||
        op->combine.picks > TD_GEMV_MAX_PICKS || op->out.stride != op->in.stride ||
        uses_rows(gemv, op->out.span))
        return false;

    gemv->args.gemv.folds |= TD_FOLD_COMBINE;
    gemv->buffers.gemv.pick_weights = op->combine.weights;
    gemv->buffers.gemv.combined = op->out.span;
    td_gemv_shape(l, gemv, 1);
    return true;
}

/* A split of a quantised matrix would see only its own columns of a folded NORM's squares. */
void td_split_router(td_lowering *l, td_dispatch *route)
{
    const td_op *op = l->op;
    td_dispatch *gemv = last_if(l, TD_KERNEL_GEMV);
    if (!gemv || !is_product(op - 1, op->in, op->route.experts) || gemv->args.gemv.has_map ||
        gemv->form.constants.kind == TD_LAYOUT_QUANT)
        return;

    td_span parts = op[-1].scratch;
    uint64_t room = parts.size / ((uint64_t)op->max_rows * op->in.stride * sizeof(float));
    if (room < 2)
        return;
    td_gemv_shape(l, gemv, (uint32_t)TD_MIN(room, TD_ROUTE_MAX_SPLITS));
    if (gemv->args.gemv.splits == 1)
        return;
    gemv->buffers.gemv.outputs = parts;
    route->args.route.splits = gemv->args.gemv.splits;
    route->buffers.route.inputs = parts;
    route->buffers.route.summed_logits = op->in.span;
}
