/* Admission and prefill. Prompts are taken strictly in order of arrival, in *chunks* of as many
 * rows as the step has left, and nobody overtakes one that has to wait. Prefill runs on the device,
 * and writes device pages wherever it can. */
#include "sched/planner.h"

/* All its tokens must fit, beside a page for each resident to grow into: otherwise it would soon be
 * preempted again. */
static bool can_admit(const td_planner *planner, const td_sched_request *request)
{
    const td_sched *sched = planner->sched;
    uint32_t reserve = planner->summary.residents;
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        const uint32_t *free = planner->free[group];
        const td_page_table *table = &request->kv.tables[group];
        uint32_t missing =
            TD_SUB_OR_ZERO(td_pages_needed(sched, request, group), table->end - table->first);
        if (td_pages_to_admit(sched, request, group) + reserve > free[TD_TIER_DEVICE])
            return false;
        if (planner->running && missing + reserve > free[TD_TIER_DEVICE] + free[TD_TIER_HOST])
            return false;
    }
    return planner->admits && planner->slots_left > 0;
}

/* The rows that the step has left for the request. Deep in a text, `max_attended` limits them; the
 * step's first chunk gets one all the same. */
static uint32_t rows_for(const td_planner *planner, const td_sched_request *request)
{
    uint32_t rows = TD_MIN(td_request_ready(request), planner->rows_left);
    uint64_t affordable = planner->attended_left / (request->issued + rows + 1);
    if (planner->attended_left == planner->sched->limits.max_attended)
        affordable = TD_MAX(affordable, 1);
    return (uint32_t)TD_MIN(rows, affordable);
}

/* Adds as many of `rows` as there are pages for, and returns that number. */
static uint32_t add_chunk(td_planner *planner, td_sched_request *request, uint32_t rows,
                          bool may_use_host)
{
    td_entry entry = td_entry_for(request);
    uint32_t room = td_choose_tiers(planner, &entry, TD_TIER_DEVICE, may_use_host);
    rows = TD_MIN(rows, room);
    if (rows > 0) {
        td_entry_set_rows(&entry, rows);
        td_add_entry(planner, entry);
    }
    return rows;
}

/* Returns the rows that the request gets. */
static uint32_t plan_chunk(td_planner *planner, td_sched_request *request)
{
    const td_plan *plan = planner->plan;
    uint32_t wanted = rows_for(planner, request);
    uint32_t rows = add_chunk(planner, request, wanted, false);
    if (rows == wanted)
        return rows;

    /* Device pages have run short. An oversized request makes room for the next step. */
    bool is_oversized = td_is_oversized(planner->sched, request);
    if (is_oversized && request->state == TD_REQUEST_RUNNING)
        td_plan_spill(planner, request, request->issued + rows);

    /* If the step is empty even so, nothing will ever free one, and the rows go on the host. */
    if ((planner->spills || is_oversized) && plan->entry_count == 0 && plan->migration_count == 0)
        return add_chunk(planner, request, wanted, true);
    return rows;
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
        uint32_t rows = plan_chunk(planner, request);
        uint64_t attended = (uint64_t)rows * (request->issued + rows);
        planner->attended_left -= TD_MIN(planner->attended_left, attended);
        if (rows < td_request_ready(request))
            return true;
    }
    return false;
}
