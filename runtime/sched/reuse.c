#include "sched/reuse.h"

#include "sched/planner.h"

#include "sched/queue.h"

#define MAX_NEXT_IN_LINE 64U

/* A template may drop the end of a prompt from the next turn's, such as the tag that opens the
 * reasoning. So the snapshot for that turn is at least this many tokens before the end. */
#define TURN_MARGIN 32U

/* A branch is worth a snapshot if it saves this many tokens. Less would put one between a turn's
 * own and the place where the next turn parts from it. */
#define LEAST_SAVING (TURN_MARGIN + TD_PAGE_TOKENS)

/* The text that a running request has computed. `view` is for its pages with another state than the
 * one that it is still writing; the text ends where that snapshot does. */
static td_text text_with(const td_sched *sched, const td_sched_request *request, td_state snapshot,
                         td_kv_sequence *view)
{
    td_text text = {request->tokens, request->computed, request->salt, &request->kv,
                    request->is_long};
    if (td_kv_has_states(&sched->kv)) {
        *view = request->kv;
        view->state = snapshot;
        text.kv = view;
        text.length = TD_MIN(text.length, snapshot.tokens);
    }
    return text;
}

td_text td_reuse_wanted(const td_sched_request *request)
{
    uint32_t most = TD_MIN(request->known, request->limit) - 1 - request->scores_left;
    return (td_text){request->tokens, most, request->salt, NULL, request->is_long};
}

static void forget_branches_before(td_sched_request *request, uint32_t position)
{
    for (td_branch branch = 0; branch < TD_BRANCHES; branch++) {
        if (request->branches[branch] < position)
            request->branches[branch] = 0;
    }
}

static uint32_t available_pages(const td_sched *sched, uint32_t group)
{
    return td_pool_available(&sched->kv.pools[group][TD_TIER_DEVICE]);
}

/* Whether the device has the rest of a waiting request's pages, after those of the ones before it.
 */
static bool could_start(const td_sched *sched, const td_sched_request *request, uint32_t group)
{
    uint64_t pages = td_pages_to_admit(sched, request, group);
    for (const td_sched_request *r = request->older; r && r->state == TD_REQUEST_WAITING;
         r = r->older)
        pages += TD_SUB_OR_ZERO(td_pages_needed(sched, r, group),
                                td_pages_in(&r->kv.tables[group], TD_TIER_DEVICE));
    return pages <= available_pages(sched, group);
}

/* Pages that a waiting request holds cannot go to the host, and would keep the device from those
 * before it, or from its own next rows. So one that cannot start leaves them idle, and
 * conversations swap whole. `available` has each group's device pages from before it took them. */
static void defer_unless_room(td_sched *sched, td_sched_request *request, const uint32_t *available)
{
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        if (sched->kv.pools[group][TD_TIER_HOST].capacity > 0 &&
            available_pages(sched, group) < available[group] && !could_start(sched, request, group))
            request->defers_prefix = true;
    }
    if (!request->defers_prefix)
        return;
    td_kv_release(&sched->kv, &request->kv);
    request->computed = request->issued = request->reused = 0;
}

/* Gives a waiting request the longest prefix there is, if that beats the one that it has. */
static void match(td_sched *sched, td_sched_request *request)
{
    td_text wanted = td_reuse_wanted(request);
    td_kv_sequence view, best_view;
    uint32_t length = request->computed;
    const td_kv_sequence *source = td_prefix_find(&sched->prefixes, &sched->kv, wanted, &length);
    for (const td_sched_request *r = sched->oldest; r->state == TD_REQUEST_RUNNING; r = r->newer) {
        if (!r->tokens)
            continue;
        td_text text = text_with(sched, r, r->rolling, &view);
        uint32_t longer = td_prefix_match(&sched->kv, text, wanted, length);
        if (longer) {
            best_view = *text.kv;
            source = &best_view;
            length = longer;
        }
    }
    request->defers_prefix = false;
    if (!source)
        return;
    td_kv_release(&sched->kv, &request->kv);
    uint32_t available[TD_MAX_GROUPS] = {0};
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        available[group] = available_pages(sched, group);
    td_kv_share(&sched->kv, source, length, &request->kv);
    request->computed = request->issued = request->reused = length;
    forget_branches_before(request, length + 1);
    defer_unless_room(sched, request, available);
}

static uint32_t turn_branch(const td_sched_request *request)
{
    uint32_t end = TD_MIN(request->prompt, request->limit);
    uint32_t position = TD_MAX(td_page_start(TD_SUB_OR_ZERO(end, TURN_MARGIN)), TD_PAGE_TOKENS);
    return position < end ? position : 0;
}

/* Texts that part after the turn's snapshot make do with that one. */
static void note_branch(td_sched_request *request, td_branch branch, uint32_t position)
{
    position = TD_MIN(position, turn_branch(request));
    if (position >= request->issued + LEAST_SAVING)
        request->branches[branch] = position;
}

void td_reuse_expect_branches(const td_sched *sched, td_sched_request *request)
{
    if (!request->tokens || !sched->limits.max_index_bytes || !td_kv_forgets(&sched->kv))
        return;
    request->branches[TD_BRANCH_TURN] = turn_branch(request);
    note_branch(request, TD_BRANCH_TOLD, td_page_start(request->shared_start));
}

/* Compares a waiting request with the kept texts, and with the prompts before it. */
static void find_branches(const td_sched *sched, td_sched_request *request)
{
    td_text wanted = td_reuse_wanted(request);
    uint32_t common = td_prefix_common_start(&sched->prefixes, wanted, request->computed);
    for (td_sched_request *r = sched->oldest; r != request; r = r->newer) {
        if (!r->tokens)
            continue;
        td_text prompt = {r->tokens, r->prompt, r->salt, NULL, r->is_long};
        uint32_t shared = td_common_start(prompt, wanted, request->computed);
        common = TD_MAX(common, shared);
        if (!r->branches[TD_BRANCH_AWAITED])
            note_branch(r, TD_BRANCH_AWAITED, shared);
    }
    note_branch(request, TD_BRANCH_SEEN, common);
}

/* A waiting request holds on to its snapshot. While nobody runs, one state must be left to start
 * with. */
static bool may_hold_snapshot(const td_sched *sched)
{
    return !td_kv_has_states(&sched->kv) || td_sched_running(sched) > 0 ||
           td_pool_available(&sched->kv.pools[TD_STATE_GROUP][TD_TIER_DEVICE]) > 1;
}

static bool may_reuse(const td_sched_request *request)
{
    return request->tokens && !request->has_restarted;
}

static void look_for_prefix(td_sched *sched, td_sched_request *request)
{
    if (may_reuse(request) &&
        (request->defers_prefix || request->matched_at != sched->prefix_version)) {
        match(sched, request);
        if (td_kv_forgets(&sched->kv))
            find_branches(sched, request);
    }
    request->matched_at = sched->prefix_version;
}

/* Of the requests from `request` on, those that could pass the first prompt in line. */
static void match_passers(td_sched *sched, td_sched_request *request)
{
    const td_sched_request *first = sched->oldest;
    while (first->state == TD_REQUEST_RUNNING && td_request_ready(first) <= 1)
        first = first->newer;
    for (uint32_t i = 0; request && i < TD_LOOK_AHEAD; request = request->newer, i++) {
        if (td_may_pass(request, first) && may_hold_snapshot(sched))
            look_for_prefix(sched, request);
    }
}

void td_reuse_match(td_sched *sched)
{
    if (sched->limits.max_index_bytes == 0 || sched->waiting_count == 0)
        return;
    bool forgets = td_kv_forgets(&sched->kv);
    td_sched_request *request = td_queue_first_waiting(sched);

    /* Next in line are those whose prompts could start in the next step. */
    for (uint32_t count = 0, rows = 0;
         request && count < MAX_NEXT_IN_LINE && rows < sched->limits.max_rows;
         request = request->newer, count++) {
        if (!may_hold_snapshot(sched))
            break;
        look_for_prefix(sched, request);
        rows += td_request_ready(request);
    }
    match_passers(sched, request);

    /* Those must know of the one behind them before they start, or they might pass its branch. */
    if (forgets && request && may_reuse(request) && request->compared_at != sched->prefix_version) {
        find_branches(sched, request);
        request->compared_at = sched->prefix_version;
    }
}

void td_reuse_keep_branches(td_sched *sched, const td_entry *entry)
{
    td_sched_request *request = entry->request;
    bool left_origin = entry->origin.page.number != entry->state_number;
    td_kv_sequence view;
    for (td_branch branch = 0; branch < TD_BRANCHES; branch++) {
        uint32_t position = request->branches[branch];
        if (position == 0 || position >= request->computed || request->state != TD_REQUEST_RUNNING)
            continue;
        td_text text =
            text_with(sched, request, left_origin ? entry->origin : (td_state){0}, &view);
        if (position <= text.length) {
            text.length = position;
            td_prefix_keep(&sched->prefixes, &sched->kv, text);
        }
        sched->prefix_version++;
    }
    forget_branches_before(request, request->computed);
}

void td_reuse_keep_prompt(td_sched *sched, const td_entry *entry)
{
    const td_sched_request *request = entry->request;
    if (sched->prefixes.is_saved_to_disk && !td_kv_forgets(&sched->kv) &&
        entry->position < request->prompt && request->computed >= request->prompt)
        td_reuse_keep(sched, request);
}

void td_reuse_keep(td_sched *sched, const td_sched_request *request)
{
    td_kv_sequence view;
    if (request->tokens && request->state == TD_REQUEST_RUNNING)
        td_prefix_keep(&sched->prefixes, &sched->kv,
                       text_with(sched, request, request->rolling, &view));
    sched->prefix_version++;
}
