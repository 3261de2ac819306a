/* Only full pages migrate. They never change again, so the step that runs beside a move can still
 * read them. */
#include "sched/planner.h"

bool td_outgrows_device(const td_sched *sched, const td_sched_request *request)
{
    uint32_t pages = td_pages_for(request->issued + td_request_ready(request));
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        if (pages > sched->kv.pools[group][TD_TIER_DEVICE].capacity)
            return true;
    }
    return false;
}

bool td_may_use_host(const td_sched *sched, const td_sched_request *request)
{
    td_schedule schedule = sched->limits.schedule;
    return schedule == TD_SCHEDULE_SPLIT ||
           (schedule == TD_SCHEDULE_AUTO && td_outgrows_device(sched, request));
}

bool td_grows_on_host(const td_sched *sched, const td_sched_request *request)
{
    return !request->promoted_at && td_may_use_host(sched, request) &&
           td_kv_uses_host(&sched->kv, &request->kv);
}

static bool is_settling(const td_sched_request *request)
{
    return request->promoted_at && request->computed < request->promoted_at + TD_SETTLE_TOKENS;
}

/* Plans up to `wanted` moves of the request's oldest pages, and returns how many. */
static uint32_t move_pages(td_planner *planner, td_sched_request *request, uint32_t group,
                           td_tier to, uint32_t wanted)
{
    const td_page_table *table = &request->kv.tables[group];
    td_plan *plan = planner->plan;
    uint32_t room = planner->sched->limits.max_migrations - plan->migration_count;
    uint32_t there =
        to == TD_TIER_HOST ? table->end - table->first - table->on_host : table->on_host;
    wanted = TD_MIN(TD_MIN(wanted, there), TD_MIN(room, planner->free[group][to]));

    uint32_t moved = 0;
    for (uint32_t index = table->first;
         moved < wanted && index < request->computed / TD_PAGE_TOKENS; index++) {
        if (table->pages[index].tier == to)
            continue;
        plan->migrations[plan->migration_count++] =
            (td_migration){request, {group, index, .to.tier = to}};
        moved++;
    }
    planner->free[group][to] -= moved;
    return moved;
}

/* Device pages that one step of prefill could fill, from `blocked` on. */
static uint32_t pages_wanted(const td_sched *sched, const td_sched_request *blocked,
                             uint32_t position)
{
    uint32_t end = blocked->issued + td_request_ready(blocked);
    uint32_t rows = TD_MIN(end - position, sched->limits.max_rows);
    uint32_t pages = td_pages_for(position + rows) - td_pages_for(position);
    for (const td_sched_request *r = blocked->newer; r && rows < sched->limits.max_rows;
         r = r->newer) {
        uint32_t more = td_may_use_host(sched, r)
                            ? TD_MIN(td_request_ready(r), sched->limits.max_rows - rows)
                            : 0;
        if (more == 0)
            break;
        rows += more;
        pages += td_pages_for(more);
    }
    return TD_MAX(pages, 1);
}

void td_plan_evictions(td_planner *planner, td_sched_request *blocked, uint32_t position)
{
    const td_sched *sched = planner->sched;
    uint32_t pages = pages_wanted(sched, blocked, position);
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        uint32_t wanted = TD_SUB_OR_ZERO(pages, planner->free[group][TD_TIER_DEVICE]);
        for (td_sched_request *r = planner->newest_running; r && wanted; r = r->older) {
            if (r != blocked && !is_settling(r) && td_may_use_host(sched, r))
                wanted -= move_pages(planner, r, group, TD_TIER_HOST, wanted);
        }
        /* The CPU then has to attend for prefill rows, which is slow: so only if waiting is vain.
         */
        if (!is_settling(blocked) && td_outgrows_device(sched, blocked))
            move_pages(planner, blocked, group, TD_TIER_HOST, wanted);
    }
}

void td_plan_promotions(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    /* A page stays free for each request that grows on the device. */
    uint32_t growing = planner->running;
    for (td_sched_request *r = sched->oldest; r && r->state == TD_REQUEST_RUNNING; r = r->newer)
        growing -= td_grows_on_host(sched, r);
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        uint32_t spare = TD_SUB_OR_ZERO(planner->free[group][TD_TIER_DEVICE], growing);
        for (td_sched_request *r = sched->oldest; r && r->state == TD_REQUEST_RUNNING && spare;
             r = r->newer) {
            if (td_request_ready(r) == 1 && r->resume_layer == TD_NO_LAYER)
                spare -= move_pages(planner, r, group, TD_TIER_DEVICE, spare);
        }
    }
}
