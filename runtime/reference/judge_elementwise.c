/* The references of ELEMENTWISE, LAYER_NORM and SINK. */
#include "reference/judge.h"

/* A result, and the size of what its errors are a share of. */
typedef struct term {
    double value, size;
} term;

/* A bounded function is as exact as its bound, however near to 0 it is. */
static term function_at(const td_formula *formula, double x)
{
    switch (formula->function) {
    case TD_FUNCTION_SIGMOID:
        return (term){td_sigmoid_f64(x), 1};
    case TD_FUNCTION_SILU:
        return (term){x * td_sigmoid_f64(x), fabs(x)};
    case TD_FUNCTION_GELU:
        return (term){td_gelu_f64(x), fabs(x)};
    case TD_FUNCTION_EXACT_GELU:
        return (term){0.5 * x * erfc(-x / M_SQRT2), fabs(x)};
    case TD_FUNCTION_SOFT_CAP:
        return (term){isinf(x) ? NAN : tanh(x / formula->scale), 1};
    default:
        return (term){x, fabs(x)};
    }
}

static term times(term t, double factor)
{
    return (term){t.value * factor, t.size * fabs(factor)};
}

void td_judge_elementwise(const td_judge *judge)
{
    const td_op *op = judge->op;
    const td_formula *formula = &op->elementwise.formula;
    const td_rows other = op->elementwise.other;
    const float *factor = td_judge_vector(judge, op->elementwise.factor);
    td_written out = td_judge_output(judge, "out", op->out);
    for (size_t row = 0; row < judge->count; row++) {
        const float *old = td_judge_input(judge, op->out, row);
        const float *in = op->in.span.buffer ? td_judge_input(judge, op->in, row) : old;
        const float *others = other.span.buffer ? td_judge_input(judge, other, row) : NULL;
        for (size_t i = 0; i < formula->width; i++) {
            double x = in[formula->in_first + (formula->broadcasts ? 0 : i)];
            term y = times(function_at(formula, x), formula->scale);
            if (others)
                y = times(y, others[formula->other_first + i]);
            if (formula->update == TD_UPDATE_ADD)
                y = (term){y.value + old[i], y.size + fabsf(old[i])};
            if (formula->update == TD_UPDATE_MULTIPLY)
                y = times(y, old[i]);
            if (factor)
                y = times(y, *factor);
            td_expect(&out, row, i, y.value, TD_FEW_ROUNDINGS * y.size);
        }
    }
}

/* The errors of a value and of the mean are shares of their sizes, and not of their difference. */
void td_judge_layer_norm(const td_judge *judge)
{
    const td_layer_norm_op *norm = &judge->op->layer_norm;
    const float *weight = td_judge_vector(judge, norm->weight);
    const float *shift = td_judge_vector(judge, norm->shift);
    td_written out = td_judge_output(judge, "out", judge->op->out);
    for (size_t row = 0; row < judge->count; row++) {
        const float *in = td_judge_input(judge, judge->op->in, row);
        const float *delta = td_judge_input(judge, norm->delta, row);
        term mean = {0};
        for (size_t i = 0; i < norm->width; i++) {
            mean.value += ((double)in[i] + delta[i]) / norm->width;
            mean.size += fabs((double)in[i] + delta[i]) / norm->width;
        }
        double variance = 0;
        for (size_t i = 0; i < norm->width; i++)
            variance += pow((double)in[i] + delta[i] - mean.value, 2) / norm->width;
        for (size_t i = 0; i < norm->width; i++) {
            double x = (double)in[i] + delta[i];
            term y = times((term){x - mean.value, fabs(x) + mean.size},
                           weight[i] / sqrt(variance + norm->epsilon));
            td_expect(&out, row, i, y.value + shift[i],
                      TD_FEW_ROUNDINGS * (y.size + fabsf(shift[i])));
        }
    }
}

/* As a softmax over two things: the head's tokens together, and the sink. */
void td_judge_sink(const td_judge *judge)
{
    const td_sink_op *sink = &judge->op->sink;
    const size_t heads = sink->heads.count, dim = sink->heads.dim;
    const float *scores = td_judge_vector(judge, sink->scores);
    td_written out = td_judge_output(judge, "out", judge->op->out);
    for (size_t row = 0; row < judge->count; row++) {
        const float *partial = td_judge_input(judge, judge->op->out, row);
        for (size_t h = 0; h < heads; h++) {
            double lse = partial[heads * dim + h], top = fmax(lse, scores[h]);
            double share = exp(lse - top) / (exp(lse - top) + exp(scores[h] - top));
            for (size_t i = h * dim; i < (h + 1) * dim; i++)
                td_expect(&out, row, i, partial[i] * share, TD_FEW_ROUNDINGS * fabsf(partial[i]));
        }
    }
}
