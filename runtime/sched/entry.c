/* Adding a request's rows to a plan: the outputs that they give, the pages that they take, and the
 * work that they make. */
#include "sched/planner.h"
#include "sched/states.h"

void td_entry_set_rows(td_entry *entry, uint32_t count)
{
    const td_sched_request *request = entry->request;
    uint32_t end = entry->position + count, text_end = request->known + request->promised;
    uint32_t first_output = text_end - 1 - request->scores_left;
    entry->count = count;
    entry->output_count = TD_SUB_OR_ZERO(end, TD_MAX(first_output, entry->position));
    entry->new_tokens = end == text_end ? 1 : 0;
}

/* How many tokens the request can append to a group if its new pages come from `tier`. */
static uint32_t room_in(const td_planner *planner, const td_sched_request *request, uint32_t group,
                        td_tier tier)
{
    uint32_t pages = request->kv.tables[group].end + planner->free[group][tier];
    return pages * TD_PAGE_TOKENS - request->issued;
}

uint32_t td_choose_tiers(const td_planner *planner, td_entry *entry, td_tier preferred,
                         bool may_switch)
{
    uint32_t least = UINT32_MAX;
    for (uint32_t group = 0; group < planner->sched->kv.group_count; group++) {
        td_tier tier = preferred;
        if (may_switch && room_in(planner, entry->request, group, tier) == 0)
            tier = td_other_tier(tier);
        uint32_t room = room_in(planner, entry->request, group, tier);
        entry->tiers[group] = (uint8_t)tier;
        least = TD_MIN(least, room);
    }
    return least;
}

/* Whether any of its rows goes into a host page: the last one that it has, or a new one. */
static bool appends_on_host(const td_sched *sched, const td_entry *entry)
{
    uint32_t first = entry->position / TD_PAGE_TOKENS;
    uint32_t end = td_pages_for(entry->position + entry->count);
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        const td_page_table *table = &entry->request->kv.tables[group];
        if (first < table->end && table->pages[first].tier == TD_TIER_HOST)
            return true;
        if (end > table->end && entry->tiers[group] == TD_TIER_HOST)
            return true;
    }
    return false;
}

bool td_chunk_needs_cpu(const td_sched *sched, const td_entry *entry)
{
    return appends_on_host(sched, entry) ||
           (!sched->limits.streams_prefill && td_kv_uses_host(&sched->kv, &entry->request->kv));
}

/* Each row of a chunk attends to `tokens`, or the first of a decode. */
static void add_load(td_load *load, const td_entry *entry, double tokens)
{
    if (!entry->is_decode) {
        load->pairs += entry->count * tokens;
    } else if (tokens > 0) {
        load->rows++;
        load->tokens += tokens;
    }
}

void td_add_later_row(const td_sched *sched, const td_entry *entry, td_work *work)
{
    double seen = td_tokens_seen(sched, entry->position);
    double on_host = TD_MIN(td_host_tokens_seen(sched, entry->request), seen);
    work->rows++;
    work->attention[TD_TIER_DEVICE].pairs += seen - on_host;
    work->attention[TD_TIER_HOST].reread += on_host;
}

/* Main rows with host pages either stream those to the device, if they are prefill that writes only
 * device pages, or have the CPU attend to them, which cuts the step into stages. */
static void add_main_rows(td_planner *planner, td_entry *entry)
{
    const td_sched *sched = planner->sched;
    td_work *main = &planner->plan->main;
    double seen = td_tokens_seen(sched, entry->position + entry->count / 2), seen_by_cpu = 0;
    bool appends = appends_on_host(sched, entry);
    if (appends || td_kv_uses_host(&sched->kv, &entry->request->kv)) {
        double on_host = TD_MAX(td_host_tokens_seen(sched, entry->request), 1);
        entry->streams = sched->limits.streams_prefill && !entry->is_decode && !appends;
        if (entry->streams) {
            main->streamed_pages += on_host / TD_PAGE_TOKENS;
        } else {
            seen_by_cpu = on_host;
            planner->plan->is_whole = false;
        }
    }
    add_load(&main->attention[TD_TIER_DEVICE], entry, TD_MAX(seen - seen_by_cpu, 0));
    add_load(&main->attention[TD_TIER_HOST], entry, seen_by_cpu);
    uint32_t later_rows = entry->is_decode ? entry->count - 1 : 0;
    main->rows += entry->count - later_rows;
    for (uint32_t i = 0; i < later_rows; i++)
        td_add_later_row(sched, entry, main);
    planner->rows_left -= entry->count;
}

/* A request that starts needs a state of its own. One that runs leaves a snapshot if there is a
 * state to spare: at a branch, or to roll on to the next page. */
static bool takes_state(const td_planner *planner, const td_entry *entry)
{
    const td_sched *sched = planner->sched;
    const td_sched_request *request = entry->request;
    uint32_t spare = planner->free[TD_STATE_GROUP][TD_TIER_DEVICE];
    if (spare == 0)
        return false;
    if (request->state == TD_REQUEST_WAITING)
        return request->reused || !request->kv.state.tokens; /* unless its owner brought one */
    if (request->rewinds_to && entry->position >= request->rewinds_to)
        return entry->position == request->rewinds_to;
    if (!request->tokens || !sched->limits.max_index_bytes || entry->position % TD_PAGE_TOKENS)
        return false;
    return td_branches_at(request, entry->position) || td_states_suffice_to_roll(sched, spare);
}

void td_add_entry(td_planner *planner, td_entry entry)
{
    const td_sched_request *request = entry.request;
    td_plan *plan = planner->plan;
    uint32_t pages = td_pages_for(entry.position + entry.count);
    for (uint32_t group = 0; group < planner->sched->kv.group_count; group++)
        td_planner_take(planner, group, entry.tiers[group], pages - request->kv.tables[group].end);
    entry.takes_state = takes_state(planner, &entry);
    if (entry.takes_state)
        td_planner_take(planner, TD_STATE_GROUP, TD_TIER_DEVICE, 1);
    if (!entry.is_visitor)
        add_main_rows(planner, &entry);
    if (request->state == TD_REQUEST_WAITING) {
        planner->slots_left--;
        planner->summary.residents++;
        for (uint32_t group = 0; group < planner->sched->kv.group_count; group++) {
            if (!td_is_oversized(planner->sched, request))
                planner->summary.returning[group] += request->kv.tables[group].on_host;
        }
        if (request->branches[TD_BRANCH_AWAITED])
            planner->summary.awaits_snapshot = true;
    }
    plan->main.outputs += entry.output_count;
    plan->entries[plan->entry_count++] = entry;
}
