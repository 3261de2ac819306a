/* Idle pages, which only kept prefixes hold, count as free: commit gives up the least recently used
 * when it needs them. But a copy is far cheaper than computing them again, so where the host has
 * room they go there first. */
#include "sched/planner.h"

/* One page in this many of the device pool is freed before anyone needs it. */
#define FREE_SHARE 8U

/* With more requests waiting than this and than are running, room matters more than
 * old prefixes. */
#define SHORT_QUEUE 4U

/* Moves the prefix's own device pages, from the end of its text, and counts *wanted down. */
static void save(td_planner *planner, td_prefix *prefix, uint32_t group, uint32_t *wanted)
{
    const td_pool *pool = &planner->sched->kv.pools[group][TD_TIER_DEVICE];
    const td_page_table *table = &prefix->kv.tables[group];
    td_plan *plan = planner->plan;
    for (uint32_t index = table->end; *wanted && planner->moves_left && index-- > table->first;) {
        td_page page = table->pages[index];
        if (page.tier != TD_TIER_DEVICE || pool->references[page.number] > 1)
            continue;
        plan->migrations[plan->migration_count++] =
            (td_migration){.prefix = prefix, .move = {group, index, .to.tier = TD_TIER_HOST}};
        td_planner_take(planner, group, TD_TIER_HOST, 1);
        planner->moves_left--;
        --*wanted;
    }
}

void td_plan_idle_moves(td_planner *planner, uint32_t *leaving)
{
    const td_sched *sched = planner->sched;
    const td_batch_summary *summary = &planner->summary;
    if (sched->prefixes.count == 0 || !sched->oldest ||
        sched->waiting_count > TD_MAX(planner->running, SHORT_QUEUE))
        return;
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        const td_pool *pools = sched->kv.pools[group];
        uint32_t needed =
            summary->owed[group] + summary->residents +
            (summary->first_waiting ? td_pages_to_admit(sched, summary->first_waiting, group) : 0);
        uint32_t margin = pools[TD_TIER_DEVICE].capacity / FREE_SHARE;
        if (td_pool_free(&pools[TD_TIER_DEVICE]) >= needed + margin / 2)
            continue;
        uint32_t wanted = TD_MIN(needed + margin - td_pool_free(&pools[TD_TIER_DEVICE]),
                                 td_pool_free(&pools[TD_TIER_HOST]));
        for (td_prefix *prefix = sched->prefixes.oldest; prefix && wanted; prefix = prefix->newer)
            save(planner, prefix, group, &wanted);
    }
    for (uint32_t group = 0; planner->plan->migration_count && group < sched->kv.group_count;
         group++) {
        leaving[group] = sched->kv.pools[group][TD_TIER_DEVICE].idle;
        for (td_tier tier = 0; tier < TD_TIERS; tier++)
            planner->free[group][tier] -= sched->kv.pools[group][tier].idle;
    }
}
