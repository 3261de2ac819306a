#include "sched/order.h"

#include <string.h>

#include "base/alloc.h"
#include "sched/policy/forecast.h"

/* A dense batch whose rows go to the CPU once it is done. */
typedef struct hand_off {
    td_stage_batch batch;
    uint64_t serial;
} hand_off;

typedef struct host_job {
    uint64_t serial;
    double predicted_ns;
} host_job;

/* The migrations in one direction. */
typedef struct transfer {
    td_mark mark;
    uint32_t halves_left; /* to wait for */
} transfer;

/* The latest hand-off of some rows: its number, and once the CPU has it, its job. */
typedef struct latest_hand_off {
    uint64_t hand_off, job;
} latest_hand_off;

struct td_order {
    td_sched *sched;
    const td_machine *machine;
    void *self;

    td_plan plans[TD_MAX_STEPS_IN_FLIGHT];
    uint64_t ends[TD_MAX_STEPS_IN_FLIGHT]; /* on the device */
    uint32_t oldest;
    uint64_t last_end_ns;

    /* Of the latest step. Its visitors are sorted by the stage that they enter. */
    td_plan *step;
    td_entry **entries;
    td_sched_request **requests;
    uint32_t *stage_ends;
    double carried_tokens;
    latest_hand_off main, side;
    transfer transfers[TD_TIERS]; /* by where the pages go */

    /* Rings, with counts of what was ever put in and taken out. */
    hand_off hand_offs[TD_MAX_HAND_OFFS];
    uint64_t hand_offs_in, hand_offs_out;
    host_job *jobs;
    uint64_t jobs_in, jobs_out, job_capacity;
    double host_predicted_ns, host_busy_ns; /* of the jobs done since the last correction */
};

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
        .entries = (td_entry **)td_calloc(limits->max_running, sizeof(td_entry *)),
        .requests = (td_sched_request **)td_calloc(limits->max_running, sizeof(td_sched_request *)),
        .stage_ends = td_calloc(limits->layer_count + 2, sizeof(uint32_t)),
        .job_capacity = (uint64_t)limits->max_running + 2 * (uint64_t)TD_MAX_HAND_OFFS,
    };
    order->jobs = td_calloc(order->job_capacity, sizeof(host_job));
    bool stored = order->entries && order->requests && order->stage_ends && order->jobs;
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
    td_free((void *)order->entries);
    td_free((void *)order->requests);
    td_free(order->stage_ends);
    td_free(order->jobs);
    td_free(order);
}

static tandem_status wait_for(td_order *order, td_timeline_id timeline, uint64_t serial,
                              bool blocks, tandem_error *err)
{
    return serial
               ? order->machine->wait(order->self, (td_mark){timeline, serial}, blocks, NULL, err)
               : TANDEM_OK;
}

/* Waits for host jobs up to `serial`; with `looks_on`, also takes the later ones that are done. */
static tandem_status collect_jobs(td_order *order, uint64_t serial, bool looks_on,
                                  tandem_error *err)
{
    for (; order->jobs_out < order->jobs_in; order->jobs_out++) {
        const host_job *job = &order->jobs[order->jobs_out % order->job_capacity];
        bool blocks = job->serial <= serial;
        uint64_t busy_ns = 0;
        tandem_status status =
            blocks || looks_on
                ? order->machine->wait(order->self, (td_mark){TD_TIMELINE_HOST, job->serial},
                                       blocks, &busy_ns, err)
                : TANDEM_E_TIMEOUT;
        if (status)
            return status == TANDEM_E_TIMEOUT && !blocks ? TANDEM_OK : status;
        order->host_predicted_ns += busy_ns ? job->predicted_ns : 0;
        order->host_busy_ns += (double)busy_ns;
        td_sched_apply(order->sched, (td_event){TD_EVENT_HOST_DONE, .host_job = job->serial});
    }
    return TANDEM_OK;
}

static bool has_host_load(const td_plan *step)
{
    const td_load *load = &step->main.attention[TD_TIER_HOST];
    return load->tokens + load->pairs > 0;
}

static tandem_status start_job(td_order *order, const td_stage_batch *batch, tandem_error *err)
{
    if (order->jobs_in - order->jobs_out == order->job_capacity)
        TD_TRY(collect_jobs(order, order->jobs[order->jobs_out % order->job_capacity].serial, false,
                            err));
    uint64_t serial = 0, number = ++order->hand_offs_out;
    TD_TRY(order->machine->host_attend(order->self, batch, &serial, err));

    td_load load = batch->has_main ? batch->step->main.attention[TD_TIER_HOST] : (td_load){0};
    load.rows += batch->visitor_count;
    load.tokens += batch->visitor_tokens;
    order->step->decode_reads[TD_TIER_HOST] += load.tokens;
    if (serial)
        order->jobs[order->jobs_in++ % order->job_capacity] =
            (host_job){serial, td_decode_attention_ns(order->sched, TD_TIER_HOST, load)};
    td_entry **entries = order->entries + (batch->visitors - order->requests);
    for (uint32_t i = 0; i < batch->visitor_count; i++)
        entries[i]->host_job = serial;
    order->main.job = order->main.hand_off == number ? serial : order->main.job;
    order->side.job = order->side.hand_off == number ? serial : order->side.job;
    return TANDEM_OK;
}

/* Gives the CPU the first `count` hand-offs, waiting for the device if need be, and any later ones
 * that are ready. */
static tandem_status hand_over(td_order *order, uint64_t count, tandem_error *err)
{
    while (order->hand_offs_out < order->hand_offs_in) {
        const hand_off *next = &order->hand_offs[order->hand_offs_out % TD_MAX_HAND_OFFS];
        bool blocks = order->hand_offs_out < count;
        tandem_status status = wait_for(order, TD_TIMELINE_DEVICE, next->serial, blocks, err);
        if (status)
            return status == TANDEM_E_TIMEOUT && !blocks ? TANDEM_OK : status;
        TD_TRY(start_job(order, &next->batch, err));
    }
    return TANDEM_OK;
}

/* Starts each half of the step's migrations once the one before it is done. */
static tandem_status advance_transfers(td_order *order, uint32_t halves_to_leave, bool blocks,
                                       tandem_error *err)
{
    for (td_tier to = 0; to < TD_TIERS; to++) {
        transfer *t = &order->transfers[to];
        if (t->halves_left <= halves_to_leave)
            continue;
        tandem_status status = wait_for(order, t->mark.timeline, t->mark.serial, blocks, err);
        if (status == TANDEM_E_TIMEOUT && !blocks)
            continue;
        TD_TRY(status);
        t->mark.timeline = to == TD_TIER_DEVICE ? TD_TIMELINE_BUS : TD_TIMELINE_HOST_COPY;
        if (--t->halves_left)
            TD_TRY(order->machine->move(order->self, order->step, to, to, &t->mark.serial, err));
    }
    return TANDEM_OK;
}

static tandem_status start_transfers(td_order *order, tandem_error *err)
{
    const td_plan *step = order->step;
    for (uint32_t i = 0; i < step->migration_count; i++) {
        td_tier to = step->migrations[i].move.to.tier;
        transfer *t = &order->transfers[to];
        if (t->halves_left)
            continue;
        bool goes_down = to == TD_TIER_HOST;
        *t = (transfer){{goes_down ? TD_TIMELINE_BUS : TD_TIMELINE_HOST_COPY, 0}, 2};
        TD_TRY(order->machine->move(order->self, step, goes_down ? TD_TIER_DEVICE : TD_TIER_HOST,
                                    to, &t->mark.serial, err));
    }
    return TANDEM_OK;
}

/* A counting sort, after which stage s's visitors are from stage_ends[s] to stage_ends[s + 1]. */
static void sort_visitors(td_order *order)
{
    td_plan *step = order->step;
    uint32_t stages = order->sched->limits.layer_count + 1, *ends = order->stage_ends;
    memset(ends, 0, (stages + 1) * sizeof(*ends));
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++)
        ends[td_stage_after(e->resume_layer) + 1] += e->is_visitor;
    for (uint32_t stage = 1, before = 0; stage <= stages; stage++) {
        uint32_t count = ends[stage];
        ends[stage] = before;
        before += count;
    }
    for (td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        if (!e->is_visitor)
            continue;
        uint32_t at = ends[td_stage_after(e->resume_layer) + 1]++;
        order->entries[at] = e;
        order->requests[at] = e->request;
    }
}

static uint64_t latest_job(const td_order *order, uint32_t stage)
{
    uint64_t job = 0;
    for (uint32_t i = order->stage_ends[stage]; i < order->stage_ends[stage + 1]; i++)
        job = TD_MAX(job, order->entries[i]->host_job);
    return job;
}

static tandem_status wait_for_host(td_order *order, const latest_hand_off *l, tandem_error *err)
{
    TD_TRY(hand_over(order, l->hand_off, err));
    return collect_jobs(order, l->job, false, err);
}

/* The visitors that have come this far together, and those that were parked here. */
static tandem_status gather_all(td_order *order, td_stage_batch *batch, tandem_error *err)
{
    uint32_t stage = batch->stage;
    TD_TRY(wait_for_host(order, &order->side, err));
    TD_TRY(collect_jobs(order, latest_job(order, stage), false, err));
    for (uint32_t i = order->stage_ends[stage]; i < order->stage_ends[stage + 1]; i++)
        order->carried_tokens += order->entries[i]->tokens;
    batch->visitor_count = order->stage_ends[stage + 1];
    batch->visitor_tokens = order->carried_tokens;
    return TANDEM_OK;
}

/* The visitors parked here whose attention is done; the others stay. The answer is put off until
 * the device has only its latest batch left, which comes after `two_back`. */
static tandem_status gather_ready(td_order *order, td_stage_batch *batch, uint64_t two_back,
                                  tandem_error *err)
{
    const td_sched *sched = order->sched;
    uint64_t job = latest_job(order, batch->stage);
    if (job > sched->host_done)
        TD_TRY(collect_jobs(order, 0, true, err));
    if (job > sched->host_done) {
        TD_TRY(hand_over(order, TD_SUB_OR_ZERO(order->hand_offs_in, 1), err));
        TD_TRY(wait_for(order, TD_TIMELINE_DEVICE, two_back, true, err));
        TD_TRY(collect_jobs(order, batch->has_main ? 0 : job, true, err));
    }
    uint32_t first = order->stage_ends[batch->stage];
    batch->visitors = order->requests + first;
    for (uint32_t i = first; i < order->stage_ends[batch->stage + 1]; i++) {
        td_entry *entry = order->entries[i];
        if (entry->host_job > sched->host_done) {
            entry->park_layer = entry->resume_layer;
            continue;
        }
        order->entries[first + batch->visitor_count] = entry;
        order->requests[first + batch->visitor_count++] = entry->request;
        batch->visitor_tokens += entry->tokens;
    }
    return TANDEM_OK;
}

static tandem_status queue_batch(td_order *order, const td_stage_batch *batch, uint64_t *serial,
                                 tandem_error *err)
{
    if (!batch->has_main && batch->visitor_count == 0)
        return TANDEM_OK;
    bool is_last = batch->stage == order->sched->limits.layer_count;
    bool hands_main = batch->has_main && has_host_load(batch->step);
    TD_TRY(hand_over(order, TD_SUB_OR_ZERO(order->hand_offs_in + 1, TD_MAX_HAND_OFFS), err));
    TD_TRY(order->machine->dense(order->self, batch, serial, err));
    if (is_last)
        return TANDEM_OK;
    if (batch->has_main)
        TD_TRY(order->machine->attend(order->self, batch->step, batch->stage, err));
    if (!hands_main && batch->visitor_count == 0)
        return TANDEM_OK;
    order->hand_offs[order->hand_offs_in++ % TD_MAX_HAND_OFFS] = (hand_off){*batch, *serial};
    order->main.hand_off = hands_main ? order->hand_offs_in : order->main.hand_off;
    order->side.hand_off = batch->visitor_count ? order->hand_offs_in : order->side.hand_off;
    return TANDEM_OK;
}

static tandem_status queue_stages(td_order *order, uint64_t *end, tandem_error *err)
{
    const td_plan *step = order->step;
    uint32_t layers = order->sched->limits.layer_count, side = step->side_first;
    uint64_t serials[2] = {0}; /* of the latest two stages */
    sort_visitors(order);
    order->carried_tokens = 0;
    order->main = order->side = (latest_hand_off){0};
    for (uint32_t stage = 0; stage <= layers; stage++) {
        td_stage_batch batch = {step, stage, step->main.rows > 0, .visitors = order->requests};
        TD_TRY(advance_transfers(order, 1, false, err));
        TD_TRY(wait_for_host(order, &order->main, err));
        if (step->visitors_ride) {
            TD_TRY(gather_ready(order, &batch, serials[stage % 2], err));
        } else if (side == stage && side < step->side_end &&
                   (step->schedule == TD_SCHEDULE_SPLIT || stage == 0 || stage == layers)) {
            TD_TRY(gather_all(order, &batch, err));
            side++;
        }
        TD_TRY(queue_batch(order, &batch, &serials[stage % 2], err));

        bool has_extra = !step->visitors_ride && side > 0 &&
                         side < TD_MIN(step->side_end, layers) &&
                         side * step->stride % layers == stage;
        if (has_extra) {
            td_stage_batch extra = {step, side++, .visitors = order->requests};
            uint64_t serial;
            TD_TRY(gather_all(order, &extra, err));
            TD_TRY(queue_batch(order, &extra, &serial, err));
        }
    }
    TD_TRY(order->machine->head(order->self, step, end, err));
    return hand_over(order, order->hand_offs_in, err);
}

static tandem_status start_step(td_order *order, uint32_t turn, tandem_error *err)
{
    td_plan *step = order->step = &order->plans[turn];
    step->started_ns = order->machine->now_ns(order->self);
    order->ends[turn] = 0;
    TD_TRY(order->machine->begin(order->self, step, err));
    TD_TRY(start_transfers(order, err));
    if (step->entry_count == 0)
        return TANDEM_OK;
    if (step->is_whole)
        return order->machine->whole(order->self, step, &order->ends[turn], err);
    return queue_stages(order, &order->ends[turn], err);
}

static void learn(td_order *order, const td_plan *step)
{
    td_cost_model *costs = &order->sched->costs;
    if (!order->sched->has_costs)
        return;
    td_cost_model_correct(costs, &step->predicted, (double)step->actual_ns);
    td_cost_model_correct(costs, &(td_estimate){{[TD_COST_HOST] = order->host_predicted_ns}},
                          order->host_busy_ns);
    order->host_predicted_ns = order->host_busy_ns = 0;
}

static tandem_status finish_step(td_order *order, uint32_t turn, tandem_error *err)
{
    td_plan *step = &order->plans[turn];
    TD_TRY(advance_transfers(order, 1, true, err));
    TD_TRY(advance_transfers(order, 0, true, err));
    TD_TRY(wait_for(order, TD_TIMELINE_DEVICE, order->ends[turn], true, err));
    step->started_ns = TD_MAX(step->started_ns, order->last_end_ns);
    order->last_end_ns = order->machine->now_ns(order->self);
    step->actual_ns = order->last_end_ns - step->started_ns;
    step->decode_reads[TD_TIER_DEVICE] =
        step->main.attention[TD_TIER_DEVICE].tokens * order->sched->limits.layer_count;
    TD_TRY(order->machine->end(order->self, step, err));
    learn(order, step);
    td_sched_apply(order->sched, (td_event){TD_EVENT_STEP_DONE, .step = step});
    return TANDEM_OK;
}

tandem_status td_order_advance(td_order *order, const td_plan **out, tandem_error *err)
{
    *out = NULL;
    td_sched *sched = order->sched;
    TD_TRY(collect_jobs(order, 0, true, err));
    while (sched->steps_in_flight < TD_MAX_STEPS_IN_FLIGHT) {
        uint32_t turn = (order->oldest + sched->steps_in_flight) % TD_MAX_STEPS_IN_FLIGHT;
        if (td_sched_plan(sched, &order->plans[turn])) {
            td_sched_commit(sched, &order->plans[turn]);
            TD_TRY(start_step(order, turn, err));
        } else if (sched->steps_in_flight) {
            break;
        } else if (order->jobs_out == order->jobs_in) {
            return TANDEM_OK;
        } else {
            TD_TRY(collect_jobs(order, UINT64_MAX, false, err));
        }
    }
    uint32_t turn = order->oldest;
    order->oldest = (turn + 1) % TD_MAX_STEPS_IN_FLIGHT;
    TD_TRY(finish_step(order, turn, err));
    *out = &order->plans[turn];
    return TANDEM_OK;
}
