/* Input rows as int8, for MATMUL of quantised weights (kernels/gpu/rounded.h).
 *
 * The ROUND kernel converts them. But a run of 32 columns is rounded by itself, so any kernel whose
 * work-groups make whole runs can round them too, while it has them in hand. NORM, the sum of
 * ATTENTION and a gated GEMM do, and those are where a dense layer's inputs come from. It is safe
 * only if the copy overwrites nothing that the same kernel still reads. */
#include "gpu/lower.h"

#define ROUNDED_RUN_BYTES (TD_ROUNDED_PIECES * 4 * sizeof(uint32_t))

static uint32_t cols_of(const td_op *op)
{
    return op->matmul.parts[0].matrix->cols;
}

/* The last dispatch, if it finished an op whose results are this one's input. */
static td_dispatch *producer_of(const td_lowering *l)
{
    const td_op *op = l->op;
    if (l->dispatches.size == 0 || !td_rows_alike(op[-1].out, op->in) ||
        op[-1].max_rows != op->max_rows || td_last_dispatch(l)->kind != TD_DISPATCH_KERNEL)
        return NULL;
    return td_last_dispatch(l);
}

/* Only a row or a head that fits in its registers. */
static bool have_norm_round(const td_op *op, td_dispatch *norm, td_span rounded)
{
    struct td_norm_args *args = &norm->args.norm;
    if (td_matmul_inputs(&op->matmul) != 1 || !td_lists_alike(op - 1, op) ||
        args->width % 32 != 0 || args->width * norm->grid[0] != cols_of(op) ||
        args->width > 2 * TD_GROUP_SIZE * norm->form.constants.inputs ||
        td_spans_overlap(rounded, norm->buffers.norm.residual) ||
        td_spans_overlap(rounded, norm->buffers.norm.delta) ||
        td_spans_overlap(rounded, norm->buffers.norm.gates))
        return false;
    args->rounded_cols = cols_of(op);
    norm->buffers.norm.halves = rounded;
    return true;
}

static bool have_attention_round(const td_op *op, td_dispatch *sum, td_span rounded)
{
    struct td_attention_args *args = &sum->args.attention;
    if (td_matmul_inputs(&op->matmul) != 1 || args->dim % 32 != 0 ||
        args->heads * args->dim != cols_of(op) ||
        td_spans_overlap(rounded, sum->buffers.attention_sum.partials))
        return false;
    args->rounds = true;
    sum->buffers.attention_sum.halves = rounded;
    return true;
}

/* A gated GEMM is still reading its own inputs, so the copy goes after them if the scratch has the
 * room, and `rounded` is moved there. A work-group needs two pairs to make a run. */
static bool have_gemm_round(const td_op *op, td_dispatch *gemm, td_span *rounded)
{
    struct td_gemm_int8_args *args = &gemm->args.gemm_int8;
    const td_op *gate = op - 1;
    if (!args->is_gated || gemm->form.constants.tiles < 2 || args->rows[0] != cols_of(op) ||
        !td_lists_alike(gate, op) || args->outputs_per_row != td_matmul_inputs(&op->matmul) ||
        !td_spans_start_alike(gate->scratch, op->scratch) ||
        gate->scratch.size != op->scratch.size || args->has_map != !!op->matmul.expert_map.buffer)
        return false;

    td_span after = td_span_after(gemm->buffers.gemm_int8.rounded, rounded->size);
    uint32_t picks = op->max_rows * TD_MAX(gate->matmul.picks, op->matmul.picks);
    uint64_t end = after.offset + after.size + (args->has_map ? td_matmul_sort_bytes(picks) : 0);
    if (end > op->scratch.offset + op->scratch.size)
        return false;
    args->rounds_outputs = true;
    gemm->buffers.gemm_int8.rounded_outputs = *rounded = after;
    return true;
}

static bool have_producer_round(td_lowering *l, td_span *rounded)
{
    td_dispatch *producer = producer_of(l);
    if (!producer)
        return false;
    switch (producer->form.kernel) {
    case TD_KERNEL_NORM:
        return have_norm_round(l->op, producer, *rounded);
    case TD_KERNEL_ATTENTION_SUM:
        return have_attention_round(l->op, producer, *rounded);
    case TD_KERNEL_GEMM_INT8:
    case TD_KERNEL_GEMM_MATRIX_INT8:
        return !l->gpu->limits.spoils_gated_rounding && have_gemm_round(l->op, producer, rounded);
    default:
        return false;
    }
}

tandem_status td_lower_rounded(td_lowering *l)
{
    const td_op *op = l->op;
    uint32_t cols = cols_of(op), inputs = td_matmul_inputs(&op->matmul);
    td_span rounded = op->scratch;
    rounded.size = (uint64_t)op->max_rows * inputs * (cols / 32) * ROUNDED_RUN_BYTES;
    if (td_lower_claim_inputs(l, rounded, (td_span){0}) || have_producer_round(l, &l->inputs.rows))
        return TANDEM_OK;

    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_ROUND},
        .args.blas = {.list = op->list, .in_stride = op->in.stride, .rows = inputs, .cols = cols},
        .buffers.round = {.table = op->table, .inputs = op->in.span, .rounded = rounded},
        .grid = {op->max_rows * inputs, TD_DIV_UP(cols, TD_ROUNDED_COLS), 1},
    };
    return td_lower_emit(l, dispatch);
}
