/* How many drafts each decode gets, once the rest of the step is planned.
 *
 * A draft adds a token only if it and all before it are accepted, and the chance of that is its
 * *reach*. With n decodes, a step gives
 *
 *   (n + the sum of its drafts' reaches) / (its time + the drafter's + the stall after it)
 *
 * tokens in a unit of time. The stall is what is lost because the next step cannot be queued
 * behind this one. Drafts are added in the order of their reaches, over all requests, and the step
 * keeps as many as give the highest rate: none, unless that beats the plain step by LEAST_GAIN.
 * Times are measured against plain steps (draft_costs.c), so none is drafted until one has run.
 *
 * Drafts take only what is left over. They get no place beside prefill, which is bound by
 * arithmetic as it is, and they preempt nobody. */
#include <math.h>

#include "sched/planner.h"
#include "sched/policy/draft_costs.h"
#include "sched/policy/pace.h"
#include "sched/verify.h"

#define LEAST_GAIN 1.02
#define LEAST_REACH 0.04

/* However a row may have been measured, it costs this share of the plain step, over its rows. */
#define LEAST_ROW_SHARE 0.01

/* A step with some drafts added. */
typedef struct trial {
    td_step_shape shape;
    uint32_t count, rounds;
    double tokens;         /* expected */
    double replayed_rows;  /* expected in the next step, after a recurrent state is rolled back */
    uint32_t rewound_rows; /* in this step, for that reason */
    uint32_t spare_states;
} trial;

static bool has_only_decodes(const td_plan *plan)
{
    for (const td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++) {
        if (!e->is_decode)
            return false;
    }
    return plan->entry_count > 0 && plan->preemptions == 0;
}

/* Whether the next step could be queued behind this one, if it had no drafts. */
static bool could_be_followed(const td_planner *planner)
{
    const td_plan *plan = planner->plan;
    for (const td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++) {
        if (e->request->samples_on_host)
            return false;
    }
    return plan->is_whole && !planner->sched->limits.never_plans_ahead;
}

/* The end of the positions that the entry's pages hold, with the free ones of the same tier. */
static uint32_t end_of_room(const td_planner *planner, const td_entry *entry)
{
    uint32_t pages = td_pages_for(entry->position + entry->count), spare = UINT32_MAX;
    for (uint32_t group = 0; group < planner->sched->kv.group_count; group++) {
        const td_page_table *table = &entry->request->kv.tables[group];
        td_tier tier = entry->tiers[group];
        bool is_alike = pages > table->end || table->pages[pages - 1].tier == tier;
        spare = TD_MIN(spare, is_alike ? planner->free[group][tier] : 0);
    }

    /* A state stops at each page's end, where it may leave a snapshot. */
    if (td_kv_has_states(&planner->sched->kv))
        spare = 0;
    return (pages + TD_MIN(spare, td_pages_for(TD_MAX_DRAFTS))) * TD_PAGE_TOKENS;
}

static uint32_t room_for_drafts(const td_planner *planner, const td_entry *entry)
{
    const td_sched_request *request = entry->request;
    uint32_t end = TD_MIN(end_of_room(planner, entry), request->limit);
    if (planner->sched->limits.short_context && !request->is_long)
        end = TD_MIN(end, planner->sched->limits.short_context);
    return TD_SUB_OR_ZERO(end, entry->position + entry->count);
}

/* Chooses between the drafts that are ready and the drafter's, and starts the entry's search. */
static td_draft_search start_search(const td_planner *planner, const td_entry *entry)
{
    const td_sched *sched = planner->sched;
    const td_draft_offer *offer = &entry->request->drafts.offer;
    td_draft_search search = {.reach = 1};
    if (entry->is_visitor || (offer->ready == 0 && offer->on_order == 0))
        return search;
    search.chance = td_drafter_chance(sched, entry->request);
    search.is_ordered =
        offer->on_order > 0 &&
        (offer->ready == 0 || search.chance - sched->drafts.costs.round_share > offer->chances[0]);
    search.most =
        TD_MIN(search.is_ordered ? offer->on_order : offer->ready, room_for_drafts(planner, entry));
    return search;
}

static bool needs_state(const td_sched *sched, const td_entry *entry, const td_draft_search *search)
{
    return td_kv_has_states(&sched->kv) && !entry->takes_state && search->count == 0;
}

/* Of the entry's next draft; 0 if it can have no more. */
static double next_reach(const td_planner *planner, const trial *t, uint32_t index)
{
    const td_entry *entry = &planner->plan->entries[index];
    const td_draft_search *search = &planner->plan->searches[index];
    if (search->count == search->most)
        return 0;

    /* A state is left for the snapshot of each prompt. Rolling snapshots give way. */
    if (needs_state(planner->sched, entry, search) && t->spare_states <= planner->running)
        return 0;
    if (search->is_ordered)
        return search->reach * search->chance;
    return search->reach * entry->request->drafts.offer.chances[search->count];
}

/* Adds the draft with the highest reach. False if there is none worth a thought. */
static bool add_best(const td_planner *planner, trial *t)
{
    const td_sched *sched = planner->sched;
    uint32_t best = 0;
    double reach = 0;
    for (uint32_t i = 0; i < planner->plan->entry_count; i++) {
        double next = next_reach(planner, t, i);
        if (next > reach) {
            reach = next;
            best = i;
        }
    }
    if (reach <= (sched->limits.verifies_all ? 0 : LEAST_REACH))
        return false;

    const td_entry *entry = &planner->plan->entries[best];
    td_draft_search *search = &planner->plan->searches[best];
    if (needs_state(sched, entry, search))
        t->spare_states--;
    if (td_kv_has_states(&sched->kv)) /* if this is the first to be rejected */
        t->replayed_rows += (search->reach - reach) * (entry->count + search->count);
    search->reach = reach;
    search->count++;
    if (search->is_ordered)
        t->rounds = TD_MAX(t->rounds, search->count);
    t->count++;
    t->tokens += reach;
    td_add_later_row(sched, entry, &t->shape.main);
    t->shape.main.outputs++;
    return true;
}

static trial start_trial(const td_planner *planner)
{
    const td_plan *plan = planner->plan;
    trial t = {.shape = td_shape_so_far(planner),
               .tokens = plan->main.outputs,
               .spare_states = planner->free[TD_STATE_GROUP][TD_TIER_DEVICE]};
    for (uint32_t i = 0; i < plan->entry_count; i++) {
        plan->searches[i] = start_search(planner, &plan->entries[i]);
        t.rewound_rows += plan->entries[i].count - 1;
    }
    return t;
}

static double rows_of(const td_step_shape *shape)
{
    return TD_MAX(shape->main.rows, 1);
}

static double corrected_time(const td_sched *sched, const td_step_shape *shape)
{
    return td_step_size(sched, shape) * td_row_correction(&sched->drafts.costs, rows_of(shape));
}

/* The number of drafts that gives the highest rate. Times are shares of the plain step's. Rows
 * that are rewound were paid for by the step that drafted, so they are left out of both sides. */
static uint32_t best_count(const td_planner *planner, uint32_t most)
{
    const td_sched *sched = planner->sched;
    const td_draft_costs *costs = &sched->drafts.costs;
    trial t = start_trial(planner);
    double plain = corrected_time(sched, &t.shape), plain_rows = rows_of(&t.shape);
    double plain_ns = td_step_size(sched, &t.shape) * costs->ns_per_size, plain_tokens = t.tokens;
    double stall = could_be_followed(planner) ? costs->stall_share : 0, best_gain = LEAST_GAIN;
    uint32_t best = 0;
    while (plain_ns > 0 && t.count < most && add_best(planner, &t)) {
        double row = fmax((corrected_time(sched, &t.shape) / plain - 1) / t.count,
                          LEAST_ROW_SHARE / plain_rows);
        double added = row * t.count + t.rounds * costs->round_share + stall;
        if (plain_ns < planner->gap_ns && (1 + added) * plain_ns > planner->gap_ns)
            break;
        double own = fmax(1 - row * t.rewound_rows, 1 / plain_rows);
        double gain = t.tokens / plain_tokens * own / (own + added + row * t.replayed_rows);
        if (gain > best_gain) {
            best_gain = gain;
            best = t.count;
        }
    }
    return td_needs_comparison(costs, plain_rows + best) ? best / 2 : best;
}

/* Other entries may have taken pages since the search, so the room is looked at again. */
static void give_drafts(td_planner *planner, td_entry *entry, const td_draft_search *search)
{
    const td_sched *sched = planner->sched;
    td_plan *plan = planner->plan;
    uint32_t count = TD_MIN(search->count, room_for_drafts(planner, entry));
    if (count == 0)
        return;
    uint32_t end = entry->position + entry->count;
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        td_planner_take(planner, group, entry->tiers[group],
                        td_pages_for(end + count) - td_pages_for(end));
    if (td_kv_has_states(&sched->kv) && !entry->takes_state)
        td_planner_take(planner, TD_STATE_GROUP, TD_TIER_DEVICE, 1);
    for (uint32_t i = 0; i < count; i++)
        td_add_later_row(sched, entry, &plan->main);
    plan->main.outputs += count;
    entry->draft_count = count;
    entry->orders_drafts = search->is_ordered;
    entry->count += count;
    entry->output_count += count;
    entry->new_tokens += count;
    planner->rows_left -= count;
    plan->drafts.count += count;
    if (search->is_ordered)
        plan->drafts.rounds = TD_MAX(plan->drafts.rounds, count);
}

void td_plan_drafts(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    td_plan *plan = planner->plan;
    if (sched->limits.max_outputs == 0 || !has_only_decodes(plan))
        return;
    uint32_t most =
        TD_MIN(planner->rows_left, TD_SUB_OR_ZERO(sched->limits.max_outputs, plan->entry_count));
    uint32_t count = sched->limits.verifies_all ? most : best_count(planner, most);

    trial t = start_trial(planner);
    double plain = corrected_time(sched, &t.shape);
    while (t.count < count && add_best(planner, &t))
        continue;
    for (uint32_t i = 0; t.count > 0 && i < plan->entry_count; i++)
        give_drafts(planner, &plan->entries[i], &plan->searches[i]);

    td_step_shape shape = td_shape_so_far(planner);
    td_step_drafts *drafts = &plan->drafts;
    drafts->is_sample = plan->migration_count == 0 && plain > 0;
    drafts->holds_next = drafts->count > 0 && could_be_followed(planner);
    drafts->rows = rows_of(&shape);
    drafts->size = td_step_size(sched, &shape);
    drafts->slowdown = fmax(corrected_time(sched, &shape) / plain, 1);
}
