#include "sched/costs.h"

#include "base/arith.h"

#define LEARNING_RATE 0.12

/* An observation counts as at most this far from the prediction, as a share of it. */
#define LARGEST_ERROR 0.5

#define LARGEST_SCALE 1000.0

double td_curve_at(const td_curve *curve, double x)
{
    if (curve->count == 0 || x <= 0)
        return 0;
    if (x <= curve->x[0])
        return curve->ns[0];
    uint32_t last = curve->count - 1, i = 1;
    if (x >= curve->x[last])
        return curve->ns[last] * x / curve->x[last];
    /* Bisects to the first point at or past x. */
    for (uint32_t count = last; count > 1; count -= count / 2) {
        if (curve->x[i + count / 2 - 1] < x)
            i += count / 2;
    }
    double along = (x - curve->x[i - 1]) / (curve->x[i] - curve->x[i - 1]);
    return curve->ns[i - 1] + along * (curve->ns[i] - curve->ns[i - 1]);
}

double td_attention_ns(const td_attention_cost *cost, double rows, double tokens)
{
    return td_curve_at(&cost->by_tokens, tokens) + rows * cost->row_ns;
}

double td_stage_share(const td_costs *costs, uint32_t stage, uint32_t layers)
{
    if (stage == 0)
        return costs->qkv_share;
    return stage == layers ? 1 - costs->qkv_share : 1;
}

double td_estimate_ns(const td_estimate *estimate)
{
    double ns = 0;
    for (td_cost_kind kind = 0; kind < TD_COST_KINDS; kind++)
        ns += estimate->ns[kind];
    return ns;
}

void td_cost_model_init(td_cost_model *model, const td_costs *tables)
{
    model->tables = *tables;
    for (td_cost_kind kind = 0; kind < TD_COST_KINDS; kind++)
        model->scales[kind] = 1;
}

/* Normalised least mean squares, on the logarithms of the scales. With p the predicted times:
 *
 *   scale[k] *= 1 + LEARNING_RATE x (actual - sum of p) x p[k] / sum of p^2 */
void td_cost_model_correct(td_cost_model *model, const td_estimate *predicted, double actual_ns)
{
    double total = td_estimate_ns(predicted), squares = 0;
    for (td_cost_kind kind = 0; kind < TD_COST_KINDS; kind++)
        squares += predicted->ns[kind] * predicted->ns[kind];
    if (!(squares > 0))
        return;
    double error = TD_MAX(TD_MIN(actual_ns - total, LARGEST_ERROR * total), -LARGEST_ERROR * total);
    for (td_cost_kind kind = 0; kind < TD_COST_KINDS; kind++) {
        double scale =
            model->scales[kind] * (1 + LEARNING_RATE * error * predicted->ns[kind] / squares);
        model->scales[kind] = TD_MAX(TD_MIN(scale, LARGEST_SCALE), 1 / LARGEST_SCALE);
    }
}
