#include "sched/states.h"

static td_pool *device_states(td_sched *sched)
{
    return &sched->kv.pools[TD_STATE_GROUP][TD_TIER_DEVICE];
}

void td_drop_rolling(td_sched *sched, td_sched_request *request)
{
    if (request->rolling.tokens)
        td_pool_set_kept(device_states(sched), request->rolling.page.number, false);
    td_state_release(&sched->kv, &request->rolling);
}

void td_roll_to(td_sched *sched, td_sched_request *request, td_state state)
{
    td_drop_rolling(sched, request);
    request->rolling = state;
    td_state_retain(&sched->kv, state);
    if (state.tokens)
        td_pool_set_kept(device_states(sched), state.page.number, true);
}

/* An entry with drafts may yet go back to its origin, so that is no snapshot until they hold. */
void td_commit_state(td_sched *sched, const td_entry *entry)
{
    td_sched_request *request = entry->request;
    td_state *state = &request->kv.state;
    request->origin = *state;
    td_state_retain(&sched->kv, request->origin);
    if (entry->takes_state && state->tokens == request->rewinds_to) {
        request->bookmark = *state;
        td_state_retain(&sched->kv, *state);
    } else if (entry->takes_state && entry->draft_count == 0) {
        td_roll_to(sched, request, *state);
    }
    if (entry->takes_state || entry->draft_count > 0) {
        td_state_release(&sched->kv, state);
        state->page = (td_page){td_pool_take(device_states(sched)), TD_TIER_DEVICE};
    }
    state->tokens = entry->position + entry->count;
}

/* While there are states enough for rolling snapshots, the index alone has enough to give. */
void td_reclaim(td_sched *sched, uint32_t group, td_tier tier, uint32_t count)
{
    const td_pool *pool = &sched->kv.pools[group][tier];
    if (td_pool_free(pool) >= count)
        return;
    if (pool == device_states(sched) &&
        !td_states_suffice_to_roll(sched, td_pool_available(pool) - count)) {
        for (td_sched_request *request = sched->oldest; request; request = request->newer)
            td_drop_rolling(sched, request);
    }
    td_prefix_reclaim(&sched->prefixes, &sched->kv, group, tier, count);
}
