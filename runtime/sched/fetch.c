#include "sched/fetch.h"

#include "sched/planner.h"
#include "sched/policy/pace.h"
#include "sched/reuse.h"
#include "sched/states.h"

/* The snapshot, and the state that the request goes on into. */
#define STATES_TO_RESUME 2U

td_sched_request *td_fetch_next(const td_sched *sched)
{
    td_sched_request *request = td_queue_first_waiting(sched);
    for (uint32_t i = 0; request && i < TD_LOOK_AHEAD; request = request->newer, i++) {
        if (td_awaits_fetch(request))
            return request;
    }
    return NULL;
}

bool td_fetch_prepare(td_sched *sched, const td_sched_request *request, td_fetch *fetch)
{
    td_kv *kv = &sched->kv;
    *fetch = (td_fetch){.from = request->computed, .to = request->fetchable};
    const td_kv_sequence *kept =
        td_prefix_find(&sched->prefixes, kv, td_reuse_wanted(request), &fetch->from);
    if (request->has_restarted || fetch->from >= fetch->to ||
        !td_kv_sequence_init(&fetch->kv, kv->group_count, fetch->to)) {
        td_kv_sequence_destroy(&fetch->kv);
        return false;
    }
    td_kv_share(kv, kept ? kept : &request->kv, fetch->from, &fetch->kv);
    td_kv_skip_to(kv, &fetch->kv, fetch->to);

    uint32_t pages = td_pages_for(fetch->to);
    for (uint32_t group = 0; group < kv->group_count; group++) {
        fetch->first[group] = fetch->kv.tables[group].end;
        fetch->end[group] = pages;
    }
    if (td_kv_has_states(kv)) {
        fetch->first[TD_STATE_GROUP] = pages - 1;
        fetch->end[TD_STATE_GROUP] = pages;
    }
    return true;
}

/* The device pages that the requests before this one still need, with one for each to grow into. */
static uint64_t owed_to_earlier(const td_sched *sched, const td_sched_request *request,
                                uint32_t group)
{
    uint64_t pages = 0;
    for (const td_sched_request *r = request->older; r; r = r->older) {
        if (r->home == TD_TIER_HOST || td_is_oversized(sched, r))
            continue;
        uint32_t held = td_pages_in(&r->kv.tables[group], TD_TIER_DEVICE);
        pages += TD_SUB_OR_ZERO(td_pages_needed(sched, r, group), held) + 1;
    }
    return pages;
}

static uint32_t count_to_fill(const td_fetch *fetch, uint32_t group)
{
    return fetch->end[group] - fetch->first[group];
}

static bool has_room_on_device(const td_sched *sched, const td_sched_request *request,
                               const td_fetch *fetch, uint32_t group)
{
    uint32_t available = td_pool_available(&sched->kv.pools[group][TD_TIER_DEVICE]);
    if (group == TD_STATE_GROUP)
        return available >= STATES_TO_RESUME;
    const td_page_table *table = &fetch->kv.tables[group];
    uint32_t lacking =
        TD_SUB_OR_ZERO(td_pages_needed(sched, request, group), table->end - table->first);
    lacking = TD_MAX(lacking, count_to_fill(fetch, group));
    return lacking + owed_to_earlier(sched, request, group) <= available;
}

/* Only the first that waits makes do with the host, since the device may have room by the time that
 * it is another's turn. */
static bool has_room_on_host(const td_sched *sched, const td_sched_request *request,
                             const td_fetch *fetch, uint32_t group)
{
    uint32_t to_grow_into = group == TD_STATE_GROUP ? 0 : td_sched_running(sched);
    return request == td_queue_first_waiting(sched) &&
           count_to_fill(fetch, group) + to_grow_into <=
               td_pool_available(&sched->kv.pools[group][TD_TIER_HOST]);
}

bool td_fetch_could_fit(const td_sched *sched, const td_sched_request *request,
                        const td_fetch *fetch)
{
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++) {
        const td_pool *pools = sched->kv.pools[group];
        if (count_to_fill(fetch, group) <= pools[TD_TIER_HOST].capacity)
            continue;
        uint32_t needed =
            group == TD_STATE_GROUP ? STATES_TO_RESUME : td_pages_needed(sched, request, group);
        if (needed > pools[TD_TIER_DEVICE].capacity)
            return false;
    }
    return true;
}

static void take(td_sched *sched, td_fetch *fetch, uint32_t group, td_tier tier)
{
    td_reclaim(sched, group, tier, count_to_fill(fetch, group));
    if (group == TD_STATE_GROUP)
        fetch->kv.state =
            (td_state){{td_pool_take(&sched->kv.pools[group][tier]), tier}, fetch->to};
    else
        td_kv_extend(&sched->kv, &fetch->kv, group, fetch->to, tier);
}

bool td_fetch_begin(td_sched *sched, td_sched_request *request, td_fetch *fetch)
{
    td_tier tiers[TD_POOL_GROUPS] = {0};
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++) {
        if (count_to_fill(fetch, group) == 0 || has_room_on_device(sched, request, fetch, group))
            continue;
        if (!has_room_on_host(sched, request, fetch, group))
            return false;
        tiers[group] = TD_TIER_HOST;
    }
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++) {
        if (count_to_fill(fetch, group) > 0)
            take(sched, fetch, group, tiers[group]);
    }
    sched->fetching = request;
    return true;
}

void td_fetch_release(td_sched *sched, td_fetch *fetch)
{
    td_kv_release(&sched->kv, &fetch->kv);
    td_kv_sequence_destroy(&fetch->kv);
}

void td_fetch_end(td_sched *sched, td_fetch *fetch, td_text text)
{
    text.kv = &fetch->kv;
    if (text.length > fetch->from)
        td_prefix_keep(&sched->prefixes, &sched->kv, text);
    td_fetch_release(sched, fetch);
    if (sched->fetching)
        td_fetch_forgo(sched, sched->fetching);
    sched->prefix_version++;
    td_reuse_match(sched);
}

void td_fetch_forgo(td_sched *sched, td_sched_request *request)
{
    request->fetchable = 0;
    if (sched->fetching == request)
        sched->fetching = NULL;
}

/* The chunk in the middle stands for all of them. */
double td_prefill_ns(const td_sched *sched, uint32_t from, uint32_t to)
{
    uint32_t rows = TD_MIN(to - from, sched->limits.max_rows);
    td_step_shape shape = {.choice = {TD_SCHEDULE_DEVICE_ONLY, 1}, .main.rows = rows};
    shape.main.attention[TD_TIER_DEVICE].pairs = rows * td_tokens_seen(sched, (from + to) / 2);
    double pace = sched->pace.mean;
    if (pace <= 0 && sched->has_costs)
        pace = 1;
    return pace * td_step_size(sched, &shape) * (to - from) / rows;
}
