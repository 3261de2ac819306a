/* Changes to the scheduler's state: committing a plan, and applying events. Nothing is decided
 * here; the decisions start in plan.c.
 *
 *   ARRIVED      its first entry        ENDED        its last use ends
 *   ------> WAITING ---------> RUNNING ------> ENDING -----------------> GONE
 *              ^__________________|
 *       preemption, yielding, or outgrowing its pages
 *
 * A request that ends while nothing uses its pages is GONE at once. */
#include <assert.h>

#include "base/alloc.h"
#include "sched/fetch.h"
#include "sched/policy/draft_costs.h"
#include "sched/policy/pace.h"
#include "sched/policy/record.h"
#include "sched/queue.h"
#include "sched/reuse.h"
#include "sched/states.h"
#include "sched/verify.h"

/* A request's weight in the history falls by this factor whenever another ends. */
#define HISTORY_FADE (1 - 1.0 / 256)

static void weigh_groups(td_sched *sched, const td_kv_group *groups, uint32_t group_count)
{
    uint64_t all_bytes = 0;
    for (uint32_t group = 0; group < group_count; group++)
        all_bytes += groups[group].page_bytes;
    for (uint32_t group = 0; group < group_count; group++)
        sched->group_shares[group] =
            all_bytes ? (double)groups[group].page_bytes / (double)all_bytes : 1.0 / group_count;
    if (all_bytes)
        sched->group_shares[TD_STATE_GROUP] = (double)sched->limits.state_bytes / (double)all_bytes;
}

bool td_sched_init(td_sched *sched, const td_sched_limits *limits, const td_kv_group *groups,
                   uint32_t group_count)
{
    const td_choice device_only = {TD_SCHEDULE_DEVICE_ONLY, 1};
    *sched = (td_sched){
        .limits = *limits,
        .has_costs = limits->costs != NULL,
        .free_slots = td_calloc(limits->max_running, sizeof(uint32_t)),
        .prefixes.max_bytes = limits->max_index_bytes,
        .prefix_version = 1,
        .policy = {.goal.choice = device_only,
                   .challenger = device_only,
                   .choice = device_only,
                   .chunk_rows = limits->max_rows},
    };
    sched->limits.layer_count = TD_MAX(limits->layer_count, 1);
    sched->limits.costs = NULL;
    if (limits->costs)
        td_cost_model_init(&sched->costs, limits->costs);
    td_draft_costs_init(&sched->drafts.costs);
    weigh_groups(sched, groups, group_count);
    if (!sched->free_slots)
        return false;
    for (uint32_t slot = limits->max_running; slot-- > 0;)
        sched->free_slots[sched->free_slot_count++] = slot;
    return td_kv_init(&sched->kv, groups, group_count) &&
           td_kv_init_states(&sched->kv, limits->states);
}

void td_sched_destroy(td_sched *sched)
{
    td_prefix_index_destroy(&sched->prefixes, &sched->kv);
    td_kv_destroy(&sched->kv);
    td_free(sched->free_slots);
}

bool td_plan_init(td_plan *plan, const td_sched *sched)
{
    *plan = (td_plan){
        .entries = td_calloc(sched->limits.max_running, sizeof(td_entry)),
        .searches = td_calloc(sched->limits.max_running, sizeof(td_draft_search)),
        .migrations = td_calloc(sched->limits.max_migrations + TD_TIERS, sizeof(td_migration)),
    };
    return plan->entries && plan->searches && plan->migrations;
}

void td_plan_destroy(td_plan *plan)
{
    td_free(plan->entries);
    td_free(plan->searches);
    td_free(plan->migrations);
}

/* Frees the request's slot, pages and states, and leaves it in `state`. */
static void give_back(td_sched *sched, td_sched_request *request, td_request_state state)
{
    assert(request->uses == 0 && request->host_job <= sched->host_done);
    if (request->state != TD_REQUEST_WAITING)
        sched->free_slots[sched->free_slot_count++] = request->slot;
    td_kv_release(&sched->kv, &request->kv);
    td_drop_rolling(sched, request);
    td_state_release(&sched->kv, &request->bookmark);
    if (request->resume_layer != TD_NO_LAYER || td_is_paused(sched, request))
        td_state_release(&sched->kv, &request->origin);
    if (td_is_paused(sched, request))
        sched->pause.entry.request = NULL;
    if (request->computed)
        request->has_restarted = true;
    request->state = state;
    request->computed = request->issued = request->reused = 0;
    request->resume_layer = TD_NO_LAYER;
    request->home = TD_TIER_DEVICE;
    request->moved_at = 0;
    request->drafts.rewound = 0;
}

static void preempt_newest(td_sched *sched, uint32_t count)
{
    for (td_sched_request *request = sched->newest; count > 0; request = request->older) {
        if (request->state == TD_REQUEST_RUNNING) {
            give_back(sched, request, TD_REQUEST_WAITING);
            sched->waiting_count++;
            count--;
        }
    }
}

static void drop_waiting_prefixes(td_sched *sched)
{
    for (td_sched_request *request = sched->oldest; request; request = request->newer) {
        if (request->state == TD_REQUEST_WAITING)
            give_back(sched, request, TD_REQUEST_WAITING);
    }
}

/* Its pages stay for reuse, and it may take a prefix again. The caller gives it a place. */
static void wait_again(td_sched *sched, td_sched_request *request)
{
    bool had_restarted = request->has_restarted;
    td_reuse_keep(sched, request);
    give_back(sched, request, TD_REQUEST_WAITING);
    request->has_restarted = had_restarted;
    sched->waiting_count++;
}

/* They wait at the front of the queue, in their order, since only admission makes sure that there
 * is room for a whole text. */
static void restart_outgrown(td_sched *sched)
{
    for (td_sched_request *request = sched->newest, *next; request; request = next) {
        next = request->older;
        if (request->state == TD_REQUEST_RUNNING && td_is_outgrown(sched, request)) {
            wait_again(sched, request);
            request->is_long = true;
            td_queue_move_to_front(sched, request);
        }
    }
    td_reuse_match(sched);
}

static void commit_turns(td_sched *sched, const td_plan *plan)
{
    if (plan->yielder) {
        wait_again(sched, plan->yielder);
        td_queue_leave(sched, plan->yielder);
        td_queue_join(sched, plan->yielder);
    }
    if (plan->favoured)
        td_queue_move_to_front(sched, plan->favoured);
    if (plan->passed)
        plan->passed->passed_rows += plan->passed_rows;
}

static void admit(td_sched *sched, td_sched_request *request)
{
    td_queue_admit(sched, request);
    request->state = TD_REQUEST_RUNNING;
    td_fetch_forgo(sched, request);
    request->slot = sched->free_slots[--sched->free_slot_count];
    sched->waiting_count--;
    sched->policy.is_inviting = false;
    if (request->known == request->prompt) /* a prompt counts once */
        sched->reused_tokens += request->reused;
}

/* There is one buffer of logits, so no step may follow until the host has read them. */
static bool host_reads_logits(const td_entry *entry)
{
    return entry->output_count > entry->new_tokens ||
           (entry->new_tokens > 0 && entry->request->samples_on_host);
}

static bool has_steered_draws(const td_plan *plan)
{
    for (const td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++) {
        if (e->new_tokens > 0 && e->request->is_steered)
            return true;
    }
    return false;
}

static void commit_entry(td_sched *sched, td_entry *entry)
{
    td_sched_request *request = entry->request;
    if (request->state == TD_REQUEST_WAITING)
        admit(sched, request);
    if (entry->resume_layer == TD_NO_LAYER) {
        for (uint32_t group = 0; group < sched->kv.group_count; group++)
            td_kv_extend(&sched->kv, &request->kv, group, entry->position + entry->count,
                         entry->tiers[group]);
        if (td_kv_has_states(&sched->kv))
            td_commit_state(sched, entry);
        request->passed_rows = TD_SUB_OR_ZERO(request->passed_rows, entry->count);
    }
    entry->origin = request->origin;
    entry->state_number = request->kv.state.page.number;
    request->uses++;

    /* Rows that may park are issued only once they have been through every stage. */
    if (entry->is_visitor || entry->is_leg)
        return;
    request->issued += entry->count;
    request->promised += entry->new_tokens;
    request->drafts.pending = entry->draft_count;
    request->drafts.rewound = 0;
    if (entry->draft_count > 0 || entry->streams || host_reads_logits(entry) ||
        td_is_outgrown(sched, request))
        sched->must_drain = true;
}

static void commit_migration(td_sched *sched, td_migration *migration)
{
    td_sched_request *request = migration->request;
    td_page_move *move = &migration->move;
    if (!request) {
        *move = td_prefix_begin_move(&sched->kv, migration->prefix, move->group, move->index);
        return;
    }
    *move = td_kv_begin_move(&sched->kv, &request->kv, move->group, move->index, move->to.tier);
    request->uses++;
    if (move->group == TD_STATE_GROUP) {
        admit(sched, request); /* it starts by fetching its snapshot */
    } else if (migration->is_whole || move->to.tier == TD_TIER_DEVICE) {
        if (move->to.tier == TD_TIER_HOST && request->home == TD_TIER_DEVICE)
            td_record_join(&sched->record, request);
        request->home = move->to.tier;
        request->moved_at = request->computed;
    } else {
        request->moved_at = 0; /* an oversized request is shedding pages, and may go on doing so */
    }
}

void td_sched_commit(td_sched *sched, td_plan *plan)
{
    sched->steps_in_flight++;
    sched->policy = plan->policy;

    /* Pages are freed first, since the plan has counted on them. */
    preempt_newest(sched, plan->preemptions);
    if (plan->drops_prefixes)
        drop_waiting_prefixes(sched);
    if (plan->restarts_outgrown)
        restart_outgrown(sched);
    commit_turns(sched, plan);
    for (uint32_t i = 0; i < plan->entry_count; i++) {
        if (plan->entries[i].takes_state)
            td_drop_rolling(sched, plan->entries[i].request);
    }
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++) {
        for (td_tier tier = 0; tier < TD_TIERS; tier++)
            td_reclaim(sched, group, tier, plan->takes[group][tier]);
    }

    for (uint32_t i = 0; i < plan->entry_count; i++)
        commit_entry(sched, &plan->entries[i]);
    for (uint32_t i = 0; i < plan->migration_count; i++)
        commit_migration(sched, &plan->migrations[i]);
    for (uint32_t i = 0; i < plan->recalled_count; i++) {
        plan->recalled[i]->home = TD_TIER_DEVICE;
        plan->recalled[i]->moved_at = plan->recalled[i]->computed;
    }
    sched->pause.had_turn = td_leg_of(plan) != NULL;
    if (!plan->is_whole || plan->migration_count > 0 || sched->limits.never_plans_ahead ||
        td_leg_of(plan))
        sched->must_drain = true;
    plan->draws_late = !sched->must_drain && has_steered_draws(plan);
}

/* For an ended request that no step uses. The CPU may still be reading its pages. */
static void let_go(td_sched *sched, td_sched_request *request)
{
    if (request->host_job <= sched->host_done) {
        give_back(sched, request, TD_REQUEST_GONE);
        return;
    }
    request->state = TD_REQUEST_ENDING;
    request->newer = sched->draining;
    sched->draining = request;
}

static void end_use(td_sched *sched, td_sched_request *request)
{
    if (--request->uses == 0 && request->state == TD_REQUEST_ENDING)
        let_go(sched, request);
}

static void complete_host_jobs(td_sched *sched, uint64_t serial)
{
    sched->host_done = serial;
    td_sched_request *request = sched->draining;
    sched->draining = NULL;
    for (td_sched_request *next; request; request = next) {
        next = request->newer;
        let_go(sched, request);
    }
}

/* For rows that have been through every layer. */
static void complete_rows(td_sched *sched, const td_entry *entry)
{
    td_sched_request *request = entry->request;
    request->computed += entry->count;
    request->known += entry->new_tokens;
    request->scores_left -= entry->output_count - entry->new_tokens;
    if (entry->is_visitor || entry->is_leg)
        request->issued += entry->count;
    else
        request->promised -= entry->new_tokens;
    if (!entry->is_decode)
        sched->prefix_version++;
    td_reuse_keep_branches(sched, entry);
    td_reuse_keep_prompt(sched, entry);
    td_state origin = entry->origin;
    td_state_release(&sched->kv, &origin);
    if (request->rewinds_to && request->computed > request->rewinds_to)
        return; /* it will need its window again */

    /* A kept prefix ends with a full page, and needs the window as it was there. */
    td_kv_trim(&sched->kv, &request->kv,
               sched->limits.max_index_bytes ? td_page_start(request->computed)
                                             : request->computed);
}

static void complete_entry(td_sched *sched, const td_entry *entry)
{
    td_sched_request *request = entry->request;
    if (entry->is_visitor) {
        request->resume_layer = entry->park_layer;
        request->parked_tokens = entry->tokens;
        request->host_job = entry->host_job;
    }
    if (entry->park_layer == TD_NO_LAYER)
        complete_rows(sched, entry);
    end_use(sched, request);
}

static void complete_drafts(td_sched *sched, const td_entry *entry, uint32_t accepted)
{
    td_entry kept = td_take_back_drafts(sched, entry, accepted);
    if (kept.count > 0)
        complete_rows(sched, &kept);
    end_use(sched, entry->request);
}

static void complete_migration(td_sched *sched, const td_migration *migration)
{
    if (!migration->request) {
        td_prefix_end_move(&sched->prefixes, &sched->kv, migration->prefix, &migration->move);
        return;
    }
    td_kv_end_move(&sched->kv, &migration->request->kv, &migration->move);
    end_use(sched, migration->request);
}

static void complete_leg(td_pause *pause, const td_plan *step)
{
    pause->work = step->main;
    pause->entry = *td_leg_of(step);
    pause->entry.resume_layer = pause->entry.park_layer;
    pause->entry.takes_state = false;
    if (pause->entry.park_layer == TD_NO_LAYER)
        pause->entry.request = NULL;
}

static void complete_step(td_sched *sched, const td_plan *step)
{
    if (td_leg_of(step))
        complete_leg(&sched->pause, step);

    td_record_step(sched, step);
    for (uint32_t i = 0; i < step->migration_count; i++)
        complete_migration(sched, &step->migrations[i]);
    td_pace_observe(&sched->pace, step);
    td_fade_acceptance(sched, step);
    td_draft_costs_observe(&sched->drafts.costs, step);
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        if (e->new_tokens > 0)
            e->request->drafts.offer.ready = e->request->drafts.offer.on_order = 0;
        if (e->draft_count == 0)
            complete_entry(sched, e);
        else if (e->request->state != TD_REQUEST_RUNNING)
            complete_drafts(sched, e, 0);
    }
    if (--sched->steps_in_flight == 0)
        sched->must_drain = false;
}

static void arrive(td_sched *sched, td_sched_request *request)
{
    request->issued = request->computed;
    request->resume_layer = TD_NO_LAYER;
    request->prompt = request->known;
    request->home = td_kv_uses_host(&sched->kv, &request->kv) ? TD_TIER_HOST : TD_TIER_DEVICE;
    request->is_long = td_is_outgrown(sched, request);
    td_reuse_expect_branches(sched, request);
    sched->waiting_count++;
    td_queue_join(sched, request);
}

static void remember(td_history *history, const td_sched_request *request)
{
    history->requests = history->requests * HISTORY_FADE + 1;
    history->prompt_tokens = history->prompt_tokens * HISTORY_FADE + request->prompt;
    history->output_tokens =
        history->output_tokens * HISTORY_FADE + (request->known - request->prompt);
}

static void end(td_sched *sched, td_sched_request *request)
{
    if (request->known > request->prompt)
        remember(&sched->history, request);
    if (request->drafts.rewound && request->computed % TD_PAGE_TOKENS == 0)
        td_roll_to(sched, request, request->kv.state);
    td_reuse_keep(sched, request);
    td_drop_rolling(sched, request);
    td_fetch_forgo(sched, request);
    if (request->state == TD_REQUEST_WAITING)
        sched->waiting_count--;
    td_queue_leave(sched, request);
    if (request->uses)
        request->state = TD_REQUEST_ENDING;
    else
        let_go(sched, request);
}

void td_sched_apply(td_sched *sched, td_event event)
{
    switch (event.kind) {
    case TD_EVENT_ARRIVED:
        arrive(sched, event.request);
        td_reuse_match(sched);
        break;
    case TD_EVENT_ENDED:
        end(sched, event.request);
        td_reuse_match(sched);
        break;
    case TD_EVENT_STEP_DONE:
        complete_step(sched, event.step);
        td_reuse_match(sched);
        break;
    case TD_EVENT_VERIFIED:
        complete_drafts(sched, event.entry, event.accepted);
        break;
    case TD_EVENT_HOST_DONE:
        complete_host_jobs(sched, event.host_job);
        break;
    }
}
