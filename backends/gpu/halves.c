/* Input rows as f16, for MATMUL on tensor cores or in a vendor's GEMM.
 *
 * The HALVE kernel converts them. But a MATMUL's input mostly comes straight from a NORM or an
 * ATTENTION, whose last kernel has each row in hand and can write the f16 copy too. That saves a
 * dispatch. It is safe only if the copy overwrites nothing that the same kernel still reads.
 *
 * A MATMUL that follows another of the same rows takes the copy that was made for that one. */
#include "gpu/lower.h"

static bool writes_input_of(const td_op *producer, const td_op *op)
{
    return td_rows_alike(producer->out, op->in) && producer->max_rows == op->max_rows;
}

/* With heads, no work-group has a whole row. */
static bool norm_can_halve(const td_op *norm, const td_op *op, uint32_t cols)
{
    return td_lists_alike(norm, op) && norm->norm.heads <= 1 && norm->norm.width == cols &&
           !td_spans_overlap(op->scratch, norm->in.span) &&
           !td_spans_overlap(op->scratch, norm->norm.delta.span);
}

/* Whether the op before this one is a MATMUL of the same rows, which has left them in `rows`. The
 * size of that span implies their type and pitch. */
static bool is_converted_already(const td_lowering *l, td_span rows)
{
    const td_op *op = l->op, *before = l->inputs.op;
    return before && before + 1 == op && td_lists_alike(before, op) &&
           td_rows_alike(before->in, op->in) && !td_spans_overlap(before->out.span, op->in.span) &&
           before->matmul.parts[0].matrix->cols == op->matmul.parts[0].matrix->cols &&
           td_matmul_inputs(&before->matmul) == td_matmul_inputs(&op->matmul) &&
           td_spans_start_alike(l->inputs.rows, rows) && l->inputs.rows.size == rows.size;
}

bool td_lower_claim_inputs(td_lowering *l, td_span rows, td_span row_scales)
{
    bool is_done = is_converted_already(l, rows);
    l->inputs.op = l->op;
    l->inputs.rows = rows;
    l->inputs.row_scales = row_scales;
    return is_done;
}

/* Has the dispatch before this op write the f16 rows too. Returns false if it cannot. */
static bool fuse_with_producer(td_lowering *l, td_span halves, td_span row_scales, uint32_t cols)
{
    const td_op *op = l->op, *producer = op - 1;
    td_dispatch *last = td_last_dispatch(l);
    if (!writes_input_of(producer, op))
        return false;

    if (producer->kind == TD_OP_NORM && norm_can_halve(producer, op, cols)) {
        last->args.norm.has_halves = true;
        last->buffers.norm.halves = halves;
        last->buffers.norm.row_scales = row_scales;
        return true;
    }
    if (last->kind == TD_DISPATCH_KERNEL && last->form.kernel == TD_KERNEL_ATTENTION_SUM) {
        td_heads heads = producer->attention.heads;
        td_span partials = last->buffers.attention_sum.partials;
        if (heads.count * heads.dim != cols || td_spans_overlap(halves, partials) ||
            td_spans_overlap(row_scales, partials))
            return false;
        last->args.attention.has_halves = true;
        last->buffers.attention_sum.halves = halves;
        last->buffers.attention_sum.row_scales = row_scales;
        last->form.constants.kv_type = heads.kv_type;
        if (heads.kv_type == TD_KV_Q8_0) { /* a row needs a scale, and so a single work-group */
            last->args.attention.band = heads.count;
            last->grid[0] = 1;
        }
        return true;
    }
    return false;
}

tandem_status td_lower_halves(td_lowering *l, td_span halves, td_span row_scales, uint32_t pitch)
{
    const td_op *op = l->op;
    uint32_t cols = op->matmul.parts[0].matrix->cols, inputs = td_matmul_inputs(&op->matmul);

    if (td_lower_claim_inputs(l, halves, row_scales))
        return TANDEM_OK;

    /* A producer writes one unpadded row for each of its own. */
    bool has_producer = l->dispatches.size > 0;
    if (has_producer && cols == pitch && inputs == 1 &&
        fuse_with_producer(l, halves, row_scales, cols))
        return TANDEM_OK;

    td_dispatch halve = {
        .form = {.kernel = TD_KERNEL_HALVE},
        .args.blas =
            {
                .list = op->list,
                .in_stride = op->in.stride,
                .rows = inputs,
                .cols = cols,
                .pitch = pitch,
            },
        .buffers.halve =
            {
                .table = op->table,
                .inputs = op->in.span,
                .halves = halves,
                .row_scales = row_scales,
            },
        .grid = {1, op->max_rows * inputs, 1},
    };
    return td_lower_emit(l, halve);
}
