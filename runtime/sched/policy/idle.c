/* Idle pages, which only kept prefixes hold, count as free: commit gives up the least recently used
 * when it needs them. But a copy is far cheaper than computing them again, so where the host has
 * room they go there first. So do snapshots, one in a step. */
#include "sched/planner.h"

/* One page in this many of the device pool is freed before anyone needs it. */
#define FREE_SHARE 8U

/* A pool that is lent to an expert cache leaves idle prefixes one page in this many. */
#define LENT_IDLE_SHARE 4U

/* With more requests waiting than this and than are running, room matters more than
 * old prefixes. */
#define SHORT_QUEUE 4U

/* Texts this long are mostly conversations, and copying one takes a hundredth of computing it. */
#define LONG_TEXT 8192U

/* States that are freed before anyone needs them: for a request, and for its first snapshot. */
#define FREE_STATES 2U

static void add_move(td_planner *planner, td_migration migration)
{
    planner->plan->migrations[planner->plan->migration_count++] = migration;
    td_planner_take(planner, migration.move.group, migration.move.to.tier, 1);
}

/* Moves the prefix's idle device pages, from the end of its text, and counts *wanted down: either
 * those that are its own, or those that it shares with other prefixes. */
static void save(td_planner *planner, td_prefix *prefix, uint32_t group, bool shared,
                 uint32_t *wanted)
{
    const td_pool *pool = &planner->sched->kv.pools[group][TD_TIER_DEVICE];
    const td_page_table *table = &prefix->kv.tables[group];
    if (td_pages_in(table, TD_TIER_DEVICE) == 0)
        return;
    for (uint32_t index = table->end; *wanted && planner->moves_left && index-- > table->first;) {
        td_page page = table->pages[index];
        if (page.tier != TD_TIER_DEVICE || !td_pool_is_idle(pool, page.number) ||
            (pool->references[page.number] > 1) != shared)
            continue;
        add_move(planner,
                 (td_migration){.prefix = prefix, .move = {group, index, .to.tier = TD_TIER_HOST}});
        planner->moves_left--;
        --*wanted;
    }
}

/* The idle pages that keep experts out of the pool. The latest prefix may always stay. */
static uint32_t pages_in_the_way(const td_sched *sched, uint32_t group)
{
    const td_pool *pool = &sched->kv.pools[group][TD_TIER_DEVICE];
    if (!pool->is_lent)
        return 0;
    const td_page_table *latest = &sched->prefixes.newest->kv.tables[group];
    uint32_t staying = latest->end - latest->first - latest->on_host;
    return TD_SUB_OR_ZERO(pool->idle, TD_MAX(staying, pool->capacity / LENT_IDLE_SHARE));
}

/* Shared pages go last, and only one prefix's in a step, so that none moves twice. */
static void save_pages(td_planner *planner, uint32_t group)
{
    const td_sched *sched = planner->sched;
    const td_batch_summary *summary = &planner->summary;
    const td_pool *pools = sched->kv.pools[group];
    uint32_t needed =
        summary->owed[group] + summary->residents +
        (summary->first_waiting ? td_pages_to_admit(sched, summary->first_waiting, group) : 0);
    uint32_t margin = pools[TD_TIER_DEVICE].capacity / FREE_SHARE;
    uint32_t wanted = pages_in_the_way(sched, group);
    if (td_pool_free(&pools[TD_TIER_DEVICE]) < needed + margin / 2)
        wanted = TD_MAX(wanted, needed + margin - td_pool_free(&pools[TD_TIER_DEVICE]));
    wanted = TD_MIN(wanted, td_pool_free(&pools[TD_TIER_HOST]));
    for (td_prefix *prefix = sched->prefixes.oldest; prefix && wanted; prefix = prefix->newer)
        save(planner, prefix, group, false, &wanted);
    uint32_t left = wanted;
    for (td_prefix *prefix = sched->prefixes.oldest; prefix && wanted && wanted == left;
         prefix = prefix->newer)
        save(planner, prefix, group, true, &wanted);
}

/* The least recently used one, which may push another out of the host's pool. */
static bool save_snapshot(td_planner *planner)
{
    const td_kv *kv = &planner->sched->kv;
    if (planner->free[TD_STATE_GROUP][TD_TIER_HOST] == 0 ||
        td_pool_free(&kv->pools[TD_STATE_GROUP][TD_TIER_DEVICE]) >= FREE_STATES)
        return false;
    td_prefix *prefix = planner->sched->prefixes.oldest;
    while (prefix && !td_prefix_owns_state(kv, prefix, TD_TIER_DEVICE))
        prefix = prefix->newer;
    if (prefix)
        add_move(planner, (td_migration){.prefix = prefix,
                                         .move = {TD_STATE_GROUP, .to.tier = TD_TIER_HOST}});
    return prefix != NULL;
}

/* A queue of conversations does not count, since their prefixes will be wanted again. */
static bool queue_is_long(const td_planner *planner)
{
    const td_sched_request *next = planner->summary.first_waiting;
    if (planner->sched->waiting_count <= TD_MAX(planner->running, SHORT_QUEUE))
        return false;
    return !next->defers_prefix && next->known < LONG_TEXT;
}

void td_plan_idle_moves(td_planner *planner, uint32_t *leaving)
{
    const td_sched *sched = planner->sched;
    const td_kv *kv = &sched->kv;
    if (sched->prefixes.count == 0 || !sched->oldest || queue_is_long(planner))
        return;
    if (!save_snapshot(planner)) {
        for (uint32_t group = 0; group < kv->group_count; group++)
            save_pages(planner, group);
    }
    planner->saves_idle = planner->plan->migration_count > 0;
    if (!planner->saves_idle)
        return;
    for (uint32_t group = 0; group < kv->group_count; group++) {
        leaving[group] = kv->pools[group][TD_TIER_DEVICE].idle;
        for (td_tier tier = 0; tier < TD_TIERS; tier++)
            planner->free[group][tier] -= kv->pools[group][tier].idle;
    }
    planner->free[TD_STATE_GROUP][TD_TIER_DEVICE] -= kv->pools[TD_STATE_GROUP][TD_TIER_DEVICE].idle;
}

void td_plan_fetch(td_planner *planner, td_sched_request *request)
{
    add_move(planner, (td_migration){.request = request,
                                     .move = {TD_STATE_GROUP, .to.tier = TD_TIER_DEVICE}});
}
