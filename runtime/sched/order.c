/* Steps from their planning to their end: up to two in flight, their migrations beside them, and
 * the correction of the costs by the time that they took. */
#include "base/alloc.h"
#include "sched/order_state.h"

td_order *td_order_create(td_sched *sched, const td_machine *machine, void *self)
{
    td_order *order = td_zalloc(sizeof(*order));
    if (!order)
        return NULL;
    const td_sched_limits *limits = &sched->limits;
    *order = (td_order){
        .sched = sched,
        .machine = machine,
        .self = self,
        .visitor_entries = (td_entry **)td_calloc(limits->max_running, sizeof(td_entry *)),
        .visitor_requests =
            (td_sched_request **)td_calloc(limits->max_running, sizeof(td_sched_request *)),
        .stage_starts = td_calloc(limits->layer_count + 2, sizeof(uint32_t)),
        .job_capacity = (uint64_t)limits->max_running + 2 * (uint64_t)TD_MAX_HAND_OFFS,
    };
    order->jobs = td_calloc(order->job_capacity, sizeof(td_host_job));
    bool stored =
        order->visitor_entries && order->visitor_requests && order->stage_starts && order->jobs;
    for (size_t i = 0; i < TD_COUNT(order->plans); i++)
        stored = stored && td_plan_init(&order->plans[i], sched);
    if (stored)
        return order;
    td_order_destroy(order);
    return NULL;
}

void td_order_destroy(td_order *order)
{
    if (!order)
        return;
    for (size_t i = 0; i < TD_COUNT(order->plans); i++)
        td_plan_destroy(&order->plans[i]);
    td_free((void *)order->visitor_entries);
    td_free((void *)order->visitor_requests);
    td_free(order->stage_starts);
    td_free(order->jobs);
    td_free(order);
}

void td_order_set_drafter(td_order *order, td_drafter_fn *drafter, void *self, double cost_share)
{
    td_draft_costs *costs = &order->sched->drafts.costs;
    costs->round_share = costs->first_round_share = cost_share;
    order->drafter = drafter;
    order->drafter_self = self;
}

/* Queues the half at `side`'s pool of the migrations to `to`. */
static tandem_status start_half(td_order *order, td_tier side, td_tier to, tandem_error *err)
{
    td_mark *mark = &order->transfers[to].mark;
    *mark = (td_mark){.timeline = side == TD_TIER_DEVICE ? TD_TIMELINE_BUS : TD_TIMELINE_HOST_COPY};
    return order->machine->move(order->self, order->step, side, to, &mark->serial, err);
}

static tandem_status start_transfers(td_order *order, tandem_error *err)
{
    const td_plan *step = order->step;
    for (uint32_t i = 0; i < step->migration_count; i++) {
        td_tier to = step->migrations[i].move.to.tier;
        if (order->transfers[to].halves_left)
            continue;
        order->transfers[to].halves_left = 2;
        TD_TRY(start_half(order, td_other_tier(to), to, err));
    }
    return TANDEM_OK;
}

/* Sees the end of the half under way in each transfer that has `halves_left`, and starts
 * the next. */
static tandem_status end_halves(td_order *order, uint32_t halves_left, bool blocks,
                                tandem_error *err)
{
    for (td_tier to = 0; to < TD_TIERS; to++) {
        td_transfer *t = &order->transfers[to];
        if (t->halves_left != halves_left)
            continue;
        tandem_status status = td_order_wait(order, t->mark.timeline, t->mark.serial, blocks, err);
        if (status == TANDEM_E_TIMEOUT && !blocks)
            continue;
        TD_TRY(status);
        if (--t->halves_left)
            TD_TRY(start_half(order, to, to, err));
    }
    return TANDEM_OK;
}

tandem_status td_poll_transfers(td_order *order, tandem_error *err)
{
    return end_halves(order, 2, false, err);
}

static tandem_status start_step(td_order *order, uint32_t turn, tandem_error *err)
{
    td_plan *step = order->step = &order->plans[turn];
    td_step_result *result = &step->result;
    result->started_ns = order->machine->now_ns(order->self);
    if (order->sched->steps_in_flight == 1)
        result->idle_ns = result->started_ns - order->last_end_ns;
    if (step->drafts.rounds > 0) {
        TD_TRY(order->drafter(order->drafter_self, step, err));
        result->drafting_ns = order->machine->now_ns(order->self) - result->started_ns;
        result->started_ns += result->drafting_ns;
    }
    order->end_serials[turn] = 0;
    order->owes_draw = step->draws_late;
    TD_TRY(order->machine->begin(order->self, step, err));
    TD_TRY(start_transfers(order, err));
    if (step->entry_count == 0)
        return TANDEM_OK;
    if (step->is_whole)
        return order->machine->whole(order->self, step, &order->end_serials[turn], err);
    return td_queue_stages(order, &order->end_serials[turn], err);
}

/* The CPU's jobs are timed apart, since a step's time says nothing of attention that it hides. */
static void correct_costs(td_order *order, const td_plan *step)
{
    td_cost_model *costs = &order->sched->costs;
    td_cost_model_correct(costs, &step->predicted, (double)step->result.duration_ns);
    td_cost_model_correct(costs, &(td_estimate){{[TD_COST_HOST] = order->host_predicted_ns}},
                          order->host_busy_ns);
    order->host_predicted_ns = order->host_busy_ns = 0;
}

static tandem_status finish_step(td_order *order, uint32_t turn, tandem_error *err)
{
    td_plan *step = &order->plans[turn];
    TD_TRY(end_halves(order, 2, true, err));
    TD_TRY(end_halves(order, 1, true, err));
    TD_TRY(td_order_wait(order, TD_TIMELINE_DEVICE, order->end_serials[turn], true, err));

    /* A step that was queued behind another started when that one ended. */
    td_step_result *result = &step->result;
    result->started_ns = TD_MAX(result->started_ns, order->last_end_ns);
    order->last_end_ns = order->machine->now_ns(order->self);
    result->duration_ns = order->last_end_ns - result->started_ns;
    result->kv_reads[TD_TIER_DEVICE] =
        step->main.attention[TD_TIER_DEVICE].tokens * order->sched->limits.layer_count;

    TD_TRY(order->machine->end(order->self, step, err));
    if (order->sched->has_costs)
        correct_costs(order, step);
    td_sched_apply(order->sched, (td_event){TD_EVENT_STEP_DONE, .step = step});
    return TANDEM_OK;
}

tandem_status td_order_advance(td_order *order, const td_plan **out, tandem_error *err)
{
    *out = NULL;
    td_sched *sched = order->sched;
    TD_TRY(td_poll_jobs(order, err));
    while (sched->steps_in_flight < TD_MAX_STEPS_IN_FLIGHT) {
        if (order->owes_draw) { /* the caller has had the tokens of all earlier steps */
            order->owes_draw = false;
            TD_TRY(order->machine->draw(order->self, order->step,
                                        &order->end_serials[order->oldest], err));
        }
        uint32_t turn = (order->oldest + sched->steps_in_flight) % TD_MAX_STEPS_IN_FLIGHT;
        if (td_sched_plan(sched, &order->plans[turn])) {
            td_sched_commit(sched, &order->plans[turn]);
            TD_TRY(start_step(order, turn, err));
        } else if (sched->steps_in_flight) {
            break;
        } else if (order->jobs_out == order->jobs_in) {
            return TANDEM_OK;
        } else {
            /* The pages that the next plan needs may be those that the CPU still reads. */
            TD_TRY(td_await_jobs(order, UINT64_MAX, err));
        }
    }
    uint32_t turn = order->oldest;
    order->oldest = (turn + 1) % TD_MAX_STEPS_IN_FLIGHT;
    TD_TRY(finish_step(order, turn, err));
    *out = &order->plans[turn];
    return TANDEM_OK;
}
