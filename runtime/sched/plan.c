/* Planning a step. Decodes come first, then prefill, each oldest first; the newest request is
 * preempted when pages run out. So the oldest always advances, and nobody starves. */
#include "sched/planner.h"

/* Under OVERLAP, stages this far apart share a count of their visitors. */
#define COUNTED_STAGES 256U

static td_entry entry_for(td_sched_request *request)
{
    return (td_entry){.request = request,
                      .position = request->issued,
                      .resume_layer = request->resume_layer,
                      .park_layer = TD_NO_LAYER,
                      .host_job = request->host_job};
}

/* How many tokens the request can append to a group if its new pages come from `tier`. */
static uint32_t room_in(const td_planner *planner, const td_sched_request *request, uint32_t group,
                        td_tier tier)
{
    uint32_t pages = planner->free[group][tier];
    const td_page *shared =
        td_kv_shared_tail(&planner->sched->kv, &request->kv, group, request->issued);
    if (shared && planner->free[group][shared->tier] == 0)
        return 0;
    pages -= shared && shared->tier == tier;
    return (request->kv.tables[group].end + pages) * TD_PAGE_TOKENS - request->issued;
}

/* Picks each group's tier: `preferred`, or if that is full and `may_switch`, the other. Returns how
 * many tokens then fit. */
static uint32_t choose_tiers(const td_planner *planner, td_entry *entry, td_tier preferred,
                             bool may_switch)
{
    uint32_t least = UINT32_MAX;
    for (uint32_t group = 0; group < planner->sched->kv.group_count; group++) {
        td_tier tier = preferred;
        if (may_switch && room_in(planner, entry->request, group, tier) == 0)
            tier = tier == TD_TIER_HOST ? TD_TIER_DEVICE : TD_TIER_HOST;
        uint32_t room = room_in(planner, entry->request, group, tier);
        entry->tiers[group] = (uint8_t)tier;
        least = TD_MIN(least, room);
    }
    return least;
}

static bool appends_on_host(const td_sched *sched, const td_entry *entry)
{
    uint32_t first = entry->position / TD_PAGE_TOKENS;
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        const td_page_table *table = &entry->request->kv.tables[group];
        if ((first < table->end && table->pages[first].tier == TD_TIER_HOST) ||
            (td_pages_for(entry->position + entry->count) > table->end &&
             entry->tiers[group] == TD_TIER_HOST))
            return true;
    }
    return false;
}

/* Adds the entry's rows to the work of the main rows. */
static void count_work(td_planner *planner, td_entry *entry)
{
    const td_sched *sched = planner->sched;
    td_work *main = &planner->plan->main;
    double seen = td_tokens_seen(sched, entry->position + entry->count / 2), on_host = 0;
    bool appends = appends_on_host(sched, entry);
    if (appends || td_kv_uses_host(&sched->kv, &entry->request->kv)) {
        on_host = TD_MAX(td_host_tokens_seen(sched, entry->request), 1);
        entry->streams = sched->limits.streams_prefill && !entry->is_decode && !appends;
        planner->plan->is_whole &= entry->streams;
    }
    if (entry->streams) {
        main->streamed_pages += on_host / TD_PAGE_TOKENS;
        on_host = 0;
    }
    const double tokens[TD_TIERS] = {TD_MAX(seen - on_host, 0), on_host};
    for (td_tier tier = 0; tier < TD_TIERS; tier++) {
        td_load *load = &main->attention[tier];
        load->rows += entry->is_decode && tokens[tier] > 0;
        *(entry->is_decode ? &load->tokens : &load->pairs) += entry->count * tokens[tier];
    }
    main->rows += entry->count;
    planner->rows_left -= entry->count;
}

static void add_entry(td_planner *planner, td_entry entry)
{
    const td_kv *kv = &planner->sched->kv;
    const td_sched_request *request = entry.request;
    uint32_t end = entry.position + entry.count;
    for (uint32_t group = 0; group < kv->group_count; group++) {
        const td_page *shared = td_kv_shared_tail(kv, &request->kv, group, entry.position);
        if (shared)
            td_planner_take(planner, group, shared->tier, 1);
        td_planner_take(planner, group, entry.tiers[group],
                        td_pages_for(end) - request->kv.tables[group].end);
    }
    entry.reaches_end = end == request->known + request->promised;
    if (!entry.is_visitor)
        count_work(planner, &entry);
    planner->plan->main.samples += td_entry_samples(&entry);
    planner->slots_left -= request->state == TD_REQUEST_WAITING;
    planner->census.residents += request->state == TD_REQUEST_WAITING;
    planner->plan->entries[planner->plan->entry_count++] = entry;
}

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

static bool is_moving(const td_planner *planner, const td_sched_request *request)
{
    for (uint32_t i = 0; i < planner->mover_count; i++) {
        if (planner->movers[i] == request)
            return true;
    }
    return false;
}

static bool may_use_host(const td_planner *planner, const td_sched_request *request)
{
    return planner->spills || td_is_giant(planner->sched, request);
}

/* The stages that visitors go through at their own pace. Under STRIDE, stage s is due once the main
 * rows have done s * K layers, so a token takes K steps and ends with the last of them. */
static void plan_side_stages(td_planner *planner)
{
    td_plan *plan = planner->plan;
    td_tactic tactic = plan->course.tactic;
    uint32_t layers = planner->sched->limits.layer_count;
    plan->stride = tactic.stride;
    plan->visitors_ride = td_tactic_rides(tactic, layers);
    plan->side_first = 0;
    plan->side_end = layers + 1;
    if (tactic.schedule == TD_SCHEDULE_STRIDE && !plan->visitors_ride) {
        plan->side_first = planner->census.side_stage;
        uint32_t step = plan->side_first * tactic.stride / layers;
        if (step + 1 < tactic.stride)
            plan->side_end = TD_DIV_UP((step + 1) * layers, tactic.stride);
    }
    plan->course.side_stage = plan->side_end % (layers + 1);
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
    *entry = entry_for(request);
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
    td_tactic tactic = planner->plan->course.tactic;
    if (!td_tactic_has_visitors(tactic) || !td_is_all_on_host(sched, entry->request))
        return false;
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        if (entry->tiers[group] != TD_TIER_HOST)
            return false;
    }
    double with_half = planner->visitors.tokens + td_tokens_seen(sched, entry->position) / 2;
    return tactic.schedule != TD_SCHEDULE_PIPELINE ||
           with_half <= planner->side_share * planner->census.host.tokens;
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
    if (choose_tiers(planner, entry, tier, false))
        return PAGE_FOUND;
    if (planner->plan->migration_count)
        return PAGE_COMING;

    /* A request in both pools holds up every stage, so that is a last resort. AUTO, with nobody on
     * the host, has just found that the CPU cannot hide even one request. */
    bool may_switch =
        td_is_giant(planner->sched, request) ||
        (planner->spills && tier == TD_TIER_DEVICE &&
         (planner->census.on_host || planner->sched->limits.schedule != TD_SCHEDULE_AUTO));
    while (choose_tiers(planner, entry, tier, may_switch) == 0) {
        const td_sched_request *victim = preempt_newest(planner);
        if (!victim || victim == request)
            return PAGE_BLOCKED;
    }
    return PAGE_FOUND;
}

static void plan_decodes(td_planner *planner)
{
    const td_sched *sched = planner->sched;
    plan_side_stages(planner);

    /* Visitors that ride would bunch up behind a late one, and make one stage's rows too many. */
    uint32_t even = (uint32_t)planner->census.host.rows / (sched->limits.layer_count + 1);
    seats s = {.per_stage = planner->plan->visitors_ride ? 2 * even + 4 : sched->limits.max_rows};
    td_sched_request *request = sched->oldest;
    for (uint32_t i = 0; request && i < planner->running; i++, request = request->newer) {
        if (request->resume_layer != TD_NO_LAYER) {
            resume_visitor(planner, &s, request);
            continue;
        }
        if (!td_is_decode(request) || is_moving(planner, request))
            continue;
        td_entry entry = entry_for(request);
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
            add_entry(planner, entry);
    }
}

/* All its tokens must fit, beside a page for each resident to grow into: otherwise it would soon be
 * preempted again. */
static bool can_admit(const td_planner *planner, const td_sched_request *request)
{
    const td_sched *sched = planner->sched;
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        const uint32_t *free = planner->free[group];
        const td_page_table *table = &request->kv.tables[group];
        uint32_t all =
            TD_SUB_OR_ZERO(td_pages_needed(sched, request, group), table->end - table->first);
        if (td_pages_to_admit(sched, request, group) + planner->census.residents >
                free[TD_TIER_DEVICE] ||
            (planner->running &&
             all + planner->census.residents > free[TD_TIER_DEVICE] + free[TD_TIER_HOST]))
            return false;
    }
    return planner->admits && planner->slots_left > 0;
}

/* The rows that the step has left for the request; at least one if it has any. */
static uint32_t rows_for(const td_planner *planner, const td_sched_request *request)
{
    uint32_t rows = TD_MIN(td_request_ready(request), planner->rows_left);
    uint64_t affordable = planner->attended_left / (request->issued + rows + 1);
    bool is_first = planner->attended_left == planner->sched->limits.max_attended;
    return (uint32_t)TD_MIN(rows, TD_MAX(affordable, is_first));
}

/* Prefill writes to device pages; when those run short it asks for room for the next step. */
static uint32_t plan_chunk(td_planner *planner, td_sched_request *request)
{
    td_plan *plan = planner->plan;
    td_entry entry = entry_for(request);
    uint32_t rows = rows_for(planner, request),
             room = choose_tiers(planner, &entry, TD_TIER_DEVICE, false);
    entry.count = TD_MIN(rows, room);
    if (entry.count)
        add_entry(planner, entry);
    if (rows <= room || !may_use_host(planner, request))
        return entry.count;

    if (td_is_giant(planner->sched, request) && request->state == TD_REQUEST_RUNNING)
        td_plan_spill(planner, request, entry.position + entry.count);
    if (plan->entry_count == 0 && plan->migration_count == 0) {
        /* Nothing will ever free a device page, so its own go on the host. */
        room = choose_tiers(planner, &entry, TD_TIER_DEVICE, true);
        entry.count = TD_MIN(rows, room);
        if (entry.count)
            add_entry(planner, entry);
    }
    return entry.count;
}

/* Returns whether any prefill is left that could use device pages. */
static bool plan_prefills(td_planner *planner)
{
    const td_census *census = &planner->census;
    if (!census->prefill_rows &&
        (!census->first_waiting || !can_admit(planner, census->first_waiting)))
        return census->first_waiting && planner->slots_left > 0;

    planner->rows_left = planner->plan->course.chunk_rows = td_chunk_rows(planner);
    td_sched_request *request =
        census->prefill_rows ? planner->sched->oldest : census->first_waiting;
    for (; request; request = request->newer) {
        if (td_is_decode(request) || td_request_ready(request) == 0)
            continue;
        if (is_moving(planner, request))
            return true;
        if (request->state == TD_REQUEST_WAITING && !can_admit(planner, request))
            return planner->slots_left > 0;
        uint32_t count = plan_chunk(planner, request);
        planner->attended_left -=
            TD_MIN(planner->attended_left, (uint64_t)count * (request->issued + count));
        if (count < td_request_ready(request))
            return true;
    }
    return false;
}

/* Behind a step in flight only plain device work is queued. Preempting or moving would touch pages
 * in use, and a step with host rows keeps its submitter busy, which would delay the tokens before.
 */
static bool can_queue_behind(const td_plan *plan)
{
    return plan->is_whole && plan->main.streamed_pages <= 0 && plan->preemptions == 0 &&
           plan->migration_count == 0;
}

/* Whether work is held up by pages that only waiting requests keep. */
static bool is_blocked_by_prefixes(const td_sched *sched)
{
    bool has_work = false, has_prefixes = false;
    for (const td_sched_request *r = sched->oldest; r; r = r->newer) {
        has_work |= td_request_ready(r) > 0;
        has_prefixes |= r->state == TD_REQUEST_WAITING && r->computed > 0;
    }
    return has_work && has_prefixes;
}

td_step_shape td_shape_so_far(const td_planner *planner)
{
    const td_plan *plan = planner->plan;
    td_step_shape shape = {plan->course.tactic, plan->main, .visitors = planner->visitors};
    if (planner->visitors.rows <= 0)
        shape.tactic = (td_tactic){plan->is_whole ? TD_SCHEDULE_DEVICE_ONLY : TD_SCHEDULE_SPLIT, 1};

    /* The first stage and the last ride with the main rows. */
    shape.side_stages = TD_SUB_OR_ZERO(TD_MIN(plan->side_end, planner->sched->limits.layer_count),
                                       TD_MAX(plan->side_first, 1));
    return shape;
}

static void predict(const td_planner *planner)
{
    const td_sched *sched = planner->sched;
    td_plan *plan = planner->plan;
    td_step_shape shape = td_shape_so_far(planner);
    plan->schedule = shape.tactic.schedule;
    if (!sched->has_costs)
        return;
    if (plan->entry_count)
        plan->predicted = td_forecast_step(sched, &shape);
    double moves_ns = 0;
    for (uint32_t i = 0; i < plan->migration_count; i++)
        moves_ns += sched->group_shares[plan->migrations[i].move.group];
    moves_ns *= sched->limits.layer_count * td_page_move_ns(sched);
    if (moves_ns > td_estimate_ns(&plan->predicted))
        plan->predicted = (td_estimate){{[TD_COST_BUS] = moves_ns}};
    if (sched->steps_in_flight == 0)
        plan->predicted.ns[TD_COST_HAND_OFF] +=
            sched->costs.tables.hand_off_ns * sched->costs.scales[TD_COST_HAND_OFF];
    plan->predicted_ns = (uint64_t)td_estimate_ns(&plan->predicted);
}

bool td_sched_plan(const td_sched *sched, td_plan *plan)
{
    *plan = (td_plan){.is_whole = true,
                      .course = sched->course,
                      .entries = plan->entries,
                      .migrations = plan->migrations,
                      .copies = plan->copies};
    if (sched->must_drain || sched->steps_in_flight == TD_MAX_STEPS_IN_FLIGHT)
        return false;

    td_planner planner = {
        .sched = sched,
        .plan = plan,
        .rows_left = sched->limits.max_rows,
        .slots_left = sched->free_slot_count,
        .attended_left = sched->limits.max_attended,
    };
    for (uint32_t group = 0; group < sched->kv.group_count; group++) {
        for (td_tier tier = 0; tier < TD_TIERS; tier++)
            planner.free[group][tier] =
                td_pool_free(&sched->kv.pools[group][tier]) + sched->kv.pools[group][tier].idle;
    }
    td_take_census(&planner);
    td_choose(&planner);
    td_plan_moves(&planner);
    plan_decodes(&planner);
    if (plan->preemptions == 0 && !plan_prefills(&planner) && plan->migration_count == 0)
        td_plan_refill(&planner);
    if (sched->steps_in_flight && !can_queue_behind(plan))
        return false;
    predict(&planner);
    if (plan->entry_count > 0 || plan->migration_count > 0 || plan->preemptions > 0)
        return true;
    plan->drops_prefixes = sched->steps_in_flight == 0 && is_blocked_by_prefixes(sched);
    return plan->drops_prefixes;
}
