/* Input rows as f16, for MATMUL on tensor cores or in a vendor's GEMM.
 *
 * The HALVE kernel converts them. But a MATMUL's input mostly comes straight from a NORM or an
 * ATTENTION, whose last kernel has each row in hand and can write the f16 copy too. That saves a
 * dispatch. It is safe only if the copy overwrites nothing that the same kernel still reads. */
#include "gpu/lower.h"

static bool starts_alike(td_span a, td_span b)
{
    return a.buffer == b.buffer && a.offset == b.offset;
}

static bool overlaps(td_span a, td_span b)
{
    return a.buffer == b.buffer && a.offset < b.offset + b.size && b.offset < a.offset + a.size;
}

static bool writes_input_of(const td_op *producer, const td_op *op)
{
    return starts_alike(producer->out.span, op->in.span) && producer->out.stride == op->in.stride &&
           producer->max_rows == op->max_rows;
}

static bool norm_can_halve(const td_op *norm, const td_op *op, uint32_t cols)
{
    bool has_same_rows = starts_alike(norm->table, op->table) && norm->list == op->list;
    return has_same_rows && norm->norm.width == cols && !overlaps(op->scratch, norm->in.span) &&
           !overlaps(op->scratch, norm->norm.delta.span);
}

/* Has the dispatch before this op write the f16 rows too. Returns false if it cannot. */
static bool fuse_with_producer(td_lowering *l, td_span halves, td_span row_scales, uint32_t cols)
{
    const td_op *op = l->op, *producer = op - 1;
    td_dispatch *last = (td_dispatch *)(l->dispatches.data + l->dispatches.size) - 1;
    if (!writes_input_of(producer, op))
        return false;

    if (producer->kind == TD_OP_NORM && norm_can_halve(producer, op, cols)) {
        last->args.norm.has_halves = true;
        last->buffers.norm.halves = halves;
        last->buffers.norm.row_scales = row_scales;
        return true;
    }
    if (producer->kind == TD_OP_ATTENTION) {
        td_heads heads = producer->attention.heads;
        td_span partials = last->buffers.attention_sum.partials;
        if (heads.count * heads.dim != cols || overlaps(halves, partials) ||
            overlaps(row_scales, partials))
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
