/* Planning a step. The decisions come in this order, and each takes from what the others left:
 *
 *   1. policy/summary.c  sums up who is running, and where their pages are
 *   2. policy/choose.c   chooses the schedule, and the load that the host should have
 *   3. policy/turns.c    may have a large cohort make way, in a step with no other work
 *   4. policy/migrate.c  moves requests between the pools, towards that load
 *   5. decode.c          gives each decode a row, and preempts if pages run out
 *   6. prefill.c         admits requests, and fills the step up with their prompts
 *   7. policy/drafts.c   gives the decodes drafts to verify, if there was no prompt
 *   8. policy/share.c    has the device attend to some of their host pages
 *
 * A leg of a long chunk (pause.c) may then take the plan's place, which is made afresh next time.
 * Last, the step's time is predicted, so that the costs can be corrected by what it
 * really takes. */
#include "sched/planner.h"
#include "sched/policy/pace.h"

/* Behind a step in flight only plain device work is queued. Preempting or moving would touch pages
 * in use, and a step with host rows keeps its submitter busy, which would delay the tokens of the
 * step before. Drafts follow a token that is known, so a step that would have some waits too. */
static bool can_queue_behind(const td_plan *plan)
{
    return plan->is_whole && plan->main.streamed_pages <= 0 && plan->preemptions == 0 &&
           plan->migration_count == 0 && plan->drafts.count == 0;
}

/* Queueing ahead saves nothing beside a long step, and a request that arrives would wait for two.
 */
static bool steps_are_long(const td_sched *sched)
{
    return sched->limits.max_gap_ns > 0 && sched->pace.latest_ns > sched->limits.max_gap_ns / 2;
}

/* For a plan that found nothing to do: whether the pages that are missing may be those that waiting
 * requests have taken for their prefixes. */
static bool is_blocked_by_prefixes(const td_sched *sched)
{
    bool has_work = false, has_prefixes = false;
    for (const td_sched_request *r = sched->oldest; r; r = r->newer) {
        if (td_request_ready(r) > 0)
            has_work = true;
        if (r->state == TD_REQUEST_WAITING && r->computed > 0)
            has_prefixes = true;
    }
    return has_work && has_prefixes;
}

/* Nothing is queued behind the step that draws a request's first token past the short context. So
 * that step has ended by now, and its owner has had the chance to end the request instead. */
static bool any_is_outgrown(const td_sched *sched)
{
    if (sched->limits.short_context == 0)
        return false;
    for (const td_sched_request *r = sched->oldest; r && r->state == TD_REQUEST_RUNNING;
         r = r->newer) {
        if (td_is_outgrown(sched, r))
            return true;
    }
    return false;
}

td_step_shape td_shape_so_far(const td_planner *planner)
{
    const td_plan *plan = planner->plan;
    td_step_shape shape = {
        .choice = plan->policy.choice, .main = plan->main, .visitors = planner->visitors};
    if (planner->visitors.rows <= 0)
        shape.choice = (td_choice){plan->is_whole ? TD_SCHEDULE_DEVICE_ONLY : TD_SCHEDULE_SPLIT, 1};

    /* Visitors take the first stage and the last together with the main rows. */
    uint32_t first = TD_MAX(plan->side_first, 1);
    uint32_t end = TD_MIN(plan->side_end, planner->sched->limits.layer_count);
    shape.side_stages = TD_SUB_OR_ZERO(end, first);
    return shape;
}

static double migrations_ns(const td_sched *sched, const td_plan *plan)
{
    double mean_pages = 0;
    for (uint32_t i = 0; i < plan->migration_count; i++)
        mean_pages += sched->group_shares[plan->migrations[i].move.group];
    return mean_pages * (sched->limits.layer_count * td_page_move_ns(sched));
}

/* The plan does `share` of the work that its rows have in all the stages. */
static void predict(const td_planner *planner, double share)
{
    const td_sched *sched = planner->sched;
    td_plan *plan = planner->plan;
    td_step_shape shape = td_shape_so_far(planner);
    plan->schedule = shape.choice.schedule;
    if (planner->has_prefill || planner->rationed)
        plan->size = share * td_step_size(sched, &shape);
    if (!sched->has_costs)
        return;
    if (plan->entry_count)
        plan->predicted = td_forecast_step(sched, &shape);
    for (td_cost_kind kind = 0; kind < TD_COST_KINDS; kind++)
        plan->predicted.ns[kind] *= share;

    /* Migrations run beside the step, which lasts as long as the slower of the two. */
    double moves_ns = migrations_ns(sched, plan);
    if (moves_ns > td_estimate_ns(&plan->predicted))
        plan->predicted = (td_estimate){{[TD_COST_BUS] = moves_ns}};

    /* An idle device takes a hand-off to start. */
    if (sched->steps_in_flight == 0)
        plan->predicted.ns[TD_COST_HAND_OFF] +=
            sched->costs.tables.hand_off_ns * sched->costs.scales[TD_COST_HAND_OFF];
    plan->predicted_ns = (uint64_t)td_estimate_ns(&plan->predicted);
}

static td_planner start_planner(const td_sched *sched, td_plan *plan)
{
    td_planner planner = {
        .sched = sched,
        .plan = plan,
        .rows_left = sched->pause.entry.request ? sched->limits.pause_rows : sched->limits.max_rows,
        .slots_left = sched->free_slot_count,
        .attended_left = sched->limits.max_attended,
    };
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++) {
        for (td_tier tier = 0; tier < TD_TIERS; tier++)
            planner.free[group][tier] = td_pool_available(&sched->kv.pools[group][tier]);
    }
    if (td_kv_has_states(&sched->kv)) /* a slot is of no use without one */
        planner.slots_left =
            TD_MIN(planner.slots_left, planner.free[TD_STATE_GROUP][TD_TIER_DEVICE]);
    return planner;
}

static void clear_plan(const td_sched *sched, td_plan *plan)
{
    *plan = (td_plan){.is_whole = true,
                      .policy = sched->policy,
                      .entries = plan->entries,
                      .searches = plan->searches,
                      .migrations = plan->migrations};
}

static void replace_by_leg(const td_planner *ordinary)
{
    double longest_ns = td_leg_ns(ordinary);
    clear_plan(ordinary->sched, ordinary->plan);
    td_planner planner = start_planner(ordinary->sched, ordinary->plan);
    double share = td_plan_leg(&planner, ordinary, longest_ns);
    predict(&planner, share);
}

bool td_sched_plan(const td_sched *sched, td_plan *plan)
{
    clear_plan(sched, plan);
    if (sched->must_drain || sched->steps_in_flight == TD_MAX_STEPS_IN_FLIGHT ||
        (sched->steps_in_flight && steps_are_long(sched)))
        return false;

    /* The restart is a step with no work, so that no decision below meets such a request. */
    if (any_is_outgrown(sched)) {
        plan->schedule = TD_SCHEDULE_DEVICE_ONLY;
        plan->restarts_outgrown = true;
        return true;
    }

    td_planner planner = start_planner(sched, plan);
    td_summarise_batch(&planner);
    td_choose(&planner);
    if (td_plan_yield(&planner)) {
        plan->schedule = TD_SCHEDULE_DEVICE_ONLY;
        return sched->steps_in_flight == 0; /* they may be using the yielder's pages */
    }
    td_plan_moves(&planner);
    if (!planner.only_moves)
        td_plan_decodes(&planner);
    if (plan->preemptions == 0 && !planner.only_moves) {
        bool prefill_is_left = td_plan_prefills(&planner);
        td_plan_drafts(&planner);
        td_plan_shared_attention(&planner);
        if (!prefill_is_left && plan->migration_count == 0)
            td_plan_refill(&planner);
    }
    if (td_leg_is_due(&planner)) {
        replace_by_leg(&planner);
        return sched->steps_in_flight == 0;
    }
    if (sched->steps_in_flight && !can_queue_behind(plan))
        return false;
    predict(&planner, 1);
    if (plan->entry_count > 0 || plan->migration_count > 0 || plan->preemptions > 0)
        return true;
    plan->drops_prefixes =
        sched->steps_in_flight == 0 && !sched->fetching && is_blocked_by_prefixes(sched);
    return plan->drops_prefixes;
}
