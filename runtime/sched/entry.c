/* Adding a request's rows to a plan: the pages that they take, and the work that they make. */
#include "sched/planner.h"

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

uint32_t td_choose_tiers(const td_planner *planner, td_entry *entry, td_tier preferred,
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

static bool appends_on_host(const td_sched *sched, const td_entry *entry)
{
    uint32_t first = entry->position / TD_PAGE_TOKENS;
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        const td_page_table *table = &entry->request->kv.tables[group];
        if ((first < table->end && table->pages[first].tier == TD_TIER_HOST) ||
            (td_pages_for(entry->position + entry->count) > table->end &&
             entry->tiers[group] == TD_TIER_HOST))
            return true;
    }
    return false;
}

/* Adds the entry's rows to the work of the main rows. */
static void count_work(td_planner *planner, td_entry *entry)
{
    const td_sched *sched = planner->sched;
    td_work *main = &planner->plan->main;
    double seen = td_tokens_seen(sched, entry->position + entry->count / 2), on_host = 0;
    bool appends = appends_on_host(sched, entry);
    if (appends || td_kv_uses_host(&sched->kv, &entry->request->kv)) {
        on_host = TD_MAX(td_host_tokens_seen(sched, entry->request), 1);
        entry->streams = sched->limits.streams_prefill && !entry->is_decode && !appends;
        planner->plan->is_whole &= entry->streams;
    }
    if (entry->streams) {
        main->streamed_pages += on_host / TD_PAGE_TOKENS;
        on_host = 0;
    }
    const double tokens[TD_TIERS] = {TD_MAX(seen - on_host, 0), on_host};
    for (td_tier tier = 0; tier < TD_TIERS; tier++) {
        td_load *load = &main->attention[tier];
        load->rows += entry->is_decode && tokens[tier] > 0;
        *(entry->is_decode ? &load->tokens : &load->pairs) += entry->count * tokens[tier];
    }
    main->rows += entry->count;
    planner->rows_left -= entry->count;
}

void td_add_entry(td_planner *planner, td_entry entry)
{
    const td_kv *kv = &planner->sched->kv;
    const td_sched_request *request = entry.request;
    uint32_t end = entry.position + entry.count;
    for (uint32_t group = 0; group < kv->group_count; group++) {
        const td_page *shared = td_kv_shared_tail(kv, &request->kv, group, entry.position);
        if (shared)
            td_planner_take(planner, group, shared->tier, 1);
        td_planner_take(planner, group, entry.tiers[group],
                        td_pages_for(end) - request->kv.tables[group].end);
    }
    entry.reaches_end = end == request->known + request->promised;
    if (!entry.is_visitor)
        count_work(planner, &entry);
    planner->plan->main.samples += td_entry_samples(&entry);
    planner->slots_left -= request->state == TD_REQUEST_WAITING;
    planner->summary.residents += request->state == TD_REQUEST_WAITING;
    planner->plan->entries[planner->plan->entry_count++] = entry;
}
