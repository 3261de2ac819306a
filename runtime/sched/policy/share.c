/* Sharing the host pages of decodes with drafts between the CPU and the device.
 *
 * The CPU reads a decode's pages once for all its rows, so with drafts it is short of arithmetic,
 * not of bandwidth. The device has arithmetic to spare. So the oldest pages stream to it, as for
 * prefill, while the CPU attends to the rest. The share is that for which both finish together.
 *
 * A page that streams passes through the host's memory three times: it is read, written to staging,
 * and read by the bus. That bounds the share, and leaves nothing to gain for fewer rows. */
#include "sched/planner.h"

#define LEAST_ROWS 3U
#define SHARE_STEPS 16U
#define LEAST_GAIN 1.05

#define PASSES_WHEN_STREAMED 3

/* What the host's memory gives the CPU and the bus together, over what the CPU alone reads. */
#define MEMORY_HEADROOM 1.2

/* The device has the queries only of rows that have some of their pages there. */
static bool may_share(const td_sched *sched, const td_entry *entry)
{
    return entry->is_decode && entry->count >= LEAST_ROWS &&
           td_kv_uses_host(&sched->kv, &entry->request->kv) &&
           !td_is_all_on_host(sched, entry->request);
}

/* The step's work, if `share` of those entries' host pages streamed. */
static td_work work_with(const td_planner *planner, double share)
{
    const td_plan *plan = planner->plan;
    td_work work = plan->main;
    for (const td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++) {
        if (!may_share(planner->sched, e))
            continue;
        double tokens = share * td_host_tokens_seen(planner->sched, e->request);
        work.attention[TD_TIER_HOST].tokens -= tokens;
        work.attention[TD_TIER_HOST].reread -= tokens * (e->count - 1);
        work.attention[TD_TIER_DEVICE].pairs += tokens * e->count;
        work.streamed_pages += tokens / TD_PAGE_TOKENS;
    }
    return work;
}

static double step_ns_with(const td_planner *planner, double share)
{
    const td_sched *sched = planner->sched;
    td_step_shape shape = td_shape_so_far(planner);
    shape.main = work_with(planner, share);
    td_estimate estimate = td_forecast_step(sched, &shape);

    td_load traffic = {.tokens = shape.main.attention[TD_TIER_HOST].tokens +
                                 PASSES_WHEN_STREAMED * shape.main.streamed_pages * TD_PAGE_TOKENS};
    double memory_ns = td_decode_attention_ns(sched, TD_TIER_HOST, traffic) / MEMORY_HEADROOM;
    double dense_ns = td_dense_ns(sched, shape.main.rows);
    return TD_MAX(td_estimate_ns(&estimate), sched->limits.layer_count * (dense_ns + memory_ns));
}

static double best_share(const td_planner *planner)
{
    double best = 0, least_ns = step_ns_with(planner, 0) / LEAST_GAIN;
    for (uint32_t i = 1; i < SHARE_STEPS; i++) {
        double share = (double)i / SHARE_STEPS, ns = step_ns_with(planner, share);
        if (ns < least_ns) {
            least_ns = ns;
            best = share;
        }
    }
    return best;
}

void td_plan_shared_attention(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    td_plan *plan = planner->plan;
    if (!sched->has_costs || plan->drafts.count == 0 ||
        plan->main.attention[TD_TIER_HOST].reread <= 0)
        return;
    double share = best_share(planner);
    plan->main = work_with(planner, share);
    for (td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++) {
        if (may_share(sched, e))
            e->streamed_share = (float)share;
    }
}
