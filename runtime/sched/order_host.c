/* Passing rows to the CPU. No device signals another: this thread sees that a stage is done, and
 * only then gives the CPU its job.
 *
 *   the stage is queued  ->  a hand-off  ->  the stage is done  ->  a job  ->  the job is done
 *                            td_add_hand_off()                      td_start_jobs()
 *
 * Hand-offs and jobs each wait in a ring, and leave it in order. */
#include "sched/order_state.h"
#include "sched/policy/forecast.h"

static td_host_job *oldest_job(const td_order *order)
{
    return &order->jobs[order->jobs_out % order->job_capacity];
}

static tandem_status end_oldest_job(td_order *order, bool blocks, tandem_error *err)
{
    const td_host_job *job = oldest_job(order);
    uint64_t busy_ns = 0;
    TD_TRY(order->machine->wait(order->self, (td_mark){TD_TIMELINE_HOST, job->serial}, blocks,
                                &busy_ns, err));
    if (busy_ns) {
        order->host_predicted_ns += job->predicted_ns;
        order->host_busy_ns += (double)busy_ns;
    }
    td_sched_apply(order->sched, (td_event){TD_EVENT_HOST_DONE, .host_job = job->serial});
    order->jobs_out++;
    return TANDEM_OK;
}

tandem_status td_await_jobs(td_order *order, uint64_t serial, tandem_error *err)
{
    while (order->jobs_out < order->jobs_in && oldest_job(order)->serial <= serial)
        TD_TRY(end_oldest_job(order, true, err));
    return TANDEM_OK;
}

tandem_status td_poll_jobs(td_order *order, tandem_error *err)
{
    tandem_status status = TANDEM_OK;
    while (!status && order->jobs_out < order->jobs_in)
        status = end_oldest_job(order, false, err);
    return status == TANDEM_E_TIMEOUT ? TANDEM_OK : status;
}

bool td_hands_off_main(const td_stage_batch *batch)
{
    const td_load *load = &batch->step->main.attention[TD_TIER_HOST];
    return batch->has_main && load->tokens + load->pairs > 0;
}

void td_add_hand_off(td_order *order, const td_stage_batch *batch, uint64_t serial)
{
    order->hand_offs[order->hand_offs_in++ % TD_MAX_HAND_OFFS] = (td_hand_off){*batch, serial};
    if (td_hands_off_main(batch))
        order->main.hand_off = order->hand_offs_in;
    if (batch->visitor_count)
        order->side.hand_off = order->hand_offs_in;
}

/* For the oldest hand-off, whose stage is done. */
static tandem_status start_job(td_order *order, const td_stage_batch *batch, tandem_error *err)
{
    if (order->jobs_in - order->jobs_out == order->job_capacity)
        TD_TRY(end_oldest_job(order, true, err));
    uint64_t serial = 0, hand_off = ++order->hand_offs_out;
    TD_TRY(order->machine->host_attend(order->self, batch, &serial, err));

    td_load load = batch->has_main ? batch->step->main.attention[TD_TIER_HOST] : (td_load){0};
    load.rows += batch->visitor_count;
    load.tokens += batch->visitor_tokens;
    order->step->result.kv_reads[TD_TIER_HOST] += load.tokens;
    if (serial)
        order->jobs[order->jobs_in++ % order->job_capacity] =
            (td_host_job){serial, td_decode_attention_ns(order->sched, TD_TIER_HOST, load)};

    /* Whoever is waiting for the hand-off now waits for the job. */
    td_entry **entries = order->visitor_entries + (batch->visitors - order->visitor_requests);
    for (uint32_t i = 0; i < batch->visitor_count; i++)
        entries[i]->host_job = serial;
    if (order->main.hand_off == hand_off)
        order->main.job = serial;
    if (order->side.hand_off == hand_off)
        order->side.job = serial;
    return TANDEM_OK;
}

tandem_status td_start_jobs(td_order *order, uint64_t last, tandem_error *err)
{
    while (order->hand_offs_out < order->hand_offs_in) {
        const td_hand_off *next = &order->hand_offs[order->hand_offs_out % TD_MAX_HAND_OFFS];
        bool blocks = order->hand_offs_out < last;
        tandem_status status = td_order_wait(order, TD_TIMELINE_DEVICE, next->serial, blocks, err);
        if (status == TANDEM_E_TIMEOUT && !blocks)
            break;
        TD_TRY(status);
        TD_TRY(start_job(order, &next->batch, err));
    }
    return TANDEM_OK;
}
