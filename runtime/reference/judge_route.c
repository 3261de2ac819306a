/* The reference of ROUTE. Scores are rounded before they are compared, so a device may order two
 * experts, or two groups, either way if they are within a *slack* of each other. Its picks are
 * therefore checked, and not predicted. Exact ties, and rankings by logit alone, have no slack. */
#include <string.h>

#include "reference/judge.h"

typedef struct ranking {
    double keys[TD_MAX_EXPERTS], slack;
} ranking;

static bool surely_precedes(const ranking *r, size_t a, size_t b)
{
    return r->keys[a] > r->keys[b] + r->slack || (r->keys[a] == r->keys[b] && a < b);
}

/* This and the next do without fmax(), which crashes GCC 12's vectoriser for AArch64 here. */
static void score(const td_route_op *route, const float *logits, double *scores)
{
    double top = -INFINITY, total = 0;
    for (size_t e = 0; e < route->experts; e++)
        top = TD_MAX(logits[e], top);
    for (size_t e = 0; e < route->experts; e++)
        total += exp(logits[e] - top);
    for (size_t e = 0; e < route->experts; e++)
        scores[e] = route->uses_sigmoid ? td_sigmoid_f64(logits[e]) : exp(logits[e] - top) / total;
}

static void rank_experts(const td_judge *judge, const float *logits, const double *scores,
                         ranking *experts)
{
    const td_route_op *route = &judge->op->route;
    const float *biases = td_judge_vector(judge, route->choice_biases);
    const bool is_by_logit = !biases && !route->groups;
    double largest = 0;
    for (size_t e = 0; e < route->experts; e++) {
        experts->keys[e] = is_by_logit ? logits[e] : scores[e] + (biases ? biases[e] : 0);
        largest = TD_MAX(fabs(experts->keys[e]), largest);
    }
    experts->slack = is_by_logit ? 0 : TD_FEW_ROUNDINGS * largest;
}

typedef struct standing {
    bool is_sure, is_possible; /* to be among the groups that are taken */
} standing;

static void rank_groups(const td_route_op *route, const ranking *experts, standing *standings)
{
    ranking groups = {.slack = 2 * experts->slack};
    for (size_t group = 0; group < route->groups; group++) {
        size_t members = route->experts / route->groups;
        double best = -INFINITY, second = -INFINITY;
        for (size_t e = group * members; e < (group + 1) * members; e++) {
            second = fmax(second, fmin(best, experts->keys[e]));
            best = fmax(best, experts->keys[e]);
        }
        groups.keys[group] = best + second;
    }
    for (size_t group = 0; group < route->groups; group++) {
        size_t surely_ahead = 0, maybe_ahead = 0;
        for (size_t other = 0; other < route->groups; other++) {
            surely_ahead += surely_precedes(&groups, other, group);
            maybe_ahead += other != group && !surely_precedes(&groups, group, other);
        }
        standings[group] =
            (standing){maybe_ahead < route->group_picks, surely_ahead < route->group_picks};
    }
}

static void check_picks(const td_judge *judge, size_t row, const ranking *experts,
                        const uint32_t *picks)
{
    const td_route_op *route = &judge->op->route;
    const size_t members = route->experts / TD_MAX(route->groups, 1);
    standing standings[TD_MAX_EXPERT_GROUPS] = {{true, true}};
    rank_groups(route, experts, standings);
    bool is_taken[TD_MAX_EXPERTS] = {false};
    for (size_t p = 0; p < route->picks; p++) {
        if (is_taken[picks[p]] || !standings[picks[p] / members].is_possible)
            td_judge_fail(judge, "row %zu, pick %zu is expert %u, which is ruled out", row, p,
                          picks[p]);
        is_taken[picks[p]] = true;
        for (size_t e = 0; e < route->experts; e++) {
            if (!is_taken[e] && standings[e / members].is_sure &&
                surely_precedes(experts, e, picks[p]))
                td_judge_fail(judge, "row %zu, pick %zu is expert %u, but %zu comes first", row, p,
                              picks[p], e);
        }
    }
}

static void expect_weights(const td_judge *judge, size_t row, const double *scores,
                           const uint32_t *picks)
{
    const td_route_op *route = &judge->op->route;
    const float *expert_scales = td_judge_vector(judge, route->expert_scales);
    td_written weights = td_judge_output(judge, "weights", (td_rows){route->weights, route->picks});
    double total = 0;
    for (size_t p = 0; p < route->picks; p++)
        total += scores[picks[p]];
    for (size_t p = 0; p < route->picks; p++) {
        double scale = route->scale != 0 ? route->scale : 1;
        if (expert_scales)
            scale *= expert_scales[picks[p]];
        td_expect(&weights, row, p, scores[picks[p]] / (route->renormalise ? total : 1) * scale,
                  TD_FEW_ROUNDINGS * fabs(scale));
    }
}

/* A row of NaN may pick any experts that there are. */
void td_judge_route(const td_judge *judge)
{
    const td_route_op *route = &judge->op->route;
    const uint32_t *result = td_fixture_result(judge->fixture, route->expert_map);
    memcpy(td_fixture_image(judge->fixture, route->expert_map), result,
           sizeof(uint32_t) * judge->count * route->picks);
    for (size_t row = 0; row < judge->count; row++) {
        const float *logits = td_judge_input(judge, judge->op->in, row);
        const uint32_t *picks = result + row * route->picks;
        for (size_t p = 0; p < route->picks; p++) {
            if (picks[p] >= route->experts)
                td_judge_fail(judge, "row %zu, pick %zu is 0x%08x, no expert", row, p, picks[p]);
        }
        double scores[TD_MAX_EXPERTS] = {0};
        ranking experts = {0};
        score(route, logits, scores);
        rank_experts(judge, logits, scores, &experts);
        if (!isnan(scores[0]))
            check_picks(judge, row, &experts, picks);
        expect_weights(judge, row, scores, picks);
    }
}
