/* How much prefill a step takes. A few rows ride almost free beside decodes, whose time goes into
 * reading the weights; many hold every decode up.
 *
 * While nobody waits for room, a prompt takes all the rows there are, for a quick first token. With
 * a backlog only throughput counts, and the chunk has the n rows that cost least each:
 *
 *   added   = dense(decodes + n) - dense(decodes)
 *   cost(n) = (added + idle x (step + added)) / n
 *
 * `step` is a layer's time without prefill. The second term charges for the prompts that hold pages
 * during the step and generate nothing: `idle` is their number over the tokens that the step
 * generates.
 *
 * Last, chunks shrink to keep the gap of the requests that decode. With some of those on the host,
 * a token takes several steps, and the forecast shares the gap among them. Otherwise a gap is one
 * step, which is sized by the measured pace (pace.h), under every schedule. */
#include <math.h>

#include "abi/dispatch.h"
#include "sched/planner.h"
#include "sched/policy/pace.h"

#define LEAST_ROWS 16U

/* Prefill comes in bursts, so a chunk must exceed the mean need by this factor to keep up. */
#define HEADROOM 1.3

/* Prefill gets this many rows in a step, whatever becomes of the gap. */
#define SURE_ROWS 4U

/* The share of the gap limit to aim for, which leaves room for the noise in a step's time. */
#define GAP_SHARE 0.95

typedef struct chunk_costs {
    const td_planner *planner;
    td_step_shape shape; /* without prefill */
    double decodes_ns, step_ns, idle;
} chunk_costs;

/* The prompts that could start or go on now, and at least 1. *is_backlog is set if others wait for
 * room or for a slot. */
static double count_prompts(const td_planner *planner, bool *is_backlog)
{
    const td_sched *sched = planner->sched;
    uint32_t taken[TD_MAX_GROUPS] = {0}, count = 0;
    const td_sched_request *request = planner->summary.first_waiting;
    for (; request && count < planner->slots_left; request = request->newer, count++) {
        bool fits = true;
        for (uint32_t group = 0; group < sched->kv.group_count; group++) {
            taken[group] += td_pages_to_admit(sched, request, group) + 1;
            if (taken[group] + planner->summary.owed[group] > planner->free[group][TD_TIER_DEVICE])
                fits = false;
        }
        if (!fits)
            break;
    }
    *is_backlog = request != NULL;
    if (planner->summary.prefill_rows > 0)
        count++;
    return TD_MAX(count, 1);
}

static double step_ns_with(const chunk_costs *c, uint32_t rows)
{
    const td_sched *sched = c->planner->sched;
    td_step_shape shape = c->shape;
    shape.main.rows += rows;
    shape.main.attention[TD_TIER_DEVICE].pairs +=
        rows * td_tokens_seen(sched, c->planner->summary.prefill_position + rows / 2);
    td_estimate estimate = td_forecast_step(sched, &shape);
    return td_estimate_ns(&estimate);
}

static double cost_per_row(const chunk_costs *c, uint32_t rows)
{
    double added = td_dense_ns(c->planner->sched, c->shape.main.rows + rows) - c->decodes_ns;
    return (added + c->idle * (c->step_ns + added)) / rows;
}

static uint32_t cheapest_rows(const chunk_costs *c, uint32_t most)
{
    uint32_t best = most;
    double least_cost = INFINITY;
    for (uint32_t rows = most; rows >= LEAST_ROWS; rows = td_fewer_rows(rows)) {
        double cost = cost_per_row(c, rows);
        if (cost < least_cost) {
            least_cost = cost;
            best = rows;
        }
    }
    return best;
}

/* A GPU multiplies whole tiles of rows, which a profile's curve is too smooth to show. A few rows
 * beyond the last would cost as much as a full one. */
static uint32_t to_whole_tiles(const td_plan *plan, uint32_t rows)
{
    uint32_t beyond = (plan->main.rows + rows) % TD_GEMM_MAX_INPUTS;
    bool is_few = beyond <= TD_GEMM_MAX_INPUTS / 4 && rows >= beyond + LEAST_ROWS;
    return is_few && plan->main.rows + rows > TD_GEMM_MAX_INPUTS ? rows - beyond : rows;
}

uint32_t td_chunk_rows(const td_planner *planner)
{
    const td_sched *sched = planner->sched;
    const td_batch_summary *summary = &planner->summary;
    const td_plan *plan = planner->plan;
    uint32_t most = planner->rows_left, layers = sched->limits.layer_count;
    if (!sched->has_costs || plan->entry_count == 0 || most <= LEAST_ROWS)
        return most;

    bool is_backlog, has_host_rows = summary->host.rows > 0;
    double steps_per_token = has_host_rows ? td_steps_per_token(plan->policy.choice, layers) : 1;
    double tokens = summary->device.rows + summary->host.rows / steps_per_token;
    chunk_costs c = {.planner = planner,
                     .shape = td_shape_so_far(planner),
                     .decodes_ns = td_dense_ns(sched, plan->main.rows),
                     .idle = count_prompts(planner, &is_backlog) / TD_MAX(tokens, 1)};
    c.step_ns = step_ns_with(&c, 0) / layers;
    uint32_t rows = most;

    /* An oversized request's prefix crosses the bus for every chunk, so those stay large. */
    bool saves = is_backlog && !(summary->oversized && summary->prefill_rows > most);
    if (saves) {
        uint32_t cheapest = cheapest_rows(&c, most);
        double keeps_up = HEADROOM * plan->policy.goal.prefill_rows;
        rows = to_whole_tiles(plan, (uint32_t)TD_MIN(TD_MAX(cheapest, keeps_up), most));
    }
    if (planner->gap_ns <= 0 || !has_host_rows)
        return rows;

    double longest_step_ns = planner->gap_ns * GAP_SHARE / steps_per_token;
    while (td_fewer_rows(rows) >= LEAST_ROWS && step_ns_with(&c, rows) > longest_step_ns)
        rows = td_fewer_rows(rows);
    return rows;
}

void td_add_chunk_work(const td_sched *sched, const td_sched_request *request, uint32_t rows,
                       td_work *work)
{
    work->rows += rows;
    work->attention[TD_TIER_DEVICE].pairs +=
        rows * td_tokens_seen(sched, request->issued + rows / 2);
    work->streamed_pages += td_host_tokens_seen(sched, request) / TD_PAGE_TOKENS;
}

/* The time that the step will seldom exceed, with a chunk of the request's added to it. */
static double bound_with(const td_planner *planner, const td_sched_request *request, uint32_t rows)
{
    td_step_shape shape = td_shape_so_far(planner);
    td_add_chunk_work(planner->sched, request, rows, &shape.main);
    return td_pace_bound_ns(planner->sched, td_step_size(planner->sched, &shape)) +
           rows * planner->sched->pace.reading_ns;
}

uint32_t td_rows_within_gap(const td_planner *planner, const td_sched_request *request,
                            uint32_t rows)
{
    double gap_ns = (double)planner->sched->limits.max_gap_ns;
    if (gap_ns <= 0 || !td_is_awaited(planner) || planner->summary.host.rows > 0)
        return rows;
    if (planner->sched->pause.entry.request) /* the other half is for its next leg */
        gap_ns /= 2;

    /* If the sure rows overrun the gap already, the step may overrun it twice as far.
     * Otherwise prompts would crawl for the sake of a limit that is not kept anyway. */
    uint32_t least = planner->has_prefill ? 0 : TD_MIN(rows, SURE_ROWS);
    double longest_ns = gap_ns;
    if (least > 0)
        longest_ns += 2 * TD_MAX(bound_with(planner, request, least) - gap_ns, 0);
    while (rows > least && bound_with(planner, request, rows) > longest_ns)
        rows = td_fewer_rows(rows);
    return TD_MAX(rows, least);
}
