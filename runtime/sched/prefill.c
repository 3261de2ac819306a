/* Admission and prefill. Prompts are taken in the order of the queue, in *chunks* of as many rows
 * as the step has left, and only a short one may pass (policy/turns.c). Prefill runs on the device,
 * and writes device pages wherever it can. With recurrent layers a chunk also ends at each branch,
 * so that there is a state to keep from just that position (states.h). */
#include "sched/planner.h"

/* A prompt that waits for room lets at most about this many others start before it, since each may
 * hold its pages for long. */
#define MOST_PASSERS_OF_WAITING 16U

static uint32_t spare_states(const td_planner *planner)
{
    return planner->free[TD_STATE_GROUP][TD_TIER_DEVICE];
}

/* All its tokens must fit, beside the residents' pages that are still to come from the host and one
 * for each to grow into: otherwise it would soon have to leave again. */
bool td_has_pages_for(const td_planner *planner, const td_sched_request *request)
{
    const td_sched *sched = planner->sched;
    if (td_is_fetching(sched, request))
        return true;
    if (request->defers_prefix && (request->older || planner->saves_idle))
        return false;
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        uint32_t reserve = planner->summary.residents + planner->summary.returning[group];
        const uint32_t *free = planner->free[group];
        const td_page_table *table = &request->kv.tables[group];
        uint32_t missing =
            TD_SUB_OR_ZERO(td_pages_needed(sched, request, group), table->end - table->first);
        if (td_pages_to_admit(sched, request, group) + reserve > free[TD_TIER_DEVICE])
            return false;
        if (planner->running && missing + reserve > free[TD_TIER_DEVICE] + free[TD_TIER_HOST])
            return false;
    }
    return true;
}

/* It needs a state too, if the model has any. */
static bool has_room_for(const td_planner *planner, const td_sched_request *request)
{
    if (td_kv_has_states(&planner->sched->kv) && spare_states(planner) == 0)
        return false;
    if (td_awaits_fetch(request))
        return false;
    return planner->admits && planner->slots_left > 0 && td_has_pages_for(planner, request);
}

static bool can_admit(const td_planner *planner, const td_sched_request *request)
{
    return !planner->summary.awaits_snapshot && has_room_for(planner, request);
}

/* One that passes must leave the pages that the running prompts still need, and have all of its own
 * even if it is oversized. Otherwise two prompts could each wait for the other's. */
static bool can_admit_early(const td_planner *planner, const td_sched_request *request)
{
    const td_batch_summary *summary = &planner->summary;
    uint32_t least_pages = 0;
    if (td_is_oversized(planner->sched, request))
        least_pages = td_pages_for(td_request_ready(request));
    for (uint32_t group = 0; group < planner->sched->kv.group_count; group++) {
        uint32_t pages = td_pages_to_admit(planner->sched, request, group);
        pages = TD_MAX(pages, least_pages) + summary->residents;
        if (pages + summary->owed[group] > planner->free[group][TD_TIER_DEVICE])
            return false;
    }
    return has_room_for(planner, request);
}

/* The rows up to the request's next branch. There are none while it stands at one, and the state
 * that it would go on into is still being freed. */
static uint32_t rows_to_branch(const td_planner *planner, const td_sched_request *request)
{
    if (!td_kv_has_states(&planner->sched->kv))
        return UINT32_MAX;
    if (planner->saves_idle && !spare_states(planner) && td_branches_at(request, request->issued))
        return 0;
    uint32_t rows = UINT32_MAX;
    for (td_branch branch = 0; branch < TD_BRANCHES; branch++) {
        if (request->branches[branch] > request->issued)
            rows = TD_MIN(rows, request->branches[branch] - request->issued);
    }
    return rows;
}

/* The context that one submission attends to. Host pages go through the rings, in others. */
static uint32_t depth_on_device(const td_kv *kv, uint32_t position)
{
    uint32_t pages = 0;
    for (uint32_t group = 0; group < kv->group_count; group++)
        pages = TD_MAX(pages, kv->pools[group][TD_TIER_DEVICE].capacity);
    return (uint32_t)TD_MIN(position, (uint64_t)pages * TD_PAGE_TOKENS);
}

/* The most of `rows` that a chunk of the request's can have. Deep in a text, `max_attended` limits
 * them; the step's first chunk gets one all the same. */
static uint32_t most_rows(const td_planner *planner, const td_sched_request *request, uint32_t rows)
{
    uint32_t to_branch = rows_to_branch(planner, request);
    rows = TD_MIN(TD_MIN(td_request_ready(request), rows), to_branch);
    uint64_t depth = depth_on_device(&planner->sched->kv, request->issued + rows);
    uint64_t affordable = planner->attended_left / (depth + 1);
    if (!planner->has_prefill)
        affordable = TD_MAX(affordable, 1);
    return (uint32_t)TD_MIN(rows, affordable);
}

/* Whether the request's next chunk is one for legs (pause.c), and so has no part in this step. */
static bool plan_for_legs(td_planner *planner, td_sched_request *request)
{
    const td_sched *sched = planner->sched;
    if (td_is_paused(sched, request))
        return true;
    uint32_t wanted =
        td_rows_in_legs(planner, request, most_rows(planner, request, sched->limits.max_rows));
    if (wanted == 0)
        return false;
    if (sched->pause.entry.request)
        return true;

    /* Its pages cannot move during the legs. So an oversized request makes its room first, and
     * leaves some for the tokens that the others will have meanwhile. */
    td_entry entry = td_entry_for(request);
    uint32_t room = td_choose_tiers(planner, &entry, TD_TIER_DEVICE, false);
    if (request->state == TD_REQUEST_RUNNING && td_is_oversized(sched, request)) {
        uint32_t others = TD_SUB_OR_ZERO(planner->summary.residents, 1);
        uint32_t moves = planner->plan->migration_count;
        room = TD_SUB_OR_ZERO(room,
                              others * td_pages_for(sched->limits.pause_stages) * TD_PAGE_TOKENS);
        if (room < wanted)
            td_plan_spill(planner, request, request->issued);
        if (planner->plan->migration_count > moves)
            return true;
    }
    td_entry_set_rows(&entry, TD_MIN(wanted, room));
    if (room == 0 || td_chunk_needs_cpu(sched, &entry))
        return false;
    entry.is_leg = true;
    planner->first_leg = entry;
    return true;
}

/* A prompt that is bound for the host leaves its last row until it is there, as a decode. Its move
 * then comes before its first token, and not between two. */
static bool holds_last_row(const td_planner *planner, const td_sched_request *request,
                           uint32_t rows)
{
    return planner->sends_prompts_on && rows > 1 && request->issued + rows == request->prompt &&
           request->known == request->prompt && request->limit > request->prompt;
}

/* Adds as many of `rows` as there are pages for, and returns that number. */
static uint32_t add_chunk(td_planner *planner, td_sched_request *request, uint32_t rows,
                          bool may_use_host)
{
    td_entry entry = td_entry_for(request);
    uint32_t room = td_choose_tiers(planner, &entry, TD_TIER_DEVICE, may_use_host);
    rows = TD_MIN(rows, room);
    if (rows > 0) {
        td_entry_set_rows(&entry, holds_last_row(planner, request, rows) ? rows - 1 : rows);
        td_add_entry(planner, entry);
        uint64_t depth = depth_on_device(&planner->sched->kv, entry.position + rows);
        planner->attended_left = TD_SUB_OR_ZERO(planner->attended_left, rows * depth);
        planner->has_prefill = true;
    }
    return rows;
}

/* Returns the rows that the request gets. */
static uint32_t plan_chunk(td_planner *planner, td_sched_request *request)
{
    const td_plan *plan = planner->plan;
    uint32_t wanted =
        td_rows_within_gap(planner, request, most_rows(planner, request, planner->rows_left));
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

/* A prompt that stops at its turn's branch has only a few rows left, and the step would be nearly
 * empty if all others waited for those. They may start once its pages are set aside. */
static bool lets_others_start(td_planner *planner, const td_sched_request *request, uint32_t rows)
{
    const td_kv *kv = &planner->sched->kv;
    uint32_t end = request->issued + rows;
    uint32_t pages = td_pages_for(request->issued + td_request_ready(request)) - td_pages_for(end);
    if (!td_kv_has_states(kv) || rows == 0 || end != request->branches[TD_BRANCH_TURN])
        return false;
    for (uint32_t group = 0; group < kv->group_count; group++) {
        if (planner->free[group][TD_TIER_DEVICE] < pages)
            return false;
    }
    for (uint32_t group = 0; group < kv->group_count; group++)
        planner->free[group][TD_TIER_DEVICE] -= pages;
    return true;
}

/* Those that get no rows leave the list. False if the step has no room for more prefill. */
static bool plan_passers(td_planner *planner, td_passers *passers)
{
    td_plan *plan = planner->plan;
    uint32_t candidates = passers->count, least_charge = 0;
    if (passers->passed->state == TD_REQUEST_WAITING)
        least_charge = td_request_ready(passers->passed) / MOST_PASSERS_OF_WAITING;
    passers->count = 0;
    for (uint32_t i = 0; i < candidates; i++) {
        td_sched_request *request = passers->of[i];
        if (td_is_moving(planner, request) ||
            (request->state == TD_REQUEST_WAITING && !can_admit_early(planner, request)))
            continue;
        if (request->kv.state.page.tier == TD_TIER_HOST) {
            td_plan_fetch(planner, request);
            return false;
        }
        if (plan_for_legs(planner, request)) {
            planner->first_leg_passes = passers->passed;
            return false;
        }
        uint32_t rows = plan_chunk(planner, request);
        if (rows == 0)
            continue;
        passers->of[passers->count++] = request;
        plan->passed = passers->passed;
        plan->passed_rows += TD_MAX(rows, least_charge);
        if (rows < td_request_ready(request))
            return false;
    }
    return true;
}

static bool has_passed(const td_passers *passers, const td_sched_request *request)
{
    for (uint32_t i = 0; i < passers->count; i++) {
        if (passers->of[i] == request)
            return true;
    }
    return false;
}

bool td_plan_prefills(td_planner *planner)
{
    td_passers passers;
    td_find_passers(planner, &passers);
    td_sched_request *request = passers.passed;
    if (!request)
        return false;
    if (passers.count == 0 && request->state == TD_REQUEST_WAITING && !can_admit(planner, request))
        return planner->slots_left > 0;

    planner->rows_left = planner->plan->policy.chunk_rows = td_chunk_rows(planner);
    if (!plan_passers(planner, &passers))
        return true;
    for (; request; request = request->newer) {
        if (td_is_decode(request) || td_request_ready(request) == 0 ||
            has_passed(&passers, request))
            continue;
        if (td_is_moving(planner, request))
            return true;
        if (request->state == TD_REQUEST_WAITING && !can_admit(planner, request))
            return planner->slots_left > 0;
        if (request->kv.state.page.tier == TD_TIER_HOST) {
            td_plan_fetch(planner, request);
            return true;
        }
        if (plan_for_legs(planner, request))
            return true;
        uint32_t rows = plan_chunk(planner, request);
        if (rows < td_request_ready(request) && !lets_others_start(planner, request, rows))
            return true;
    }
    return false;
}
