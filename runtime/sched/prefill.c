/* Admission and prefill, in order of arrival. */
#include "sched/planner.h"

static bool may_use_host(const td_planner *planner, const td_sched_request *request)
{
    return planner->spills || td_is_oversized(planner->sched, request);
}

/* All its tokens must fit, beside a page for each resident to grow into: otherwise it would soon be
 * preempted again. */
static bool can_admit(const td_planner *planner, const td_sched_request *request)
{
    const td_sched *sched = planner->sched;
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        const uint32_t *free = planner->free[group];
        const td_page_table *table = &request->kv.tables[group];
        uint32_t all =
            TD_SUB_OR_ZERO(td_pages_needed(sched, request, group), table->end - table->first);
        if (td_pages_to_admit(sched, request, group) + planner->summary.residents >
                free[TD_TIER_DEVICE] ||
            (planner->running &&
             all + planner->summary.residents > free[TD_TIER_DEVICE] + free[TD_TIER_HOST]))
            return false;
    }
    return planner->admits && planner->slots_left > 0;
}

/* The rows that the step has left for the request; at least one if it has any. */
static uint32_t rows_for(const td_planner *planner, const td_sched_request *request)
{
    uint32_t rows = TD_MIN(td_request_ready(request), planner->rows_left);
    uint64_t affordable = planner->attended_left / (request->issued + rows + 1);
    bool is_first = planner->attended_left == planner->sched->limits.max_attended;
    return (uint32_t)TD_MIN(rows, TD_MAX(affordable, is_first));
}

/* Prefill writes to device pages; when those run short it asks for room for the next step. */
static uint32_t plan_chunk(td_planner *planner, td_sched_request *request)
{
    td_plan *plan = planner->plan;
    td_entry entry = td_entry_for(request);
    uint32_t rows = rows_for(planner, request),
             room = td_choose_tiers(planner, &entry, TD_TIER_DEVICE, false);
    entry.count = TD_MIN(rows, room);
    if (entry.count)
        td_add_entry(planner, entry);
    if (rows <= room || !may_use_host(planner, request))
        return entry.count;

    if (td_is_oversized(planner->sched, request) && request->state == TD_REQUEST_RUNNING)
        td_plan_spill(planner, request, entry.position + entry.count);
    if (plan->entry_count == 0 && plan->migration_count == 0) {
        /* Nothing will ever free a device page, so its own go on the host. */
        room = td_choose_tiers(planner, &entry, TD_TIER_DEVICE, true);
        entry.count = TD_MIN(rows, room);
        if (entry.count)
            td_add_entry(planner, entry);
    }
    return entry.count;
}

bool td_plan_prefills(td_planner *planner)
{
    const td_batch_summary *summary = &planner->summary;
    if (!summary->prefill_rows &&
        (!summary->first_waiting || !can_admit(planner, summary->first_waiting)))
        return summary->first_waiting && planner->slots_left > 0;

    planner->rows_left = planner->plan->policy.chunk_rows = td_chunk_rows(planner);
    td_sched_request *request =
        summary->prefill_rows ? planner->sched->oldest : summary->first_waiting;
    for (; request; request = request->newer) {
        if (td_is_decode(request) || td_request_ready(request) == 0)
            continue;
        if (td_is_moving(planner, request))
            return true;
        if (request->state == TD_REQUEST_WAITING && !can_admit(planner, request))
            return planner->slots_left > 0;
        uint32_t count = plan_chunk(planner, request);
        planner->attended_left -=
            TD_MIN(planner->attended_left, (uint64_t)count * (request->issued + count));
        if (count < td_request_ready(request))
            return true;
    }
    return false;
}
