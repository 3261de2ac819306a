/* Which pages change tier. The goal (choose.c) says how much load the host should have, and each
 * step moves towards it, in this order:
 *
 *   1. Moves that are under way go on.
 *   2. If the residents are short of pages, the newest go to the host.
 *   3. If a request waits and the host wants more load, the newest residents go there to make room
 *      for it: it is *invited*.
 *   4. Otherwise the oldest host requests come back, if the device has room.
 *
 * A request moves whole, between two of its tokens, and has no entry while it does: one with pages
 * in both pools would hold up every stage. Others straddle them only as a last resort (decode.c),
 * but an oversized request may have to. Its full pages never change again, so those move while it
 * runs. */
#include "sched/planner.h"

/* The host is *overloaded* above this share of the goal's load. It then gets relief before anyone
 * is admitted. */
#define OVERLOAD 1.06

/* It is also overloaded when less than this share of its pool would stay free. */
#define HOST_RESERVE 0.08

/* Free pages that each request in a pool should have to grow into, before another moves in. */
#define DEVICE_HEADROOM 2U
#define HOST_HEADROOM 4U

/* The share of a step's time that its moves may take on the bus. */
#define BUS_SHARE 0.9

/* Of the K steps until a side batch starts its next token, this many are not counted on
 * for moves. */
#define RECALL_MARGIN_STEPS 3U

/* A reply waits this many gap limits for its move before steps do nothing else. */
#define PATIENT_GAPS 5U

/* The device's room and the host's load as they will be once the moves planned so far are done. */
typedef struct balance {
    td_planner *planner;
    int64_t spare[TD_MAX_GROUPS];    /* device pages that are free, and owed to no resident */
    uint32_t leaving[TD_MAX_GROUPS]; /* device pages on their way to the host */
    double host_tokens;
    double growth; /* td_growth_ahead() */
} balance;

static bool is_settling(const td_sched_request *request)
{
    return request->moved_at && request->computed < request->moved_at + TD_SETTLE_TOKENS &&
           request->computed < request->limit;
}

static bool is_between_tokens(const td_sched_request *request)
{
    return request->resume_layer == TD_NO_LAYER &&
           (td_is_decode(request) || td_request_ready(request) == 0);
}

/* Whether the plan moves any of its pages. */
static bool has_moved(const td_planner *planner, const td_sched_request *request)
{
    const td_plan *plan = planner->plan;
    for (uint32_t i = 0; i < plan->migration_count; i++) {
        if (plan->migrations[i].request == request)
            return true;
    }
    return false;
}

static bool may_leave_device(const td_planner *planner, const td_sched_request *request)
{
    return is_between_tokens(request) && !is_settling(request) && !has_moved(planner, request);
}

static uint32_t pages_in(const td_sched_request *request, uint32_t group, td_tier tier)
{
    return td_pages_in(&request->kv.tables[group], tier);
}

/* Plans up to `wanted` moves of the request's oldest pages, and returns how many. Unless the
 * request moves whole, only full pages do. */
static uint32_t move_pages(td_planner *planner, td_sched_request *request, uint32_t group,
                           td_tier to, uint32_t wanted, bool is_whole)
{
    const td_page_table *table = &request->kv.tables[group];
    td_plan *plan = planner->plan;
    if (td_is_paused(planner->sched, request))
        return 0;
    wanted = TD_MIN(TD_MIN(wanted, pages_in(request, group, td_other_tier(to))),
                    TD_MIN(planner->moves_left, planner->free[group][to]));
    uint32_t end = is_whole ? table->end : request->computed / TD_PAGE_TOKENS, moved = 0;
    for (uint32_t index = table->first; moved < wanted && index < end; index++) {
        if (table->pages[index].tier == to)
            continue;
        plan->migrations[plan->migration_count++] =
            (td_migration){.request = request,
                           .move = {.group = group, .index = index, .to.tier = to},
                           .is_whole = is_whole};
        moved++;
    }
    td_planner_take(planner, group, to, moved);
    planner->moves_left -= moved;
    return moved;
}

/* Moves as much of the request as this step can. It gets no entry if any page moves, or if only the
 * step's allowance keeps them back. */
static void move_whole(td_planner *planner, td_sched_request *request, td_tier to)
{
    uint32_t moved = 0, to_move = 0;
    for (uint32_t group = 0; group < planner->sched->kv.group_count; group++) {
        to_move += pages_in(request, group, td_other_tier(to));
        moved += move_pages(planner, request, group, to, UINT32_MAX, true);
    }
    if (moved == 0 && (to_move == 0 || planner->moves_left > 0))
        return;
    planner->movers[planner->mover_count++] = request;
    if (request->known == request->prompt)
        return;

    /* A step moves only so many pages, however long it takes. */
    const td_sched *sched = planner->sched;
    uint64_t waited_ns = sched->record.busy_ns - request->token_at_ns;
    planner->holds_up_reply = true;
    if (sched->limits.max_gap_ns && waited_ns > PATIENT_GAPS * sched->limits.max_gap_ns)
        planner->only_moves = true;
}

static bool host_has_room(const td_planner *planner, const td_sched_request *request)
{
    uint32_t headroom = 1 + HOST_HEADROOM * planner->summary.on_host;
    for (uint32_t group = 0; group < planner->sched->kv.group_count; group++) {
        if (pages_in(request, group, TD_TIER_DEVICE) + headroom >
            planner->free[group][TD_TIER_HOST])
            return false;
    }
    return true;
}

static void send_to_host(balance *b, td_sched_request *request)
{
    const td_sched *sched = b->planner->sched;
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        b->leaving[group] += pages_in(request, group, TD_TIER_DEVICE);
    if (request->home == TD_TIER_DEVICE)
        b->host_tokens +=
            td_tokens_seen(sched, request->issued) - td_host_tokens_seen(sched, request);
    move_whole(b->planner, request, TD_TIER_HOST);
}

/* Sends each request's pages on to its home. Where the goal has visitors, an oversized request
 * makes the host its home, and so becomes one. */
static void finish_moves(balance *b)
{
    td_planner *planner = b->planner;
    const td_sched *sched = planner->sched;
    bool has_visitors = td_choice_has_visitors(planner->plan->policy.goal.choice);
    for (td_sched_request *r = sched->oldest;
         r && r->state == TD_REQUEST_RUNNING && planner->mover_count < TD_MAX_MOVERS;
         r = r->newer) {
        if (r->home == TD_TIER_DEVICE && !td_is_oversized(sched, r)) {
            move_whole(planner, r, TD_TIER_DEVICE);
            continue;
        }
        if (!is_between_tokens(r))
            continue;
        if (r->home == TD_TIER_HOST ||
            (has_visitors && planner->moves_left && !is_settling(r) && host_has_room(planner, r)))
            send_to_host(b, r);
    }
}

/* The pages of a group that must still leave, for the device to have `needs` spare. */
static int64_t shortage(const balance *b, const uint32_t *needs, uint32_t group)
{
    return (int64_t)needs[group] - b->spare[group] - b->leaving[group];
}

static bool is_short(const balance *b, const uint32_t *needs)
{
    for (uint32_t group = 0; group < b->planner->sched->kv.group_count; group++) {
        if (shortage(b, needs, group) > 0)
            return true;
    }
    return false;
}

/* Whether a request of `tokens` would bring the host's load nearer to the goal's. A named schedule
 * takes at least one request, however little it hides. */
static bool host_wants(const balance *b, double tokens)
{
    const td_planner *planner = b->planner;
    const td_goal *goal = &planner->plan->policy.goal;
    if (goal->choice.schedule == TD_SCHEDULE_DEVICE_ONLY)
        return false;
    if (b->host_tokens <= 0)
        return planner->sched->limits.schedule != TD_SCHEDULE_AUTO ||
               tokens / 2 <= goal->host_tokens;
    return b->host_tokens + b->growth + tokens / 2 <= goal->host_tokens;
}

static void shed_oversized(balance *b, const uint32_t *needs)
{
    td_planner *planner = b->planner;
    const td_sched *sched = planner->sched;
    for (td_sched_request *r = planner->newest_running; r; r = r->older) {
        if (!td_is_oversized(sched, r) || !may_leave_device(planner, r))
            continue;
        for (uint32_t group = 0; group < sched->kv.group_count; group++) {
            uint32_t pages = (uint32_t)TD_MAX(shortage(b, needs, group), 0);
            b->leaving[group] += move_pages(planner, r, group, TD_TIER_HOST, pages, false);
        }
    }
}

/* Sends pages to the host until the device will have `needs` spare: first those of oversized
 * requests, and then whole requests, the newest first. */
static void make_room(balance *b, const uint32_t *needs, bool only_if_wanted)
{
    td_planner *planner = b->planner;
    if (planner->summary.oversized && is_short(b, needs))
        shed_oversized(b, needs);
    if (!planner->spills)
        return;
    for (td_sched_request *r = planner->newest_running; r && is_short(b, needs); r = r->older) {
        if (planner->moves_left == 0 || planner->mover_count == TD_MAX_MOVERS)
            return;
        if (r->home == TD_TIER_HOST || !may_leave_device(planner, r))
            continue;
        if (only_if_wanted && !host_wants(b, td_tokens_seen(planner->sched, r->issued)))
            return;
        if (host_has_room(planner, r))
            send_to_host(b, r);
    }
}

/* An oversized request needs room only for a chunk, since its older pages leave as it goes. */
uint32_t td_pages_to_admit(const td_sched *sched, const td_sched_request *request, uint32_t group)
{
    if (td_is_fetching(sched, request))
        return 0;
    const td_page_table *table = &request->kv.tables[group];
    uint32_t ahead = td_pages_for(request->issued + td_request_ready(request)) - table->end;
    uint32_t pages = TD_MIN(ahead, td_pages_needed(sched, request, group));
    if (td_is_oversized(sched, request)) {
        uint32_t half_pool = TD_DIV_UP(sched->kv.pools[group][TD_TIER_DEVICE].capacity, 2);
        return TD_MIN(pages, TD_MIN(half_pool, td_pages_for(sched->limits.max_rows)));
    }
    if (request->home == TD_TIER_DEVICE)
        pages += table->on_host; /* of a prefix that it shares, which will be brought over */
    return pages;
}

/* Makes room for the prompts that the next step could start, with the spare page for each resident
 * that admission asks for. */
static void invite(balance *b)
{
    td_planner *planner = b->planner;
    const td_sched *sched = planner->sched;
    uint32_t needs[TD_MAX_GROUPS] = {0}, rows = planner->summary.prefill_rows, count = 0;
    for (const td_sched_request *r = planner->summary.first_waiting;
         r && count < planner->slots_left && (count == 0 || rows < sched->policy.chunk_rows);
         r = r->newer, count++) {
        uint32_t spare_pages = count == 0 ? planner->summary.residents : 1;
        rows += td_request_ready(r);
        for (uint32_t group = 0; group < sched->kv.group_count; group++)
            needs[group] += td_pages_to_admit(sched, r, group) + spare_pages;
    }
    uint32_t before = planner->plan->migration_count;
    make_room(b, needs, true);
    if (planner->plan->migration_count > before)
        planner->plan->policy.is_inviting = true;
}

static bool fits_device(const balance *b, const td_sched_request *request, uint32_t residents)
{
    const td_sched *sched = b->planner->sched;
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        if (td_pages_needed(sched, request, group) + DEVICE_HEADROOM * residents > b->spare[group])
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
    return (uint32_t)TD_MIN(BUS_SHARE * step_ns / TD_MAX(page_ns, 1) + 1, most);
}

/* Brings requests back, oldest first among those that are between tokens. Under STRIDE that is once
 * in K steps, so it recalls as many as can move before they would have had their next token. */
static void bring_back(balance *b, bool is_overloaded)
{
    td_planner *planner = b->planner;
    const td_sched *sched = planner->sched;
    td_plan *plan = planner->plan;
    td_sched_request *oldest = planner->summary.oldest_on_host;
    uint32_t residents = planner->summary.residents;
    bool newcomer_goes_first =
        planner->summary.first_waiting && planner->slots_left && !is_overloaded;
    if (newcomer_goes_first && is_settling(oldest))
        return;
    if (!fits_device(b, oldest, residents)) {
        planner->admits = !is_overloaded || residents == 0; /* so that room comes free for it */
        return;
    }
    planner->admits = false;

    int64_t later_steps = TD_SUB_OR_ZERO(plan->policy.choice.stride, RECALL_MARGIN_STEPS);
    int64_t pages_left = planner->moves_left + later_steps * moves_per_step(planner);
    for (td_sched_request *r = oldest; r && r->state == TD_REQUEST_RUNNING; r = r->newer) {
        if (pages_left <= 0 || planner->mover_count >= TD_MAX_MOVERS / 2)
            return;
        if (r->home != TD_TIER_HOST || !td_is_decode(r) || !is_between_tokens(r) ||
            (newcomer_goes_first && is_settling(r)) || has_moved(planner, r) ||
            td_is_oversized(sched, r))
            continue;
        if (!fits_device(b, r, residents++))
            return;
        for (uint32_t group = 0; group < sched->kv.group_count; group++) {
            b->spare[group] -= td_pages_needed(sched, r, group);
            pages_left -= pages_in(r, group, TD_TIER_HOST);
        }
        if (planner->moves_left == 0)
            plan->recalled[plan->recalled_count++] = r;
        move_whole(planner, r, TD_TIER_DEVICE);
    }
}

static double mean_request_tokens(const td_batch_summary *summary)
{
    return summary->tokens / TD_MAX(summary->count, 1);
}

static bool host_is_overloaded(const balance *b)
{
    const td_planner *planner = b->planner;
    for (uint32_t group = 0; group < planner->sched->kv.group_count; group++) {
        double capacity = planner->sched->kv.pools[group][TD_TIER_HOST].capacity;
        double to_come = planner->summary.on_host + b->growth / TD_PAGE_TOKENS;
        if (planner->free[group][TD_TIER_HOST] < to_come + HOST_RESERVE * capacity)
            return true;
    }
    /* Load comes in whole requests, so a goal may be overshot by half of one. */
    const td_goal *goal = &planner->plan->policy.goal;
    double slack = goal->host_tokens > 0 ? mean_request_tokens(&planner->summary) / 2 : 0;
    return b->host_tokens + b->growth > OVERLOAD * goal->host_tokens + slack;
}

void td_plan_moves(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    const td_batch_summary *summary = &planner->summary;
    td_policy_state *policy = &planner->plan->policy;
    planner->moves_left = moves_per_step(planner);
    planner->admits = true;
    if (!summary->first_waiting)
        policy->is_inviting = false;
    balance b = {.planner = planner, .host_tokens = summary->host.tokens + summary->pinned.tokens};
    td_plan_idle_moves(planner, b.leaving);
    if (!planner->spills && !summary->oversized && !summary->in_transit)
        return;

    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        b.spare[group] = (int64_t)planner->free[group][TD_TIER_DEVICE] - summary->owed[group];
    if (sched->has_costs && summary->first_waiting && summary->on_host)
        b.growth = td_growth_ahead(planner);
    if (summary->in_transit || summary->oversized)
        finish_moves(&b);

    /* A resident goes to the host whether or not it is wanted: copying its pages there and back
     * costs far less than computing them again. */
    const uint32_t nothing[TD_MAX_GROUPS] = {0};
    make_room(&b, nothing, false);

    bool is_overloaded = host_is_overloaded(&b);
    bool could_admit = summary->first_waiting && planner->slots_left && !is_overloaded &&
                       summary->prefill_rows <= sched->policy.chunk_rows;
    bool is_wanted = !is_overloaded && host_wants(&b, mean_request_tokens(summary));
    planner->sends_prompts_on =
        is_wanted && sched->limits.schedule == TD_SCHEDULE_AUTO && sched->waiting_count > 1;
    if (could_admit && is_wanted)
        invite(&b);
    else if (summary->oldest_on_host && (is_overloaded || !policy->is_inviting))
        bring_back(&b, is_overloaded);
}

void td_plan_spill(td_planner *planner, td_sched_request *oversized, uint32_t position)
{
    const td_sched *sched = planner->sched;
    if (is_settling(oversized))
        return;
    uint32_t end =
        TD_MIN(oversized->issued + td_request_ready(oversized), position + sched->limits.max_rows);
    uint32_t pages = TD_MAX(td_pages_for(end) - td_pages_for(position), 1);
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        move_pages(planner, oversized, group, TD_TIER_HOST,
                   TD_SUB_OR_ZERO(pages, planner->free[group][TD_TIER_DEVICE]), false);
}

void td_plan_refill(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    const td_plan *plan = planner->plan;
    if (!planner->summary.oversized || planner->summary.on_host ||
        td_choice_has_visitors(plan->policy.goal.choice))
        return;
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        uint32_t spare = TD_SUB_OR_ZERO(planner->free[group][TD_TIER_DEVICE],
                                        planner->summary.residents + planner->summary.owed[group]);
        for (const td_entry *e = plan->entries; spare && e < plan->entries + plan->entry_count;
             e++) {
            if (e->is_decode && !e->is_visitor && td_is_oversized(sched, e->request))
                spare -= move_pages(planner, e->request, group, TD_TIER_DEVICE, spare, false);
        }
    }
}
