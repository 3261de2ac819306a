/* A chunk that pauses between layers. Weights or pages that stream cost their bytes over the bus
 * however few the rows, so a small chunk would keep the token gap only by reading its prompt very
 * slowly. The chunk stays large instead, and runs in *legs* of a few stages. Each leg is a step
 * with that one entry, and ordinary steps take turns with them:
 *
 *   | stages 0-3 | decodes | stages 4-7 | decodes | ... | stages 28-32 | decodes |
 *                \__________ gap _______/
 *
 * A long chunk that nobody waits for runs in legs too, so that a request that arrives or is
 * cancelled need not wait for all of it.
 *
 * One chunk is under way at a time. It gives no output, so a prompt's last row follows as a decode.
 * Its rows stay on the device, and the steps in between have at most `pause_rows`, for which the
 * machine makes room. Its request counts them as issued only after the last leg, and none of its
 * pages moves before that. */
#include <math.h>

#include "sched/planner.h"
#include "sched/policy/pace.h"

/* A leg takes at least this share of the step that it alternates with, even if the gap is lost. */
#define LEAST_LEG_SHARE 0.25

/* A leg that nobody waits for takes this many gaps, since each restarts the flow over the bus. */
#define LONE_LEG_GAPS 2

/* For one stage to fit a gap, a chunk may shrink to this part of the rows that a step can have. */
#define LEAST_CHUNK_SHARE 8U

static double chunk_size(const td_sched *sched, const td_work *chunk)
{
    td_step_shape shape = {.choice = {TD_SCHEDULE_DEVICE_ONLY, 1}, .main = *chunk};
    return td_step_size(sched, &shape);
}

static double stage_ns(const td_sched *sched, const td_work *chunk)
{
    return td_pace_bound_ns(sched, chunk_size(sched, chunk)) / sched->limits.pause_stages;
}

static double stage_ns_for(const td_sched *sched, const td_sched_request *request, uint32_t rows)
{
    td_work chunk = {0};
    td_add_chunk_work(sched, request, rows, &chunk);
    return stage_ns(sched, &chunk);
}

double td_leg_ns(const td_planner *planner)
{
    const td_sched *sched = planner->sched;
    double gap_ns = (double)sched->limits.max_gap_ns;
    if (planner->plan->entry_count == 0)
        return gap_ns > 0 ? LONE_LEG_GAPS * gap_ns : INFINITY;
    if (planner->summary.host.rows > 0)
        gap_ns /= td_steps_per_token(planner->plan->policy.choice, sched->limits.layer_count);
    td_step_shape shape = td_shape_so_far(planner);
    double step_ns = td_pace_bound_ns(sched, td_step_size(sched, &shape));
    return TD_MAX(gap_ns - step_ns, LEAST_LEG_SHARE * step_ns);
}

static bool streams(const td_sched *sched, const td_sched_request *request, uint32_t rows)
{
    uint32_t stream_rows = sched->limits.stream_rows;
    return td_kv_uses_host(&sched->kv, &request->kv) || (stream_rows > 0 && rows >= stream_rows);
}

uint32_t td_rows_in_legs(const td_planner *planner, const td_sched_request *request, uint32_t rows)
{
    const td_sched *sched = planner->sched;
    const td_sched_limits *limits = &sched->limits;
    bool is_awaited = planner->plan->entry_count > 0;
    rows = TD_MIN(rows, TD_SUB_OR_ZERO(td_request_ready(request), 1 + request->scores_left));
    if (rows == 0 || limits->max_gap_ns == 0 || planner->running >= limits->pause_rows)
        return 0;

    /* Beside other rows, a small chunk costs no more for each of its own unless it streams. */
    if (is_awaited && !streams(sched, request, rows))
        return 0;
    if (planner->has_prefill && !td_is_awaited(planner))
        return 0;
    double longest_ns = td_leg_ns(planner);
    if (stage_ns_for(sched, request, rows) * limits->pause_stages <= longest_ns)
        return 0;

    uint32_t least = TD_MAX(limits->max_rows / LEAST_CHUNK_SHARE, limits->stream_rows);
    while (is_awaited && td_fewer_rows(rows) > least &&
           stage_ns_for(sched, request, rows) + rows * sched->pace.reading_ns > longest_ns)
        rows = td_fewer_rows(rows);
    return rows;
}

bool td_leg_is_due(const td_planner *planner)
{
    const td_sched *sched = planner->sched;
    const td_plan *plan = planner->plan;
    if (!sched->pause.entry.request && !planner->first_leg.request)
        return false;
    return !sched->pause.had_turn ||
           (plan->entry_count == 0 && plan->migration_count == 0 && plan->preemptions == 0);
}

/* Gives the leg as many stages as fit, and returns their number. A drafter reads the whole chunk
 * after the last. */
static uint32_t cut_leg(const td_sched *sched, td_plan *plan, double longest_ns)
{
    td_entry *leg = plan->entries;
    uint32_t first = td_stage_after(leg->resume_layer), left = sched->limits.pause_stages - first;
    double fitting = longest_ns / TD_MAX(stage_ns(sched, &plan->main), 1);
    uint32_t stages = (uint32_t)TD_MIN(TD_MAX(fitting, 1), left);
    double last_leg_ns = left * stage_ns(sched, &plan->main) + leg->count * sched->pace.reading_ns;
    if (stages == left && left > 1 && last_leg_ns > longest_ns)
        stages--;
    leg->park_layer = stages < left ? first + stages - 1 : TD_NO_LAYER;
    return stages;
}

double td_plan_leg(td_planner *planner, const td_planner *ordinary, double longest_ns)
{
    const td_sched *sched = planner->sched;
    td_plan *plan = planner->plan;
    if (sched->pause.entry.request) {
        plan->entries[plan->entry_count++] = sched->pause.entry;
        plan->main = sched->pause.work;
    } else {
        td_add_entry(planner, ordinary->first_leg);
        plan->passed = ordinary->first_leg_passes;
        plan->passed_rows = ordinary->first_leg.count;
    }
    planner->has_prefill = true;
    return (double)cut_leg(sched, plan, longest_ns) / sched->limits.pause_stages;
}
