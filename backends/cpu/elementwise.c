/* ELEMENTWISE. Rows are cut into *pieces* that stay in the L1 cache through the formula's steps,
 * so that even one row of logits is shared among the threads. */
#include "cpu/task.h"

#define PIECE_FLOATS 512U
#define ITEM_PIECES 16U

static void multiply(float *restrict x, const float *restrict by, size_t count)
{
    for (size_t i = 0; i < count; i++)
        x[i] *= by[i];
}

static void add(float *restrict x, const float *restrict y, size_t count)
{
    for (size_t i = 0; i < count; i++)
        x[i] += y[i];
}

/* `out` may be `in`. */
static void scale(const float *in, float by, size_t count, float *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = in[i] * by;
}

/* y = scale * function(x). */
static void evaluate(const td_task *task, const float *x, size_t count, float *y)
{
    static const td_unary unaries[] = {[TD_FUNCTION_SIGMOID] = TD_UNARY_SIGMOID,
                                       [TD_FUNCTION_SILU] = TD_UNARY_SILU,
                                       [TD_FUNCTION_GELU] = TD_UNARY_GELU,
                                       [TD_FUNCTION_EXACT_GELU] = TD_UNARY_EXACT_GELU,
                                       [TD_FUNCTION_SOFT_CAP] = TD_UNARY_TANH};
    const td_formula *formula = &task->op->elementwise.formula;
    if (formula->function == TD_FUNCTION_SOFT_CAP) {
        scale(x, 1 / formula->scale, count, y);
        x = y;
    }
    if (formula->function != TD_FUNCTION_IDENTITY) {
        td_kernels_for(task->isa)->unary(unaries[formula->function], x, count, y);
        x = y;
    }
    if (x != y || formula->scale != 1)
        scale(x, formula->scale, count, y);
}

static void run_piece(const td_task *task, size_t row, size_t first, size_t count)
{
    const td_op *op = task->op;
    const td_formula *formula = &op->elementwise.formula;
    const float *in = td_row(op->in.span.buffer ? op->in : op->out, row) + formula->in_first;
    float *out = td_row(op->out, row) + first;
    _Alignas(64) float spare[PIECE_FLOATS];
    float *y = op->in.span.buffer || formula->update != TD_UPDATE_STORE ? spare : out;
    if (formula->broadcasts) {
        evaluate(task, in, 1, y);
        for (size_t i = 1; i < count; i++)
            y[i] = y[0];
    } else {
        evaluate(task, in + first, count, y);
    }
    if (op->elementwise.other.span.buffer)
        multiply(y, td_row(op->elementwise.other, row) + formula->other_first + first, count);

    if (formula->update == TD_UPDATE_ADD)
        add(out, y, count);
    else if (formula->update == TD_UPDATE_MULTIPLY)
        multiply(out, y, count);
    else if (y != out)
        memcpy(out, y, count * sizeof(float));
    if (op->elementwise.factor.buffer)
        scale(out, *(const float *)td_span_mapped(op->elementwise.factor), count, out);
}

static uint32_t row_pieces(const td_task *task)
{
    return TD_DIV_UP(task->op->elementwise.formula.width, PIECE_FLOATS);
}

static void run_item(const void *context, uint32_t item)
{
    const td_task *task = context;
    const uint32_t each = row_pieces(task), width = task->op->elementwise.formula.width;
    const uint32_t end = TD_MIN((item + 1) * ITEM_PIECES, task->rows * each);
    for (uint32_t piece = item * ITEM_PIECES; piece < end; piece++) {
        uint32_t first = piece % each * PIECE_FLOATS;
        run_piece(task, piece / each, first, TD_MIN(PIECE_FLOATS, width - first));
    }
}

void td_run_elementwise(const td_task *task)
{
    td_team_run(task->team, TD_DIV_UP(task->rows * row_pieces(task), ITEM_PIECES), run_item, task);
}
