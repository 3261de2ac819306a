/* Queueing a step that is cut into stages; order.h has the picture. For each stage of the main rows
 * in turn it waits for the CPU's job that they need, lets visitors join them, and queues the stage
 * and its attention. A stage of the side batch may follow. Every wait comes as late as it can, with
 * other work queued on the device meanwhile. */
#include <string.h>

#include "sched/order_state.h"

/* A counting sort by the stage that each visitor enters. While it fills the arrays,
 * stage_starts[s + 1] is the next place for stage s, and so ends as the start of stage s + 1. */
static void sort_visitors(td_order *order)
{
    td_plan *step = order->step;
    uint32_t stages = order->sched->limits.layer_count + 1, *next = order->stage_starts + 1;
    memset(order->stage_starts, 0, (stages + 1) * sizeof(uint32_t));
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        if (e->is_visitor)
            next[td_stage_after(e->resume_layer)]++;
    }
    for (uint32_t stage = 0, before = 0; stage < stages; stage++) {
        uint32_t count = next[stage];
        next[stage] = before;
        before += count;
    }
    for (td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        if (!e->is_visitor)
            continue;
        uint32_t at = next[td_stage_after(e->resume_layer)]++;
        order->visitor_entries[at] = e;
        order->visitor_requests[at] = e->request;
    }
}

/* The latest job that any visitor parked before this stage waits for. */
static uint64_t latest_job(const td_order *order, uint32_t stage)
{
    uint64_t job = 0;
    for (uint32_t i = order->stage_starts[stage]; i < order->stage_starts[stage + 1]; i++)
        job = TD_MAX(job, order->visitor_entries[i]->host_job);
    return job;
}

static tandem_status wait_for_host(td_order *order, const td_host_wait *wait, tandem_error *err)
{
    TD_TRY(td_start_jobs(order, wait->hand_off, err));
    return td_await_jobs(order, wait->job, err);
}

/* Puts the side batch in `batch`: the visitors that have come this far together, and those that
 * were parked here. It waits for the CPU. */
static tandem_status add_side_batch(td_order *order, td_stage_batch *batch, tandem_error *err)
{
    uint32_t first = order->stage_starts[batch->stage], end = order->stage_starts[batch->stage + 1];
    TD_TRY(wait_for_host(order, &order->side, err));
    TD_TRY(td_await_jobs(order, latest_job(order, batch->stage), err));
    for (uint32_t i = first; i < end; i++)
        order->side_tokens += order->visitor_entries[i]->tokens;
    batch->visitor_count = end;
    batch->visitor_tokens = order->side_tokens;
    return TANDEM_OK;
}

/* Gives the CPU as long as possible to finish `job` without idling the device: until that has only
 * its latest stage left, which comes after `two_back`. With no main rows there is nothing else to
 * do, and it waits. */
static tandem_status allow_time_for(td_order *order, uint64_t job, bool has_main, uint64_t two_back,
                                    tandem_error *err)
{
    if (job > order->sched->host_done)
        TD_TRY(td_poll_jobs(order, err));
    if (job <= order->sched->host_done)
        return TANDEM_OK;
    TD_TRY(td_start_jobs(order, TD_SUB_OR_ZERO(order->hand_offs_in, 1), err));
    TD_TRY(td_order_wait(order, TD_TIMELINE_DEVICE, two_back, true, err));
    if (!has_main)
        TD_TRY(td_await_jobs(order, job, err));
    return td_poll_jobs(order, err);
}

/* Puts the visitors parked here whose attention is done in `batch`. The others stay parked. */
static tandem_status add_riders(td_order *order, td_stage_batch *batch, uint64_t two_back,
                                tandem_error *err)
{
    TD_TRY(allow_time_for(order, latest_job(order, batch->stage), batch->has_main, two_back, err));
    uint32_t first = order->stage_starts[batch->stage], end = order->stage_starts[batch->stage + 1];
    batch->visitors = order->visitor_requests + first;
    for (uint32_t i = first; i < end; i++) {
        td_entry *entry = order->visitor_entries[i];
        if (entry->host_job > order->sched->host_done) {
            td_entry_park(entry, entry->resume_layer);
            continue;
        }
        uint32_t at = first + batch->visitor_count++;
        order->visitor_entries[at] = entry;
        order->visitor_requests[at] = entry->request;
        batch->visitor_tokens += entry->tokens;
    }
    return TANDEM_OK;
}

/* Queues the stage and the main rows' attention after it. *serial is the stage's, if it
 * has rows. */
static tandem_status queue_batch(td_order *order, const td_stage_batch *batch, uint64_t *serial,
                                 tandem_error *err)
{
    if (!batch->has_main && batch->visitor_count == 0)
        return TANDEM_OK;
    uint64_t must_start = TD_SUB_OR_ZERO(order->hand_offs_in + 1, TD_MAX_HAND_OFFS);
    TD_TRY(td_start_jobs(order, must_start, err)); /* so that the ring has room */
    TD_TRY(order->machine->dense(order->self, batch, serial, err));
    if (batch->stage == order->sched->limits.layer_count)
        return TANDEM_OK;
    if (td_hands_off_main(batch) || batch->visitor_count > 0)
        td_add_hand_off(order, batch, *serial);
    if (!batch->has_main)
        return TANDEM_OK;

    /* Streaming pages keeps this thread busy, so the CPU gets its work first. */
    if (batch->step->main.streamed_pages > 0)
        TD_TRY(td_start_jobs(order, order->hand_offs_in, err));
    return order->machine->attend(order->self, batch->step, batch->stage, err);
}

/* Whether the side batch, whose next stage is `side_stage`, takes `stage` with the main rows. */
static bool side_joins_main(const td_plan *step, uint32_t side_stage, uint32_t stage,
                            uint32_t layers)
{
    return side_stage == stage && side_stage < step->side_end &&
           (step->schedule == TD_SCHEDULE_SPLIT || stage == 0 || stage == layers);
}

/* Whether it takes its next stage alone, just after the main rows' `stage`. */
static bool side_follows_main(const td_plan *step, uint32_t side_stage, uint32_t stage,
                              uint32_t layers)
{
    return side_stage > 0 && side_stage < TD_MIN(step->side_end, layers) &&
           side_stage * step->stride % layers == stage;
}

tandem_status td_queue_stages(td_order *order, uint64_t *end, tandem_error *err)
{
    const td_plan *step = order->step;
    uint32_t layers = order->sched->limits.layer_count, side_stage = step->side_first;
    uint64_t serials[2] = {0}; /* of the main rows' latest two stages, by parity */
    sort_visitors(order);
    order->side_tokens = 0;
    order->main = order->side = (td_host_wait){0};

    for (uint32_t stage = 0; stage <= layers; stage++) {
        td_stage_batch batch = {.step = step,
                                .stage = stage,
                                .has_main = step->main.rows > 0,
                                .visitors = order->visitor_requests};
        TD_TRY(td_poll_transfers(order, err));
        TD_TRY(wait_for_host(order, &order->main, err));
        if (step->visitors_ride) {
            TD_TRY(add_riders(order, &batch, serials[stage % 2], err));
        } else if (side_joins_main(step, side_stage, stage, layers)) {
            TD_TRY(add_side_batch(order, &batch, err));
            side_stage++;
        }
        TD_TRY(queue_batch(order, &batch, &serials[stage % 2], err));

        if (!step->visitors_ride && side_follows_main(step, side_stage, stage, layers)) {
            td_stage_batch side = {
                .step = step, .stage = side_stage++, .visitors = order->visitor_requests};
            uint64_t serial;
            TD_TRY(add_side_batch(order, &side, err));
            TD_TRY(queue_batch(order, &side, &serial, err));
        }
    }
    TD_TRY(order->machine->head(order->self, step, end, err));
    return td_start_jobs(order, order->hand_offs_in, err);
}
