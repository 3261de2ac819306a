#include "diagnostics/simulate/replay.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/cli.h"
#include "engine/meter.h"
#include "os/thread.h"

typedef struct salt {
    char text[12];
} salt;

typedef struct run {
    sim_replay *replay;
    td_order *order;
    td_sched_request *requests;
    uint64_t *last_ns; /* by request: of its arrival, or its latest token */
    uint32_t arrived;  /* of the first turns, all before this index have */

    /* All texts are zeros, and each conversation has a salt of its own. */
    int32_t *tokens;
    salt *salts;

    td_meter meter;
    td_histogram planning;
    td_plan spare;
    uint64_t steps[TD_SCHEDULES];
    double reads[TD_TIERS];
} run;

static bool has_next_turn(const sim_workload *workload, uint32_t index)
{
    return index + 1 < workload->count && workload->requests[index + 1].follows;
}

static void arrive(run *r, uint32_t index, uint64_t now_ns)
{
    sim_replay *replay = r->replay;
    const sim_request *given = &replay->workload->requests[index];
    td_sched_request *next = &r->requests[index];
    uint32_t asked = given->prompt + TD_MAX(given->output, replay->max_tokens);
    *next = (td_sched_request){.known = given->prompt, .limit = TD_MIN(asked, replay->context) - 1};
    if (given->follows || has_next_turn(replay->workload, index)) {
        snprintf(r->salts[index].text, sizeof(r->salts[index].text), "%u", index);
        next->salt = given->follows ? next[-1].salt : r->salts[index].text;
        next->tokens = r->tokens;
    }

    /* A step that is planned ahead, or has drafts, may go past the end. */
    uint32_t longest = given->prompt + given->output + TD_MAX_STEPS_IN_FLIGHT + TD_MAX_DRAFTS;
    r->last_ns[index] = now_ns;
    if (!td_kv_sequence_init(&next->kv, replay->sched.kv.group_count, longest))
        cli_out_of_memory();
    td_meter_request(&r->meter, now_ns, given->prompt);
    td_sched_apply(&replay->sched, (td_event){TD_EVENT_ARRIVED, .request = next});
}

static void take_arrivals(run *r)
{
    const sim_workload *workload = r->replay->workload;
    for (; r->arrived < workload->count; r->arrived++) {
        const sim_request *given = &workload->requests[r->arrived];
        if (given->follows)
            continue;
        if (given->arrival_ns > r->replay->timed.now_ns)
            return;
        arrive(r, r->arrived, given->arrival_ns);
    }
}

static void deliver_entry(run *r, const td_entry *entry)
{
    sim_replay *replay = r->replay;
    td_sched_request *to = entry->request;
    uint64_t now_ns = replay->timed.now_ns, *last_ns = &r->last_ns[to - r->requests];
    uint32_t end = to->prompt + replay->workload->requests[to - r->requests].output, accepted = 0;
    if (entry->draft_count > 0) {
        accepted = sim_drafter_accepted(&replay->drafter, entry, end - to->known - 1);
        td_sched_apply(&replay->sched,
                       (td_event){TD_EVENT_VERIFIED, .entry = entry, .accepted = accepted});
    }
    for (uint32_t i = 0; i <= accepted; i++) {
        td_meter_token(&r->meter, now_ns, *last_ns, to->known == to->prompt + 1);
        *last_ns = now_ns;
    }
    if (to->known < end) {
        to->drafts.offer.on_order = replay->drafter.timed ? TD_MAX_DRAFTS : 0;
        return;
    }
    td_meter_completion(&r->meter, now_ns);
    td_sched_apply(&replay->sched, (td_event){TD_EVENT_ENDED, .request = to});
    if (to->state == TD_REQUEST_GONE)
        td_kv_sequence_destroy(&to->kv);
    if (has_next_turn(replay->workload, (uint32_t)(to - r->requests)))
        arrive(r, (uint32_t)(to - r->requests) + 1, now_ns);
}

static void deliver(run *r, const td_plan *step)
{
    sim_replay *replay = r->replay;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        if (e->new_tokens > 0 && e->request->state == TD_REQUEST_RUNNING)
            deliver_entry(r, e);
    }
    td_meter_step(&r->meter, step->predicted_ns, step->result.duration_ns);
    r->steps[step->schedule] += step->entry_count > 0;
    replay->stats.preemptions += step->preemptions;
    for (td_tier tier = 0; tier < TD_TIERS; tier++)
        r->reads[tier] += step->result.kv_reads[tier];
    for (uint32_t i = 0; i < step->migration_count; i++) {
        bool goes_down = step->migrations[i].move.to.tier == TD_TIER_HOST;
        replay->stats.pages_to_host += goes_down;
        replay->stats.pages_to_device += !goes_down;
    }
}

/* Planning changes nothing, so the next step's can be done once more, under the clock. */
static void time_planning(run *r)
{
    sim_replay *replay = r->replay;
    uint32_t running = replay->sched.limits.max_running - replay->sched.free_slot_count;
    replay->most_running = TD_MAX(replay->most_running, running);
    if (replay->timed_from == 0 || running < replay->timed_from)
        return;
    uint64_t start_ns = td_now_ns();
    if (td_sched_plan(&replay->sched, &r->spare))
        td_histogram_add(&r->planning, td_now_ns() - start_ns);
}

static tandem_status run_all(run *r, tandem_error *err)
{
    sim_replay *replay = r->replay;
    while (r->meter.completed < replay->workload->count) {
        take_arrivals(r);
        time_planning(r);
        const td_plan *step;
        TD_TRY(td_order_advance(r->order, &step, err));
        if (step)
            deliver(r, step);
        else if (replay->sched.oldest)
            return td_fail(err, TANDEM_E_INVALID,
                           "the scheduler found nothing to run; please report this as a bug");
        else
            replay->timed.now_ns =
                TD_MAX(replay->timed.now_ns, replay->workload->requests[r->arrived].arrival_ns);
    }
    return TANDEM_OK;
}

static void sum_up(const run *r)
{
    tandem_stats *stats = &r->replay->stats;
    td_meter_read(&r->meter, stats);
    stats->prediction_error = td_meter_prediction_error(&r->meter);
    stats->host_attention_share =
        r->reads[TD_TIER_HOST] / TD_MAX(r->reads[TD_TIER_HOST] + r->reads[TD_TIER_DEVICE], 1);
    stats->reused_prompt_tokens = r->replay->sched.reused_tokens;
    stats->device_only_steps = r->steps[TD_SCHEDULE_DEVICE_ONLY];
    stats->split_steps = r->steps[TD_SCHEDULE_SPLIT];
    stats->pipeline_steps = r->steps[TD_SCHEDULE_PIPELINE];
    stats->stride_steps = r->steps[TD_SCHEDULE_STRIDE];
    stats->overlap_steps = r->steps[TD_SCHEDULE_OVERLAP];
    stats->drafted_tokens = r->replay->sched.drafts.drafted;
    stats->accepted_tokens = r->replay->sched.drafts.accepted;
    r->replay->timed_plans = r->planning.total;
    r->replay->planning_ms = td_histogram_percentiles(&r->planning);
}

tandem_status sim_replay_run(sim_replay *replay, tandem_error *err)
{
    run *r = cli_calloc(1, sizeof(*r));
    r->replay = replay;
    r->requests = cli_calloc(replay->workload->count, sizeof(td_sched_request));
    r->last_ns = cli_calloc(replay->workload->count, sizeof(uint64_t));
    r->salts = cli_calloc(replay->workload->count, sizeof(salt));
    r->tokens = cli_calloc(sim_workload_longest(replay->workload) + TD_MAX_STEPS_IN_FLIGHT,
                           sizeof(int32_t));
    replay->timed.kv = &replay->sched.kv;
    r->order = td_order_create(&replay->sched, &sim_timed_calls, &replay->timed);
    if (!r->order || !td_plan_init(&r->spare, &replay->sched))
        cli_out_of_memory();
    if (replay->drafter.timed)
        sim_drafter_attach(&replay->drafter, r->order);
    tandem_status status = run_all(r, err);
    sum_up(r);

    for (uint32_t i = 0; i < r->arrived; i++)
        td_kv_sequence_destroy(&r->requests[i].kv);
    td_plan_destroy(&r->spare);
    td_order_destroy(r->order);
    free(r->requests);
    free(r->last_ns);
    free(r->salts);
    free(r->tokens);
    free(r);
    return status;
}
