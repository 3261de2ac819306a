/* Forecasts are of means, and can be wrong in ways that no factor corrects. So each promise also
 * has an account, which steps pay into as they end.
 *
 * *Late tokens.* A token within the limit earns TD_RARE_GAPS, and a late one costs 1. While the
 * account is overdrawn, the plans aim at a shorter gap, in proportion to the debt.
 *
 * *Time.* While the goal has put requests on the host, a step earns what the device alone would
 * have needed for its tokens and its prefill, and costs what it took. A debt beyond the stake turns
 * the goal to `device-only` until it is paid off. That goes slowly, so that the host is tried
 * again, but so seldom that the trials cost no more than TRIAL_SHARE of the time.
 *
 * Time here is the sum of the steps, so that a request that its owner holds up is not late. */
#include "sched/policy/record.h"

#include "sched/planner.h"

/* Either way. At the largest debt, plans aim at LEAST_GAP_SHARE of the limit. */
#define MOST_LATE_TOKENS 100.0
#define LEAST_GAP_SHARE 0.6

/* Moving to the host costs time before it saves any. */
#define STAKE_NS 2e9

/* Savings count up to this much. A host that has proved itself then outlasts a run of requests for
 * which the forecast is poor. */
#define MOST_SAVED_NS 30e9

#define TRIAL_SHARE 0.005

/* The weight of the latest move in td_record.late_joins. */
#define JOIN_GAIN 0.1

static double clamp(double value, double bound)
{
    return TD_MIN(TD_MAX(value, -bound), bound);
}

/* Lateness with nobody on the host is not the host's doing, and leaving it would mend nothing. */
static void record_gap(td_record *record, const td_policy_state *policy, td_sched_request *request)
{
    bool is_first = request->known == request->prompt;
    double gap_ns = (double)(record->busy_ns - request->token_at_ns);
    request->token_at_ns = record->busy_ns;
    if (is_first || policy->gap_ns <= 0)
        return;
    if (gap_ns <= policy->gap_ns)
        record->late_credit += TD_RARE_GAPS;
    else if (policy->uses_host)
        record->late_credit -= 1;
}

static double worth_ns(const td_sched *sched, const td_plan *step)
{
    const td_worth *worth = &step->policy.worth;
    double pairs = step->main.attention[TD_TIER_DEVICE].pairs;
    double ns = sched->limits.layer_count * td_prefill_attention_ns(sched, pairs);
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        if (!e->is_decode)
            ns += e->count * worth->prefill_row_ns;
        else
            ns += e->new_tokens * td_tokens_seen(sched, e->position) * worth->context_token_ns;
    }
    const td_entry *leg = td_leg_of(step);
    if (!leg)
        return ns;
    uint32_t stages = sched->limits.pause_stages;
    uint32_t end = leg->park_layer == TD_NO_LAYER ? stages : leg->park_layer + 1;
    return ns * (end - td_stage_after(leg->resume_layer)) / stages;
}

static void record_time(td_sched *sched, const td_plan *step)
{
    td_record *record = &sched->record;
    const td_policy_state *policy = &step->policy;
    double took_ns = (double)step->result.duration_ns;
    bool is_hybrid = policy->uses_host && policy->goal.choice.schedule != TD_SCHEDULE_DEVICE_ONLY;
    if (is_hybrid && policy->worth.context_token_ns > 0)
        record->saved_ns =
            TD_MIN(TD_MAX(record->saved_ns + worth_ns(sched, step) - took_ns, -2 * STAKE_NS),
                   MOST_SAVED_NS);
    else if (record->saved_ns < 0)
        record->saved_ns += TRIAL_SHARE * took_ns;
    record->is_losing = record->saved_ns < (record->is_losing ? 0 : -STAKE_NS);
}

void td_record_step(td_sched *sched, const td_plan *step)
{
    td_record *record = &sched->record;
    record->busy_ns += step->result.duration_ns;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        if (e->new_tokens > 0)
            record_gap(record, &step->policy, e->request);
    }
    record->late_credit = clamp(record->late_credit, MOST_LATE_TOKENS);
    record_time(sched, step);
}

void td_record_join(td_record *record, const td_sched_request *request)
{
    double is_late = request->known > request->prompt ? 1 : 0;
    record->late_joins += JOIN_GAIN * (is_late - record->late_joins);
}

double td_record_gap_share(const td_record *record)
{
    return 1 + (1 - LEAST_GAP_SHARE) * TD_MIN(record->late_credit, 0) / MOST_LATE_TOKENS;
}

bool td_record_affords_late(const td_record *record, double tokens)
{
    return record->late_credit >= tokens;
}
