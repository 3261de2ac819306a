/* Which pages change tier. A request moves whole, and rests while it does. Only a oversized is
 * spread over both pools; its full pages never change again, so they move while it runs. */
#include "sched/planner.h"

/* Over this share of the goal, the CPU gets relief before anyone is admitted. */
#define OVERLOAD 1.06

/* So it does when less than this share of the host pool would stay free. */
#define HOST_RESERVE 0.08

/* Free pages that each request in a pool should have to grow into before another moves in. */
#define DEVICE_HEADROOM 2U
#define HOST_HEADROOM 4U

static bool is_settling(const td_sched_request *request)
{
    return request->moved_at && request->computed < request->moved_at + TD_SETTLE_TOKENS &&
           request->computed < request->limit;
}

static uint32_t pages_in(const td_sched_request *request, uint32_t group, td_tier tier)
{
    const td_page_table *table = &request->kv.tables[group];
    return tier == TD_TIER_HOST ? table->on_host : table->end - table->first - table->on_host;
}

static td_tier other(td_tier tier)
{
    return tier == TD_TIER_HOST ? TD_TIER_DEVICE : TD_TIER_HOST;
}

/* Plans up to `wanted` moves of the request's oldest pages, and returns how many. */
static uint32_t move_pages(td_planner *planner, td_sched_request *request, uint32_t group,
                           td_tier to, uint32_t wanted, bool is_whole)
{
    const td_page_table *table = &request->kv.tables[group];
    td_plan *plan = planner->plan;
    wanted = TD_MIN(TD_MIN(wanted, pages_in(request, group, other(to))),
                    TD_MIN(planner->moves_left, planner->free[group][to]));
    uint32_t end = is_whole ? table->end : request->computed / TD_PAGE_TOKENS, moved = 0;
    for (uint32_t index = table->first; moved < wanted && index < end; index++) {
        if (table->pages[index].tier == to)
            continue;
        plan->migrations[plan->migration_count++] =
            (td_migration){request, NULL, {group, index, .to.tier = to}, is_whole};
        moved++;
    }
    td_planner_take(planner, group, to, moved);
    planner->moves_left -= moved;
    return moved;
}

static bool has_moved(const td_planner *planner, const td_sched_request *request)
{
    const td_plan *plan = planner->plan;
    for (uint32_t i = 0; i < plan->migration_count; i++) {
        if (plan->migrations[i].request == request)
            return true;
    }
    return false;
}

static bool can_move_more(const td_planner *planner)
{
    return planner->moves_left > 0 && planner->mover_count < TD_MAX_MOVERS;
}

/* Between two tokens of its output. */
static bool can_move(const td_sched_request *request)
{
    return request->resume_layer == TD_NO_LAYER &&
           (td_is_decode(request) || td_request_ready(request) == 0);
}

/* The device's balance and the host's load, once the moves planned so far are complete. */
typedef struct ledger {
    td_planner *planner;
    int64_t spare[TD_MAX_GROUPS];    /* device pages that are free and promised to nobody */
    uint32_t leaving[TD_MAX_GROUPS]; /* and those on their way out */
    double host_tokens, growth;
} ledger;

static void move_whole(td_planner *planner, td_sched_request *request, td_tier to)
{
    uint32_t moved = 0, away = 0;
    for (uint32_t group = 0; group < planner->sched->kv.group_count; group++) {
        away += pages_in(request, group, other(to));
        moved += move_pages(planner, request, group, to, UINT32_MAX, true);
    }
    if (moved || (away && planner->moves_left == 0))
        planner->movers[planner->mover_count++] = request;
}

static bool host_has_room(const td_planner *planner, const td_sched_request *request)
{
    for (uint32_t group = 0; group < planner->sched->kv.group_count; group++) {
        if (pages_in(request, group, TD_TIER_DEVICE) + 1 +
                HOST_HEADROOM * planner->summary.on_host >
            planner->free[group][TD_TIER_HOST])
            return false;
    }
    return true;
}

static void send_down(ledger *l, td_sched_request *request)
{
    const td_sched *sched = l->planner->sched;
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        l->leaving[group] += pages_in(request, group, TD_TIER_DEVICE);
    if (request->home == TD_TIER_DEVICE)
        l->host_tokens +=
            td_tokens_seen(sched, request->issued) - td_host_tokens_seen(sched, request);
    move_whole(l->planner, request, TD_TIER_HOST);
}

/* Requests that are halfway go on first. Where the schedule has visitors, a oversized becomes one.
 */
static void finish_moves(ledger *l)
{
    td_planner *planner = l->planner;
    const td_sched *sched = planner->sched;
    bool oversized_leave = td_choice_has_visitors(planner->plan->policy.goal.choice);
    for (td_sched_request *r = sched->oldest;
         r && r->state == TD_REQUEST_RUNNING && planner->mover_count < TD_MAX_MOVERS;
         r = r->newer) {
        if (r->home == TD_TIER_DEVICE && !td_is_oversized(sched, r)) {
            move_whole(planner, r, TD_TIER_DEVICE);
            continue;
        }
        if (can_move(r) &&
            (r->home == TD_TIER_HOST || (oversized_leave && planner->moves_left &&
                                         !is_settling(r) && host_has_room(planner, r))))
            send_down(l, r);
    }
}

static int64_t shortage(const ledger *l, const uint32_t *needs, uint32_t group)
{
    return (int64_t)needs[group] - l->spare[group] - l->leaving[group];
}

static bool is_short(const ledger *l, const uint32_t *needs)
{
    for (uint32_t group = 0; group < l->planner->sched->kv.group_count; group++) {
        if (shortage(l, needs, group) > 0)
            return true;
    }
    return false;
}

/* A named schedule takes at least one request, however little it hides. */
static bool host_wants(const ledger *l, double tokens)
{
    const td_planner *planner = l->planner;
    const td_goal *goal = &planner->plan->policy.goal;
    if (goal->choice.schedule == TD_SCHEDULE_DEVICE_ONLY)
        return false;
    if (l->host_tokens <= 0)
        return planner->sched->limits.schedule != TD_SCHEDULE_AUTO ||
               tokens / 2 <= goal->host_tokens;
    return l->host_tokens + l->growth + tokens / 2 <= goal->host_tokens;
}

static void shed_oversized(ledger *l, const uint32_t *needs)
{
    td_planner *planner = l->planner;
    const td_sched *sched = planner->sched;
    for (td_sched_request *r = planner->newest_running; r; r = r->older) {
        if (!td_is_oversized(sched, r) || !can_move(r) || is_settling(r) || has_moved(planner, r))
            continue;
        for (uint32_t group = 0; group < sched->kv.group_count; group++)
            l->leaving[group] += move_pages(planner, r, group, TD_TIER_HOST,
                                            (uint32_t)TD_MAX(shortage(l, needs, group), 0), false);
    }
}

/* Sends requests to the host, the newest first, until the device will have `needs` spare. Returns
 * whether it sent any. */
static bool make_room(ledger *l, const uint32_t *needs, bool only_if_wanted)
{
    td_planner *planner = l->planner;
    const td_sched *sched = planner->sched;
    uint32_t before = planner->plan->migration_count;
    if (planner->summary.oversized && is_short(l, needs))
        shed_oversized(l, needs);
    for (td_sched_request *r = planner->spills ? planner->newest_running : NULL;
         r && is_short(l, needs) && can_move_more(planner); r = r->older) {
        if (r->home == TD_TIER_HOST || !can_move(r) || is_settling(r) || has_moved(planner, r))
            continue;
        if (only_if_wanted && !host_wants(l, td_tokens_seen(sched, r->issued)))
            break;
        if (host_has_room(planner, r))
            send_down(l, r);
    }
    return planner->plan->migration_count > before;
}

uint32_t td_pages_to_admit(const td_sched *sched, const td_sched_request *request, uint32_t group)
{
    const td_page_table *table = &request->kv.tables[group];
    uint32_t ahead = td_pages_for(request->issued + td_request_ready(request)) - table->end;
    uint32_t pages = TD_MIN(ahead, td_pages_needed(sched, request, group));
    if (!td_is_oversized(sched, request))
        return pages + (request->home == TD_TIER_DEVICE ? table->on_host : 0);
    uint32_t half = TD_DIV_UP(sched->kv.pools[group][TD_TIER_DEVICE].capacity, 2);
    return TD_MIN(pages, TD_MIN(half, td_pages_for(sched->limits.max_rows)));
}

/* Makes room for the prompts that the next step could start. */
static void invite(ledger *l)
{
    td_planner *planner = l->planner;
    const td_sched *sched = planner->sched;
    uint32_t needs[TD_MAX_GROUPS] = {0}, rows = planner->summary.prefill_rows, count = 0;
    for (const td_sched_request *r = planner->summary.first_waiting;
         r && count < planner->slots_left && (count == 0 || rows < sched->policy.chunk_rows);
         r = r->newer, count++) {
        rows += td_request_ready(r);
        for (uint32_t group = 0; group < sched->kv.group_count; group++)
            needs[group] +=
                td_pages_to_admit(sched, r, group) + (count ? 1 : planner->summary.residents);
    }
    planner->plan->policy.is_inviting |= make_room(l, needs, true);
}

/* `pages` is what the device has for it. */
static bool fits_device(const td_sched *sched, const td_sched_request *request,
                        const int64_t *pages, uint32_t residents)
{
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        if (td_pages_needed(sched, request, group) + DEVICE_HEADROOM * residents > pages[group])
            return false;
    }
    return true;
}

/* As many pages as the bus moves beside a step, so that the decodes in it do not wait. */
static uint32_t moves_per_step(const td_planner *planner)
{
    const td_sched *sched = planner->sched;
    double step_ns = planner->plan->policy.goal.step_ns, most = sched->limits.max_migrations;
    if (step_ns <= 0 || planner->summary.device.rows + planner->summary.host.rows <= 1)
        return sched->limits.max_migrations;
    double page_ns = td_page_move_ns(sched) * sched->limits.layer_count / sched->kv.group_count;
    return (uint32_t)TD_MIN(0.9 * step_ns / TD_MAX(page_ns, 1) + 1, most);
}

/* Brings requests back, oldest first among those that are between tokens. Under STRIDE that is once
 * in K steps, so it calls as many as can move before they would have had their next token. */
static void promote(ledger *l, bool is_overloaded)
{
    td_planner *planner = l->planner;
    const td_sched *sched = planner->sched;
    td_sched_request *oldest = planner->summary.oldest_on_host;
    uint32_t residents = planner->summary.residents;
    bool yields = planner->summary.first_waiting && planner->slots_left && !is_overloaded;
    if (yields && is_settling(oldest))
        return;
    if (!fits_device(sched, oldest, l->spare, residents)) {
        planner->admits = !is_overloaded || residents == 0;
        return;
    }
    planner->admits = false;
    td_plan *plan = planner->plan;
    int64_t pages = planner->moves_left + (int64_t)TD_SUB_OR_ZERO(plan->policy.choice.stride, 3) *
                                              moves_per_step(planner);
    for (td_sched_request *r = oldest; r && r->state == TD_REQUEST_RUNNING && pages > 0 &&
                                       planner->mover_count < TD_MAX_MOVERS / 2;
         r = r->newer) {
        if (r->home != TD_TIER_HOST || !td_is_decode(r) || !can_move(r) ||
            (yields && is_settling(r)) || has_moved(planner, r) || td_is_oversized(sched, r))
            continue;
        if (!fits_device(sched, r, l->spare, residents++))
            break;
        for (uint32_t group = 0; group < sched->kv.group_count; group++) {
            l->spare[group] -= td_pages_needed(sched, r, group);
            pages -= pages_in(r, group, TD_TIER_HOST);
        }
        if (planner->moves_left == 0)
            plan->called[plan->called_count++] = r;
        move_whole(planner, r, TD_TIER_DEVICE);
    }
}

static bool is_overloaded(const ledger *l)
{
    const td_planner *planner = l->planner;
    const td_batch_summary *summary = &planner->summary;
    for (uint32_t group = 0; group < planner->sched->kv.group_count; group++) {
        double capacity = planner->sched->kv.pools[group][TD_TIER_HOST].capacity;
        if (planner->free[group][TD_TIER_HOST] <
            summary->on_host + l->growth / TD_PAGE_TOKENS + HOST_RESERVE * capacity)
            return true;
    }
    const td_goal *goal = &planner->plan->policy.goal;
    double request = goal->host_tokens > 0 ? summary->tokens / TD_MAX(summary->count, 1) : 0;
    return l->host_tokens + l->growth > OVERLOAD * goal->host_tokens + request / 2;
}

void td_plan_moves(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    const td_batch_summary *summary = &planner->summary;
    td_policy_state *policy = &planner->plan->policy;
    planner->moves_left = moves_per_step(planner);
    planner->admits = true;
    policy->is_inviting &= summary->first_waiting != NULL;
    ledger l = {planner, .host_tokens = summary->host.tokens + summary->pinned.tokens};
    td_plan_idle_moves(planner, l.leaving);
    if (!planner->spills && !summary->oversized && !summary->in_transit)
        return;

    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        l.spare[group] = (int64_t)planner->free[group][TD_TIER_DEVICE] - summary->owed[group];
    if (sched->has_costs && summary->first_waiting && summary->on_host)
        l.growth = td_growth_ahead(planner);
    if (summary->in_transit || summary->oversized)
        finish_moves(&l);

    /* With others on the host, preemption would take those first and free no device page. */
    const uint32_t nothing[TD_MAX_GROUPS] = {0};
    make_room(&l, nothing, summary->on_host == 0);

    bool is_too_much = is_overloaded(&l);
    bool is_next = summary->first_waiting && planner->slots_left && !is_too_much &&
                   summary->prefill_rows <= sched->policy.chunk_rows;
    if (is_next && host_wants(&l, summary->tokens / TD_MAX(summary->count, 1)))
        invite(&l);
    else if (summary->oldest_on_host && (is_too_much || !policy->is_inviting))
        promote(&l, is_too_much);
}

void td_plan_spill(td_planner *planner, td_sched_request *oversized, uint32_t position)
{
    const td_sched *sched = planner->sched;
    uint32_t end =
        TD_MIN(oversized->issued + td_request_ready(oversized), position + sched->limits.max_rows);
    uint32_t pages = TD_MAX(td_pages_for(end) - td_pages_for(position), 1);
    for (uint32_t group = 0; !is_settling(oversized) && group < sched->kv.group_count; group++)
        move_pages(planner, oversized, group, TD_TIER_HOST,
                   TD_SUB_OR_ZERO(pages, planner->free[group][TD_TIER_DEVICE]), false);
}

void td_plan_refill(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    if (!planner->summary.oversized || planner->summary.on_host ||
        td_choice_has_visitors(planner->plan->policy.goal.choice))
        return;
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        uint32_t spare = TD_SUB_OR_ZERO(planner->free[group][TD_TIER_DEVICE],
                                        planner->summary.residents + planner->summary.owed[group]);
        for (const td_entry *e = planner->plan->entries;
             spare && e < planner->plan->entries + planner->plan->entry_count; e++) {
            if (e->is_decode && !e->is_visitor && td_is_oversized(sched, e->request))
                spare -= move_pages(planner, e->request, group, TD_TIER_DEVICE, spare, false);
        }
    }
}
