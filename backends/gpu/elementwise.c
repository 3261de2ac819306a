/* Lowering ELEMENTWISE. Where it is the gate of a NORM, as in each DeltaNet layer, the NORM's
 * kernel applies it, which saves a dispatch and a pass over the rows. Where it only adds a GEMV's
 * results to other rows, as after a shared expert, the GEMV does. */
#include "gpu/folds.h"

static bool is_addition(const td_op *op)
{
    const td_formula *formula = &op->elementwise.formula;
    return formula->function == TD_FUNCTION_IDENTITY && formula->update == TD_UPDATE_ADD &&
           formula->scale == 1 && !formula->broadcasts && formula->in_first == 0 &&
           op->in.span.buffer && !op->elementwise.other.span.buffer &&
           !op->elementwise.factor.buffer;
}

/* Whether the op multiplies all that `norm` wrote by the SiLU of rows that `norm` leaves alone. */
static bool is_gate_of(const td_op *norm, const td_op *op)
{
    const td_elementwise_op *elementwise = &op->elementwise;
    const td_formula *formula = &elementwise->formula;
    bool is_gate = formula->function == TD_FUNCTION_SILU && formula->update == TD_UPDATE_MULTIPLY &&
                   formula->scale == 1 && !formula->broadcasts && op->in.span.buffer &&
                   !elementwise->other.span.buffer && !elementwise->factor.buffer;
    return is_gate && norm->kind == TD_OP_NORM && !norm->norm.delta.span.buffer &&
           td_lists_alike(norm, op) && td_rows_alike(norm->out, op->out) &&
           norm->norm.width * TD_MAX(norm->norm.heads, 1) == formula->width;
}

tandem_status td_lower_elementwise(td_lowering *l, const td_op *op)
{
    static const uint32_t maps[] = {
        [TD_FUNCTION_IDENTITY] = TD_MAP_IDENTITY, [TD_FUNCTION_SIGMOID] = TD_MAP_SIGMOID,
        [TD_FUNCTION_SILU] = TD_MAP_SILU,         [TD_FUNCTION_GELU] = TD_MAP_GELU,
        [TD_FUNCTION_SOFT_CAP] = TD_MAP_SOFT_CAP, [TD_FUNCTION_EXACT_GELU] = TD_MAP_EXACT_GELU,
    };
    const td_elementwise_op *elementwise = &op->elementwise;
    const td_formula *formula = &elementwise->formula;
    if (l->dispatches.size > 0 && is_gate_of(op - 1, op)) {
        td_dispatch *norm = td_last_dispatch(l);
        norm->form.constants.inputs = 1; /* the form that has gates */
        norm->args.norm.gates_stride = op->in.stride;
        norm->args.norm.gates_first = formula->in_first;
        norm->buffers.norm.gates = op->in.span;
        return TANDEM_OK;
    }
    if (is_addition(op) && td_fold_addition(l, op->out, op->in, formula->width))
        return TANDEM_OK;

    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_ELEMENTWISE},
        .args.elementwise =
            {
                .list = op->list,
                .in_stride = td_stride_if_any(op->in),
                .out_stride = op->out.stride,
                .other_stride = td_stride_if_any(elementwise->other),
                .width = formula->width,
                .in_first = formula->in_first,
                .in_step = formula->broadcasts ? 0 : 1,
                .other_first = formula->other_first,
                .function = maps[formula->function],
                .adds = formula->update == TD_UPDATE_ADD,
                .multiplies = formula->update == TD_UPDATE_MULTIPLY,
                .has_factor = elementwise->factor.buffer != NULL,
                .scale = formula->scale,
            },
        .buffers.elementwise =
            {
                .table = op->table,
                .inputs = op->in.span,
                .others = elementwise->other.span,
                .factor = elementwise->factor,
                .outputs = op->out.span,
            },
        .grid = {TD_DIV_UP(formula->width, TD_ELEMENTWISE_COLS), op->max_rows, 1},
    };
    return td_lower_emit(l, dispatch);
}
