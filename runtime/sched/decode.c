/* A step's decodes, oldest first. Each needs a page for its token, and a row: among the main rows,
 * or as a visitor in the stages that the schedule gives it.
 *
 * When both pools are out of pages the newest request is preempted, so the oldest always
 * advances. */
#include "sched/planner.h"

/* Under OVERLAP, stages this far apart share a count of their visitors. */
#define COUNTED_STAGES 256U

/* Returns the victim; NULL if pages that are on the move or that the CPU reads must
 * settle first. */
static const td_sched_request *preempt_newest(td_planner *planner)
{
    const td_kv *kv = &planner->sched->kv;
    const td_sched_request *victim = planner->newest_running;
    if (planner->plan->migration_count || victim->host_job > planner->sched->host_done)
        return NULL;
    for (uint32_t group = 0; group < kv->group_count; group++) {
        const td_page_table *table = &victim->kv.tables[group];
        for (uint32_t i = table->first; i < table->end; i++) {
            td_page page = table->pages[i];
            const td_pool *pool = &kv->pools[group][page.tier];
            bool is_only_user = pool->references[page.number] == pool->kept[page.number] + 1;
            if (is_only_user)
                planner->free[group][page.tier]++;
        }
    }
    planner->newest_running = victim->older;
    planner->running--;
    planner->plan->preemptions++;
    return victim;
}

/* Sets the stages that the side batch goes through in this step. Under SPLIT and PIPELINE that is
 * all of them. Under STRIDE, stage s is due once the main rows have done s * K layers, so a token
 * takes K steps and ends with the last of them. */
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
        uint32_t step_of_token = plan->side_first * choice.stride / layers;
        if (step_of_token + 1 < choice.stride)
            plan->side_end = TD_DIV_UP((step_of_token + 1) * layers, choice.stride);
    }
    plan->policy.side_stage = plan->side_end % (layers + 1);
}

/* The visitors' rows. Those that ride are counted by stage, and a side batch at index 0. */
typedef struct visitor_rows {
    uint16_t in_stage[COUNTED_STAGES];
    uint32_t stage_limit;
    uint32_t reserved; /* of the main rows' allowance: the most that any stage adds to them */
} visitor_rows;

/* Finds the visitor a row, and plans where it parks. False if it has no part in this step. */
static inline bool place_visitor(td_planner *planner, visitor_rows *rows, td_entry *entry)
{
    td_plan *plan = planner->plan;
    uint32_t layers = planner->sched->limits.layer_count;
    uint32_t first = td_stage_after(entry->resume_layer);
    uint32_t last = plan->visitors_ride ? first : plan->side_end - 1;
    uint16_t *in_stage = &rows->in_stage[plan->visitors_ride ? first % COUNTED_STAGES : 0];
    if (first < plan->side_first || first > last || *in_stage == rows->stage_limit)
        return false;

    bool joins_main = plan->visitors_ride || plan->side_first == 0 || last == layers;
    if (joins_main && *in_stage == rows->reserved) {
        if (planner->rows_left == 0)
            return false;
        planner->rows_left--;
        rows->reserved++;
    }
    ++*in_stage;

    entry->is_visitor = true;
    if (last < layers)
        td_entry_park(entry, last);
    if (first == 0)
        entry->tokens = (float)td_tokens_seen(planner->sched, entry->position);
    else
        entry->tokens = entry->request->parked_tokens;
    planner->visitors.rows++;
    planner->visitors.tokens += entry->tokens;
    plan->is_whole = false;
    return true;
}

static inline td_entry decode_entry(td_sched_request *request)
{
    td_entry entry = td_entry_for(request);
    entry.is_decode = true;
    entry.count = 1 + request->drafts.rewound;
    entry.output_count = entry.new_tokens = 1;
    return entry;
}

/* A parked row has its page already. */
static void resume_visitor(td_planner *planner, visitor_rows *rows, td_sched_request *request)
{
    td_plan *plan = planner->plan;
    td_entry *entry = &plan->entries[plan->entry_count];
    *entry = decode_entry(request);
    if (!place_visitor(planner, rows, entry))
        return;
    plan->entry_count++;
    plan->main.outputs += entry->output_count;
}

/* For a row that starts a token, and whose tiers are chosen. Under PIPELINE only `side_share` of
 * the host's load goes into the side batch, and the rest stays with the main rows. */
static bool should_visit(const td_planner *planner, const td_entry *entry)
{
    const td_sched *sched = planner->sched;
    td_choice choice = planner->plan->policy.choice;
    if (!td_choice_has_visitors(choice) || entry->count > 1 ||
        !td_is_all_on_host(sched, entry->request))
        return false;
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        if (entry->tiers[group] != TD_TIER_HOST)
            return false;
    }
    if (choice.schedule != TD_SCHEDULE_PIPELINE)
        return true;
    double with_half = planner->visitors.tokens + td_tokens_seen(sched, entry->position) / 2;
    return with_half <= planner->side_share * planner->summary.host.tokens;
}

/* Whether a decode whose own pool is full may take a page of the other. A request in both pools
 * holds up every stage, so that is a last resort. */
static bool may_straddle(const td_planner *planner, const td_sched_request *request, td_tier own)
{
    if (td_is_oversized(planner->sched, request))
        return true;
    return planner->spills && own == TD_TIER_DEVICE;
}

typedef enum page_search {
    PAGE_FOUND,
    PAGE_COMING,  /* from a move that has begun; the request skips this step */
    PAGE_BLOCKED, /* so no newer request may go on either */
} page_search;

static page_search find_page(td_planner *planner, td_entry *entry)
{
    const td_sched_request *request = entry->request;
    td_tier tier = td_grows_on_host(planner->sched, request) ? TD_TIER_HOST : TD_TIER_DEVICE;
    if (td_choose_tiers(planner, entry, tier, false))
        return PAGE_FOUND;
    if (planner->plan->migration_count)
        return PAGE_COMING;

    bool may_switch = may_straddle(planner, request, tier);
    while (td_choose_tiers(planner, entry, tier, may_switch) == 0) {
        const td_sched_request *victim = preempt_newest(planner);
        if (!victim || victim == request)
            return PAGE_BLOCKED;
    }
    return PAGE_FOUND;
}

/* Visitors that ride would bunch up behind a late one, and make one stage's rows too many. So a
 * stage takes only about twice its even share of them. */
static uint32_t visitors_per_stage(const td_planner *planner)
{
    const td_sched_limits *limits = &planner->sched->limits;
    uint32_t even_share = (uint32_t)planner->summary.host.rows / (limits->layer_count + 1);
    return planner->plan->visitors_ride ? 2 * even_share + 4 : limits->max_rows;
}

/* False if its cohort has had all its rows. */
static bool takes_ration(td_planner *planner, const td_sched_request *request)
{
    if (!planner->rationed || request->cohort != planner->rationed)
        return true;
    if (planner->ration == 0)
        return false;
    planner->ration--;
    return true;
}

void td_plan_decodes(td_planner *planner)
{
    if (planner->rests && planner->summary.parked == 0 && planner->summary.host.rows > 0) {
        planner->summary.host = (td_load){0}; /* so that prefill leaves no time for them */
        planner->holds_up_reply = true;
    }
    td_ration_cohort(planner);
    plan_side_stages(planner);
    visitor_rows rows = {.stage_limit = visitors_per_stage(planner)};
    td_sched_request *request = planner->sched->oldest;
    for (uint32_t i = 0; request && i < planner->running; i++, request = request->newer) {
        if (request->resume_layer != TD_NO_LAYER) {
            resume_visitor(planner, &rows, request);
            continue;
        }
        if (!td_is_decode(request) || td_is_moving(planner, request))
            continue;
        if (planner->rests && td_is_all_on_host(planner->sched, request))
            continue;
        if (!takes_ration(planner, request))
            continue;
        td_entry entry = decode_entry(request);
        page_search search = find_page(planner, &entry);
        if (search == PAGE_BLOCKED) {
            planner->admits = false;
            return;
        }
        if (search == PAGE_COMING)
            continue;
        bool has_row = should_visit(planner, &entry) ? place_visitor(planner, &rows, &entry)
                                                     : planner->rows_left >= entry.count;
        if (has_row)
            td_add_entry(planner, entry);
    }
}
