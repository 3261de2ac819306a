/* A step's decodes, oldest first. The newest request is preempted when pages run out, so the oldest
 * always advances. */
#include "sched/planner.h"

/* Under OVERLAP, stages this far apart share a count of their visitors. */
#define COUNTED_STAGES 256U

/* Returns the victim; NULL if pages that are on the move or that the CPU reads must settle first.
 */
static const td_sched_request *preempt_newest(td_planner *planner)
{
    const td_kv *kv = &planner->sched->kv;
    const td_sched_request *victim = planner->newest_running;
    if (planner->plan->migration_count || victim->host_job > planner->sched->host_done)
        return NULL;
    for (uint32_t group = 0; group < kv->group_count; group++) {
        const td_page_table *table = &victim->kv.tables[group];
        for (const td_page *page = table->pages + table->first; page < table->pages + table->end;
             page++) {
            const td_pool *pool = &kv->pools[group][page->tier];
            planner->free[group][page->tier] +=
                pool->references[page->number] == pool->kept[page->number] + 1;
        }
    }
    planner->newest_running = victim->older;
    planner->running--;
    planner->plan->preemptions++;
    return victim;
}

/* The stages that visitors go through at their own pace. Under STRIDE, stage s is due once the main
 * rows have done s * K layers, so a token takes K steps and ends with the last of them. */
static void plan_side_stages(td_planner *planner)
{
    td_plan *plan = planner->plan;
    td_choice choice = plan->policy.choice;
    uint32_t layers = planner->sched->limits.layer_count;
    plan->stride = choice.stride;
    plan->visitors_ride = td_choice_rides(choice, layers);
    plan->side_first = 0;
    plan->side_end = layers + 1;
    if (choice.schedule == TD_SCHEDULE_STRIDE && !plan->visitors_ride) {
        plan->side_first = planner->summary.side_stage;
        uint32_t step = plan->side_first * choice.stride / layers;
        if (step + 1 < choice.stride)
            plan->side_end = TD_DIV_UP((step + 1) * layers, choice.stride);
    }
    plan->policy.side_stage = plan->side_end % (layers + 1);
}

/* The rows that visitors have in each stage, and in the fullest. */
typedef struct seats {
    uint16_t taken[COUNTED_STAGES];
    uint32_t most, per_stage;
} seats;

/* Plans where the visitor parks. False if it has no part in this step. */
static inline bool seat_visitor(td_planner *planner, seats *s, td_entry *entry)
{
    const td_plan *plan = planner->plan;
    uint32_t stage = td_stage_after(entry->resume_layer),
             layers = planner->sched->limits.layer_count;
    uint32_t last = plan->visitors_ride ? stage : plan->side_end - 1;
    uint16_t *taken = &s->taken[plan->visitors_ride ? stage % COUNTED_STAGES : 0];
    bool joins_main = plan->visitors_ride || plan->side_first == 0 || last == layers;
    bool is_wider = joins_main && *taken == s->most;
    if (stage < plan->side_first || stage > last || *taken == s->per_stage ||
        (is_wider && planner->rows_left == 0))
        return false;
    ++*taken;
    s->most += is_wider;
    planner->rows_left -= is_wider;
    entry->is_visitor = true;
    entry->park_layer = last == layers ? TD_NO_LAYER : last;
    entry->tokens = stage ? entry->request->parked_tokens
                          : (float)td_tokens_seen(planner->sched, entry->position);
    planner->visitors.rows++;
    planner->visitors.tokens += entry->tokens;
    planner->plan->is_whole = false;
    return true;
}

/* It has its pages already. */
static void resume_visitor(td_planner *planner, seats *s, td_sched_request *request)
{
    td_plan *plan = planner->plan;
    td_entry *entry = &plan->entries[plan->entry_count];
    *entry = td_entry_for(request);
    entry->count = 1;
    entry->is_decode = entry->reaches_end = true;
    if (!seat_visitor(planner, s, entry))
        return;
    plan->entry_count++;
    plan->main.samples += td_entry_samples(entry);
}

/* For a row between tokens, whose tiers are chosen. */
static bool wants_to_visit(const td_planner *planner, const td_entry *entry)
{
    const td_sched *sched = planner->sched;
    td_choice choice = planner->plan->policy.choice;
    if (!td_choice_has_visitors(choice) || !td_is_all_on_host(sched, entry->request))
        return false;
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        if (entry->tiers[group] != TD_TIER_HOST)
            return false;
    }
    double with_half = planner->visitors.tokens + td_tokens_seen(sched, entry->position) / 2;
    return choice.schedule != TD_SCHEDULE_PIPELINE ||
           with_half <= planner->side_share * planner->summary.host.tokens;
}

typedef enum page_search {
    PAGE_FOUND,
    PAGE_COMING,  /* from a move that has begun */
    PAGE_BLOCKED, /* so no newer request may go on */
} page_search;

static page_search find_page(td_planner *planner, td_entry *entry)
{
    const td_sched_request *request = entry->request;
    td_tier tier = td_grows_on_host(planner->sched, request) ? TD_TIER_HOST : TD_TIER_DEVICE;
    if (td_choose_tiers(planner, entry, tier, false))
        return PAGE_FOUND;
    if (planner->plan->migration_count)
        return PAGE_COMING;

    /* A request in both pools holds up every stage, so that is a last resort. AUTO, with nobody on
     * the host, has just found that the CPU cannot hide even one request. */
    bool may_switch =
        td_is_oversized(planner->sched, request) ||
        (planner->spills && tier == TD_TIER_DEVICE &&
         (planner->summary.on_host || planner->sched->limits.schedule != TD_SCHEDULE_AUTO));
    while (td_choose_tiers(planner, entry, tier, may_switch) == 0) {
        const td_sched_request *victim = preempt_newest(planner);
        if (!victim || victim == request)
            return PAGE_BLOCKED;
    }
    return PAGE_FOUND;
}

void td_plan_decodes(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    plan_side_stages(planner);

    /* Visitors that ride would bunch up behind a late one, and make one stage's rows too many. */
    uint32_t even = (uint32_t)planner->summary.host.rows / (sched->limits.layer_count + 1);
    seats s = {.per_stage = planner->plan->visitors_ride ? 2 * even + 4 : sched->limits.max_rows};
    td_sched_request *request = sched->oldest;
    for (uint32_t i = 0; request && i < planner->running; i++, request = request->newer) {
        if (request->resume_layer != TD_NO_LAYER) {
            resume_visitor(planner, &s, request);
            continue;
        }
        if (!td_is_decode(request) || td_is_moving(planner, request))
            continue;
        td_entry entry = td_entry_for(request);
        entry.count = 1;
        entry.is_decode = true;
        page_search search = find_page(planner, &entry);
        if (search == PAGE_BLOCKED) {
            planner->admits = false;
            return;
        }
        if (search == PAGE_FOUND &&
            (wants_to_visit(planner, &entry) ? seat_visitor(planner, &s, &entry)
                                             : planner->rows_left > 0))
            td_add_entry(planner, entry);
    }
}
