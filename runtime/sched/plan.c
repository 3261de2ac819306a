/* Planning a step: who is there, which schedule, who moves, then decodes, then prefill. */
#include "sched/planner.h"

/* Behind a step in flight only plain device work is queued. Preempting or moving would touch pages
 * in use, and a step with host rows keeps its submitter busy, which would delay the tokens before.
 */
static bool can_queue_behind(const td_plan *plan)
{
    return plan->is_whole && plan->main.streamed_pages <= 0 && plan->preemptions == 0 &&
           plan->migration_count == 0;
}

/* Whether work is held up by pages that only waiting requests keep. */
static bool is_blocked_by_prefixes(const td_sched *sched)
{
    bool has_work = false, has_prefixes = false;
    for (const td_sched_request *r = sched->oldest; r; r = r->newer) {
        has_work |= td_request_ready(r) > 0;
        has_prefixes |= r->state == TD_REQUEST_WAITING && r->computed > 0;
    }
    return has_work && has_prefixes;
}

td_step_shape td_shape_so_far(const td_planner *planner)
{
    const td_plan *plan = planner->plan;
    td_step_shape shape = {plan->policy.choice, plan->main, .visitors = planner->visitors};
    if (planner->visitors.rows <= 0)
        shape.choice = (td_choice){plan->is_whole ? TD_SCHEDULE_DEVICE_ONLY : TD_SCHEDULE_SPLIT, 1};

    /* The first stage and the last ride with the main rows. */
    shape.side_stages = TD_SUB_OR_ZERO(TD_MIN(plan->side_end, planner->sched->limits.layer_count),
                                       TD_MAX(plan->side_first, 1));
    return shape;
}

static void predict(const td_planner *planner)
{
    const td_sched *sched = planner->sched;
    td_plan *plan = planner->plan;
    td_step_shape shape = td_shape_so_far(planner);
    plan->schedule = shape.choice.schedule;
    if (!sched->has_costs)
        return;
    if (plan->entry_count)
        plan->predicted = td_forecast_step(sched, &shape);
    double moves_ns = 0;
    for (uint32_t i = 0; i < plan->migration_count; i++)
        moves_ns += sched->group_shares[plan->migrations[i].move.group];
    moves_ns *= sched->limits.layer_count * td_page_move_ns(sched);
    if (moves_ns > td_estimate_ns(&plan->predicted))
        plan->predicted = (td_estimate){{[TD_COST_BUS] = moves_ns}};
    if (sched->steps_in_flight == 0)
        plan->predicted.ns[TD_COST_HAND_OFF] +=
            sched->costs.tables.hand_off_ns * sched->costs.scales[TD_COST_HAND_OFF];
    plan->predicted_ns = (uint64_t)td_estimate_ns(&plan->predicted);
}

bool td_sched_plan(const td_sched *sched, td_plan *plan)
{
    *plan = (td_plan){.is_whole = true,
                      .policy = sched->policy,
                      .entries = plan->entries,
                      .migrations = plan->migrations,
                      .copies = plan->copies};
    if (sched->must_drain || sched->steps_in_flight == TD_MAX_STEPS_IN_FLIGHT)
        return false;

    td_planner planner = {
        .sched = sched,
        .plan = plan,
        .rows_left = sched->limits.max_rows,
        .slots_left = sched->free_slot_count,
        .attended_left = sched->limits.max_attended,
    };
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        for (td_tier tier = 0; tier < TD_TIERS; tier++)
            planner.free[group][tier] =
                td_pool_free(&sched->kv.pools[group][tier]) + sched->kv.pools[group][tier].idle;
    }
    td_summarise_batch(&planner);
    td_choose(&planner);
    td_plan_moves(&planner);
    td_plan_decodes(&planner);
    if (plan->preemptions == 0 && !td_plan_prefills(&planner) && plan->migration_count == 0)
        td_plan_refill(&planner);
    if (sched->steps_in_flight && !can_queue_behind(plan))
        return false;
    predict(&planner);
    if (plan->entry_count > 0 || plan->migration_count > 0 || plan->preemptions > 0)
        return true;
    plan->drops_prefixes = sched->steps_in_flight == 0 && is_blocked_by_prefixes(sched);
    return plan->drops_prefixes;
}
