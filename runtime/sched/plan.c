/* Planning a step. Decodes come first, then prefill, each oldest first; the newest request is
 * preempted when pages run out. So the oldest always advances, and nobody starves. */
#include "sched/planner.h"

static bool is_decode(const td_sched_request *request)
{
    return request->state == TD_REQUEST_RUNNING && td_request_ready(request) == 1 &&
           request->issued + 1 == request->known + request->promised;
}

static td_entry entry_for(td_sched_request *request)
{
    return (td_entry){.request = request,
                      .position = request->issued,
                      .resume_layer = request->resume_layer,
                      .park_layer = TD_NO_LAYER};
}

/* How many tokens the request can append to a group if its new pages come from `tier`. */
static uint32_t room_in(const td_planner *planner, const td_sched_request *request, uint32_t group,
                        td_tier tier)
{
    uint32_t pages = planner->free[group][tier];
    const td_page *shared =
        td_kv_shared_tail(&planner->sched->kv, &request->kv, group, request->issued);
    if (shared && planner->free[group][shared->tier] == 0)
        return 0;
    pages -= shared && shared->tier == tier;
    return (request->kv.tables[group].end + pages) * TD_PAGE_TOKENS - request->issued;
}

/* Picks each group's tier: `preferred`, or if that is full and `may_switch`, the other. Returns how
 * many tokens then fit. */
static uint32_t choose_tiers(const td_planner *planner, td_entry *entry, td_tier preferred,
                             bool may_switch)
{
    uint32_t least = UINT32_MAX;
    for (uint32_t group = 0; group < planner->sched->kv.group_count; group++) {
        td_tier tier = preferred;
        if (may_switch && room_in(planner, entry->request, group, tier) == 0)
            tier = tier == TD_TIER_HOST ? TD_TIER_DEVICE : TD_TIER_HOST;
        uint32_t room = room_in(planner, entry->request, group, tier);
        entry->tiers[group] = (uint8_t)tier;
        least = TD_MIN(least, room);
    }
    return least;
}

static void add_entry(td_planner *planner, td_entry entry)
{
    const td_kv *kv = &planner->sched->kv;
    const td_sched_request *request = entry.request;
    uint32_t end = entry.position + entry.count;
    for (uint32_t group = 0; group < kv->group_count; group++) {
        const td_page *shared = td_kv_shared_tail(kv, &request->kv, group, entry.position);
        if (shared)
            planner->free[group][shared->tier]--;
        planner->free[group][entry.tiers[group]] -=
            td_pages_for(end) - request->kv.tables[group].end;
    }
    entry.reaches_end = end == request->known + request->promised;
    planner->rows_left -= entry.count;
    planner->slots_left -= request->state == TD_REQUEST_WAITING;
    planner->running += request->state == TD_REQUEST_WAITING;
    planner->plan->entries[planner->plan->entry_count++] = entry;
}

/* Returns the victim. */
static const td_sched_request *preempt_newest(td_planner *planner)
{
    const td_kv *kv = &planner->sched->kv;
    const td_sched_request *victim = planner->newest_running;
    for (uint32_t group = 0; group < kv->group_count; group++) {
        const td_page_table *table = &victim->kv.tables[group];
        for (uint32_t i = table->first; i < table->end; i++)
            planner->free[group][table->pages[i].tier] +=
                !td_kv_is_shared(kv, group, table->pages[i]);
    }
    planner->newest_running = victim->older;
    planner->running--;
    planner->plan->preemptions++;
    return victim;
}

static void plan_decodes(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    td_sched_request *request = sched->oldest;
    for (uint32_t i = 0; request && i < planner->running; i++, request = request->newer) {
        if (!is_decode(request))
            continue;
        bool may_switch = td_may_use_host(sched, request);
        bool stays = td_grows_on_host(sched, request);
        td_entry entry = entry_for(request);
        while (choose_tiers(planner, &entry, stays ? TD_TIER_HOST : TD_TIER_DEVICE, may_switch) ==
               0) {
            if (preempt_newest(planner) == request)
                return;
        }
        entry.count = 1;
        entry.is_decode = true;
        add_entry(planner, entry);
    }
}

/* All its tokens must fit, beside a page for each running request to grow into: otherwise it
 * would soon be preempted again. */
static bool can_admit(const td_planner *planner, const td_sched_request *request)
{
    bool may_use_host = td_may_use_host(planner->sched, request);
    uint32_t pages = td_pages_for(request->issued + td_request_ready(request));
    for (uint32_t group = 0; group < planner->sched->kv.group_count; group++) {
        const uint32_t *free = planner->free[group];
        uint32_t needed = pages - request->kv.tables[group].end + planner->running;
        if (needed > free[TD_TIER_DEVICE] + (may_use_host ? free[TD_TIER_HOST] : 0))
            return false;
    }
    return planner->slots_left > 0;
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
    td_entry entry = entry_for(request);
    uint32_t rows = rows_for(planner, request),
             room = choose_tiers(planner, &entry, TD_TIER_DEVICE, false);
    entry.count = TD_MIN(rows, room);
    if (entry.count)
        add_entry(planner, entry);
    if (rows <= room || !td_may_use_host(planner->sched, request))
        return entry.count;

    td_plan_evictions(planner, request, entry.position + entry.count);
    if (plan->entry_count == 0 && plan->migration_count == 0) {
        /* Nothing will ever free a device page, so its own go on the host. */
        room = choose_tiers(planner, &entry, TD_TIER_DEVICE, true);
        entry.count = TD_MIN(rows, room);
        if (entry.count)
            add_entry(planner, entry);
    }
    return entry.count;
}

/* Returns whether any prefill is left that could use device pages. */
static bool plan_prefills(td_planner *planner)
{
    for (td_sched_request *request = planner->sched->oldest; request; request = request->newer) {
        if (is_decode(request) || td_request_ready(request) == 0)
            continue;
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

/* Behind a step in flight only plain device work is queued. Preempting or moving would touch pages
 * in use, and a step with host rows keeps its submitter busy, which would delay the tokens before.
 */
static bool can_queue_behind(const td_sched *sched, const td_plan *plan)
{
    for (uint32_t i = 0; i < plan->entry_count; i++) {
        const td_entry *entry = &plan->entries[i];
        for (uint32_t group = 0; group < sched->kv.group_count; group++) {
            if (entry->tiers[group] == TD_TIER_HOST || entry->request->kv.tables[group].on_host)
                return false;
        }
    }
    return plan->preemptions == 0 && plan->migration_count == 0;
}

/* Whether work is held up by pages that only waiting requests keep. */
static bool is_blocked_by_prefixes(const td_sched *sched)
{
    bool has_work = false, has_prefixes = false;
    for (const td_sched_request *r = sched->oldest; r; r = r->newer) {
        has_work |= td_request_ready(r) > 0;
        has_prefixes |= r->state == TD_REQUEST_WAITING && r->computed > 0;
    }
    return has_work && has_prefixes;
}

bool td_sched_plan(const td_sched *sched, td_plan *plan)
{
    plan->preemptions = plan->entry_count = plan->migration_count = plan->copy_count = 0;
    plan->drops_prefixes = false;
    if (sched->must_drain || sched->steps_in_flight == TD_MAX_STEPS_IN_FLIGHT)
        return false;

    td_planner planner = {
        .sched = sched,
        .plan = plan,
        .rows_left = sched->limits.max_rows,
        .slots_left = sched->free_slot_count,
        .attended_left = sched->limits.max_attended,
    };
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        for (td_tier tier = 0; tier < TD_TIERS; tier++)
            planner.free[group][tier] = td_pool_free(&sched->kv.pools[group][tier]);
    }
    for (td_sched_request *r = sched->oldest; r && r->state == TD_REQUEST_RUNNING; r = r->newer) {
        planner.newest_running = r;
        planner.running++;
    }

    plan_decodes(&planner);
    if (plan->preemptions == 0 && !plan_prefills(&planner) && plan->migration_count == 0)
        td_plan_promotions(&planner);
    if (sched->steps_in_flight && !can_queue_behind(sched, plan))
        return false;
    if (plan->entry_count > 0 || plan->migration_count > 0 || plan->preemptions > 0)
        return true;
    plan->drops_prefixes = sched->steps_in_flight == 0 && is_blocked_by_prefixes(sched);
    return plan->drops_prefixes;
}
