/* How much prefill a step takes. A few rows ride almost free beside decodes, whose time goes into
 * reading the weights; many hold every decode up. */
#include <math.h>

#include "sched/planner.h"

#define LEAST_ROWS 16U

/* Prefill comes in bursts, so a chunk must exceed the mean need by this factor to keep up. */
#define HEADROOM 1.3

/* To keep to the gap limit while nobody waits for room, prefill may cost this many times its best.
 */
#define GAP_PREMIUM 1.25

/* Of the gap limit, for the noise in a step's time. */
#define GAP_SHARE 0.95

/* Prompts that could start or go on now; *is_backlog if others wait for room or a slot. */
static double count_prompts(const td_planner *planner, bool *is_backlog)
{
    const td_sched *sched = planner->sched;
    uint32_t taken[TD_MAX_GROUPS] = {0}, count = 0;
    const td_sched_request *request = planner->summary.first_waiting;
    for (; request && count < planner->slots_left; request = request->newer, count++) {
        bool fits = true;
        for (uint32_t group = 0; group < sched->kv.group_count; group++) {
            taken[group] += td_pages_to_admit(sched, request, group) + 1;
            fits &=
                taken[group] + planner->summary.owed[group] <= planner->free[group][TD_TIER_DEVICE];
        }
        if (!fits)
            break;
    }
    *is_backlog = request != NULL;
    return TD_MAX(count + (planner->summary.prefill_rows > 0), 1);
}

static double step_ns_with(const td_planner *planner, td_step_shape shape, uint32_t rows)
{
    shape.main.rows += rows;
    shape.main.attention[TD_TIER_DEVICE].pairs +=
        rows * td_tokens_seen(planner->sched, planner->summary.prefill_position + rows / 2);
    td_estimate estimate = td_forecast_step(planner->sched, &shape);
    return td_estimate_ns(&estimate);
}

static uint32_t smaller(uint32_t rows)
{
    return rows - TD_MAX(rows / 6, 1);
}

typedef struct economy {
    double decodes_ns;  /* a layer's dense time without prefill */
    double step_ns;     /* a layer's share of the step without it */
    double prompt_cost; /* requests in prefill, for each token that the step makes */
} economy;

/* The machine time that a prefill row costs: what it adds to the step, and the step that its prompt
 * spends holding pages without making tokens. */
static double cost_per_row(const td_planner *planner, const economy *e, uint32_t rows)
{
    double added = td_dense_ns(planner->sched, planner->plan->main.rows + rows) - e->decodes_ns;
    return (added + e->prompt_cost * (e->step_ns + added)) / rows;
}

uint32_t td_chunk_rows(const td_planner *planner)
{
    const td_sched *sched = planner->sched;
    const td_plan *plan = planner->plan;
    uint32_t most = planner->rows_left, layers = sched->limits.layer_count;
    if (!sched->has_costs || plan->entry_count == 0 || most <= LEAST_ROWS)
        return most;

    bool is_backlog;
    td_step_shape shape = td_shape_so_far(planner);
    double steps =
        planner->summary.host.rows > 0 ? td_steps_per_token(plan->policy.choice, layers) : 1;
    double tokens = planner->summary.device.rows + planner->summary.host.rows / steps;
    economy e = {td_dense_ns(sched, plan->main.rows), step_ns_with(planner, shape, 0) / layers,
                 count_prompts(planner, &is_backlog) / TD_MAX(tokens, 1)};
    uint32_t best = most;
    double least_cost = INFINITY;
    for (uint32_t rows = most; rows >= LEAST_ROWS; rows = smaller(rows)) {
        double cost = cost_per_row(planner, &e, rows);
        best = cost < least_cost ? rows : best;
        least_cost = TD_MIN(least_cost, cost);
    }

    /* A oversized's prefix crosses the bus for every chunk. */
    bool is_thrifty =
        is_backlog && !(planner->summary.oversized && planner->summary.prefill_rows > most);
    double keeps_up = HEADROOM * plan->policy.goal.prefill_rows;
    uint32_t rows = is_thrifty ? (uint32_t)TD_MIN(TD_MAX(best, keeps_up), most) : most;
    if (planner->gap_ns <= 0 || (is_thrifty && planner->summary.host.rows <= 0))
        return rows;

    /* Host rows were admitted on the promise of the gap; without them it must not cost much. */
    double budget = planner->gap_ns * GAP_SHARE / steps;
    while (smaller(rows) >= LEAST_ROWS && step_ns_with(planner, shape, rows) > budget &&
           (planner->summary.host.rows > 0 ||
            cost_per_row(planner, &e, smaller(rows)) <= GAP_PREMIUM * least_cost))
        rows = smaller(rows);
    return rows;
}
