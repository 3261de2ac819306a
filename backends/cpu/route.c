/* ROUTE, for one row. */
#include "cpu/task.h"

/* The indexes of the `picks` largest keys, from the largest down; the lower index wins a tie. They
 * are in range and distinct even if keys are NaN. */
static void take_best(const float *keys, uint32_t count, uint32_t picks, uint32_t *best)
{
    for (uint32_t i = 0; i < count; i++) {
        uint32_t place = TD_MIN(i, picks);
        for (; place > 0 && keys[i] > keys[best[place - 1]]; place--) {
            if (place < picks)
                best[place] = best[place - 1];
        }
        if (place < picks)
            best[place] = i;
    }
}

/* False if a score is not a number. */
static bool score(const td_route_op *route, const float *logits, float *scores)
{
    float largest = td_largest(logits, route->experts), total = 0;
    for (size_t e = 0; e < route->experts; e++) {
        scores[e] = route->uses_sigmoid ? td_sigmoid(logits[e]) : expf(logits[e] - largest);
        total += scores[e];
    }
    for (size_t e = 0; !route->uses_sigmoid && e < route->experts; e++)
        scores[e] /= total;
    return !isnan(total);
}

static void rule_out_groups(const td_route_op *route, float *keys)
{
    const uint32_t members = route->experts / route->groups;
    float worths[TD_MAX_EXPERT_GROUPS];
    for (size_t group = 0; group < route->groups; group++) {
        const float *own = keys + group * members;
        uint32_t two[2] = {0};
        take_best(own, members, 2, two);
        worths[group] = own[two[0]] + own[two[1]];
    }
    uint32_t ranked[TD_MAX_EXPERT_GROUPS];
    take_best(worths, route->groups, route->groups, ranked);
    for (size_t rank = route->group_picks; rank < route->groups; rank++) {
        for (size_t i = 0; i < members; i++)
            keys[ranked[rank] * members + i] = -INFINITY;
    }
}

static void choose(const td_route_op *route, const float *logits, const float *scores,
                   uint32_t *picked)
{
    /* The logits are in the scores' order, and stay apart where those underflow or saturate. */
    if (!route->choice_biases.buffer && !route->groups) {
        take_best(logits, route->experts, route->picks, picked);
        return;
    }
    const float *biases = route->choice_biases.buffer ? td_span_mapped(route->choice_biases) : NULL;
    float keys[TD_MAX_EXPERTS] = {0};
    for (size_t e = 0; e < route->experts; e++)
        keys[e] = scores[e] + (biases ? biases[e] : 0);
    if (route->groups)
        rule_out_groups(route, keys);
    take_best(keys, route->experts, route->picks, picked);
}

void td_route_row(const td_task *task, size_t row)
{
    const td_route_op *route = &task->op->route;
    const float *logits = td_row(task->op->in, row);
    uint32_t *picked = (uint32_t *)td_span_mapped(route->expert_map) + row * route->picks;
    float *weights = (float *)td_span_mapped(route->weights) + row * route->picks;
    float scores[TD_MAX_EXPERTS];
    float scale = route->scale != 0 ? route->scale : 1;
    if (!score(route, logits, scores))
        scale = NAN;
    choose(route, logits, scores, picked);

    if (route->renormalise) {
        float total = 0;
        for (size_t p = 0; p < route->picks; p++)
            total += scores[picked[p]];
        scale /= total;
    }
    for (size_t p = 0; p < route->picks; p++) {
        weights[p] = scores[picked[p]] * scale;
        if (route->expert_scales.buffer)
            weights[p] *= ((const float *)td_span_mapped(route->expert_scales))[picked[p]];
    }
}
