/* The scheduler and the ordering code in random worlds: any schedule, which may change at any time,
 * senseless costs, tiny pools, windows, recurrent states, cancellations, shared prefixes, drafts
 * and texts that turn long. */
#include "support/labels.h"
#include "support/test.h"

#define WORLDS 300
#define GROUPS 2

/* Steps in which the oldest request must compute something, or move. */
#define PATIENCE 400

static struct world {
    td_sched sched;
    label_machine machine;
    label_request requests[LABEL_REQUESTS];
    bool has_ended[LABEL_REQUESTS];
    uint32_t came_back_at[LABEL_REQUESTS]; /* tokens computed then; 0: it has not */
    uint32_t next_output[LABEL_REQUESTS];  /* the position that must give one next */
    uint32_t arrived, capacity, cohorts;
    bool converses; /* requests continue earlier ones, and arrive while few others are there */
    const td_plan *flying[TD_MAX_STEPS_IN_FLIGHT];
} w;

static struct {
    uint64_t steps[TD_SCHEDULES], migrations[TD_TIERS];
    uint64_t preemptions, scores, queued_behind, ended_in_flight, ended_parked, late, streams;
    uint64_t resumed_elsewhere, reused, saved, trimmed_visitors, outgrown, outgrown_visitors;
    uint64_t snapshots_moved[TD_TIERS], resumed_from_snapshots, visitors_rolled, states_preempted;
    uint64_t yields, passes, beside_pauses, ended_paused;
    uint64_t accepted, rewound, drafts_on_host;
} seen;

typedef uint32_t page_counts[TD_POOL_GROUPS][TD_TIERS][LABEL_PAGES];

static void count_state(page_counts counts, td_state state)
{
    if (state.tokens)
        counts[TD_STATE_GROUP][state.page.tier][state.page.number]++;
}

static void count_sequence(page_counts counts, const td_kv_sequence *sequence)
{
    count_state(counts, sequence->state);
    for (uint32_t group = 0; group < w.sched.kv.group_count; group++) {
        const td_page_table *table = &sequence->tables[group];
        uint32_t on_host = 0;
        for (uint32_t i = table->first; i < table->end; i++) {
            counts[group][table->pages[i].tier][table->pages[i].number]++;
            on_host += table->pages[i].tier == TD_TIER_HOST;
        }
        assert_int_equal(on_host, table->on_host);
    }
}

static void check_pages_are_conserved(void)
{
    page_counts used = {{{0}}}, kept = {{{0}}};
    for (uint32_t i = 0; i < w.arrived; i++) {
        const td_sched_request *request = &w.requests[i].sched;
        count_sequence(used, &request->kv);
        count_state(kept, request->rolling);
        if (request->resume_layer != TD_NO_LAYER || td_is_paused(&w.sched, request))
            count_state(used, request->origin);
    }
    for (const td_prefix *prefix = w.sched.prefixes.oldest; prefix; prefix = prefix->newer)
        count_sequence(kept, &prefix->kv);
    for (size_t turn = 0; turn < TD_COUNT(w.flying) && w.flying[turn]; turn++) {
        const td_plan *plan = w.flying[turn];
        for (const td_migration *m = plan->migrations; m < plan->migrations + plan->migration_count;
             m++)
            used[m->move.group][m->move.to.tier][m->move.to.number]++;
        for (const td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++) {
            if (e->resume_layer == TD_NO_LAYER)
                count_state(used, e->origin);
        }
    }
    for (uint32_t i = 0; i < TD_POOL_GROUPS * TD_TIERS; i++) {
        const td_pool *pool = &w.sched.kv.pools[i / 2][i % 2];
        const uint32_t *uses = used[i / 2][i % 2], *keeps = kept[i / 2][i % 2];
        uint32_t held = 0, idle = 0;
        for (uint32_t page = 0; page < pool->capacity; page++) {
            CHECK(uses[page] + keeps[page] == pool->references[page], "page %u is miscounted",
                  page);
            held += pool->references[page] > 0;
            idle += keeps[page] && !uses[page];
        }
        assert_int_equal(held, pool->in_use);
        assert_int_equal(idle, pool->idle);
    }
}

static void check_running_come_first(void)
{
    for (const td_sched_request *r = w.sched.oldest; r && r->newer; r = r->newer)
        CHECK(r->state == TD_REQUEST_RUNNING || r->newer->state == TD_REQUEST_WAITING,
              "a request runs behind one that waits");
}

static void check_windows_give_pages_back(const td_entry *entry)
{
    const td_kv *kv = &w.sched.kv;
    const td_page_table *table = &entry->request->kv.tables[1];
    if (kv->group_count < 2 || entry->request->state != TD_REQUEST_RUNNING)
        return;
    uint32_t start = td_kv_window_start(kv, 1, entry->request->computed) / TD_PAGE_TOKENS;
    CHECK(table->first + (w.sched.limits.max_index_bytes > 0) >= start, "a window keeps old pages");
    seen.trimmed_visitors += entry->is_visitor && table->first > 0;
}

static void check_each_output_comes_once(const td_entry *entry)
{
    uint32_t *next = &w.next_output[(label_request *)entry->request - w.requests];
    CHECK(entry->output_count == 0 || entry->position + entry->count - entry->output_count == *next,
          "the output of position %u is skipped or repeated", *next);
    *next += entry->output_count;
    seen.scores += entry->output_count - entry->new_tokens;
}

/* An output's kind follows from the text before the token that it draws, or from the prompt that it
 * scores. The labels show whether the pages that it reads are of that kind. */
static void check_kind_follows_length(const td_entry *entry)
{
    const td_sched_request *request = entry->request;
    uint32_t short_context = w.sched.limits.short_context;
    uint32_t length = TD_MAX(entry->position + entry->count, request->prompt);
    if (!short_context || !entry->output_count)
        return;
    CHECK(request->is_long == (length > short_context), "a text of %u has the wrong kind", length);
    seen.outgrown_visitors += entry->is_visitor && length == short_context;
}

static void on_begin(const td_plan *plan)
{
    for (uint32_t i = 0; i < plan->entry_count; i++)
        check_kind_follows_length(&plan->entries[i]);
    seen.outgrown += plan->restarts_outgrown;
    seen.beside_pauses += w.sched.pause.entry.request && plan->entry_count && !td_leg_of(plan);
    seen.yields += plan->yielder != NULL;
    seen.passes += plan->passed != NULL;
    seen.queued_behind += w.flying[0] != NULL;
    w.flying[w.flying[0] != NULL] = plan;
    check_pages_are_conserved();
    check_running_come_first();
    for (uint32_t i = 0; i < w.arrived; i++) {
        if (w.requests[i].sched.state == TD_REQUEST_WAITING) /* it has lost those pages */
            w.came_back_at[i] = 0;
    }
    for (const td_migration *m = plan->migrations; m < plan->migrations + plan->migration_count;
         m++) {
        if (m->move.group == TD_STATE_GROUP) {
            seen.snapshots_moved[m->move.to.tier]++;
            continue;
        }
        seen.migrations[m->move.to.tier]++;
        seen.saved += !m->request;
        if (!m->request)
            continue;
        uint32_t *came_back_at = &w.came_back_at[(label_request *)m->request - w.requests];
        bool leaves = m->move.to.tier == TD_TIER_HOST;
        CHECK(!leaves || !*came_back_at || m->request->computed >= *came_back_at + 64,
              "a request goes back and forth");
        *came_back_at = leaves ? 0 : m->request->computed;
    }
    seen.steps[plan->schedule]++;
    seen.preemptions += plan->preemptions;
    seen.states_preempted += plan->preemptions && td_kv_has_states(&w.sched.kv);
}

static void end(label_request *r)
{
    if (w.has_ended[r - w.requests])
        return;
    w.has_ended[r - w.requests] = true;
    seen.ended_paused += td_is_paused(&w.sched, &r->sched);
    seen.ended_parked += r->sched.host_job > w.sched.host_done;
    td_sched_apply(&w.sched, (td_event){TD_EVENT_ENDED, .request = &r->sched});
    seen.ended_in_flight += r->sched.state == TD_REQUEST_ENDING;
}

static void verify_and_offer(const td_entry *entry)
{
    td_sched_request *request = entry->request;
    if (entry->new_tokens == 0 || request->state != TD_REQUEST_RUNNING)
        return;
    if (entry->draft_count > 0) {
        uint32_t accepted = test_below(2) ? entry->draft_count : test_below(entry->draft_count);
        td_sched_apply(&w.sched,
                       (td_event){TD_EVENT_VERIFIED, .entry = entry, .accepted = accepted});
        w.next_output[(label_request *)request - w.requests] -= entry->draft_count - accepted;
        seen.accepted += accepted;
        seen.rewound += request->drafts.rewound;
        seen.drafts_on_host += td_kv_uses_host(&w.sched.kv, &request->kv);
    }
    td_draft_offer *offer = &request->drafts.offer;
    offer->ready = test_below(2) * test_below(TD_MAX_DRAFTS + 1);
    for (uint32_t i = 0; i < offer->ready; i++)
        offer->chances[i] = test_uniform(0.5F, 1);
}

static bool advance(td_order *order)
{
    const td_plan *step;
    CHECK_OK(td_order_advance(order, &step, &err));
    if (!step)
        return false;
    assert_ptr_equal(step, w.flying[0]);
    w.flying[0] = w.flying[1];
    w.flying[1] = NULL;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        seen.late +=
            e->is_visitor && e->park_layer == e->resume_layer && e->park_layer != TD_NO_LAYER;
        seen.resumed_elsewhere += e->is_visitor && step->schedule == TD_SCHEDULE_SPLIT;
        seen.streams += e->streams;
        seen.visitors_rolled += e->is_visitor && e->takes_state;
        seen.resumed_from_snapshots += e->origin.tokens && e->position == e->request->reused;
        check_each_output_comes_once(e);
        verify_and_offer(e);
        check_windows_give_pages_back(e);
        if (e->request->computed == e->request->limit)
            end((label_request *)e->request);
    }
    return true;
}

/* It may start like an earlier request, under the same salt or another, and may have the end of its
 * prompt scored. */
static void arrive(void)
{
    const label_request *parent = w.arrived ? &w.requests[test_below(w.arrived)] : NULL;
    label_request *r = &w.requests[w.arrived];
    bool is_salted = test_below(8) == 0;
    r->sched = (td_sched_request){.limit = 1 + test_below(1 + test_below(w.capacity)),
                                  .samples_on_host = test_below(8) == 0,
                                  .tokens = r->tokens,
                                  .salt = is_salted ? "salt" : NULL,
                                  .shared_start = test_below(2) * test_below(200),
                                  .cohort = test_below(w.cohorts + 1)};
    r->sched.known = 1 + test_below(r->sched.limit);
    r->sched.scores_left = test_below(4) ? 0 : test_below(r->sched.known);

    uint32_t common = parent && test_below(2) ? test_below(parent->sched.limit + 1) : 0;
    if (parent && w.converses && parent->sched.limit < w.capacity) {
        common = parent->sched.limit;
        r->sched.known = common + 1;
        r->sched.limit = r->sched.known + test_below(TD_MIN(w.capacity - common, 50));
        r->sched.scores_left = 0;
    }
    w.next_output[w.arrived++] = r->sched.known - 1 - r->sched.scores_left;
    assert_true(td_kv_sequence_init(&r->sched.kv, w.sched.kv.group_count, r->sched.limit));
    for (uint32_t at = 0, label = is_salted; at < r->sched.limit; at++) {
        r->tokens[at] = at < common ? parent->tokens[at] : (int32_t)test_below(1000);
        r->labels[at] = label =
            (uint32_t)td_mix_u64((uint64_t)label << 32 | (uint32_t)(r->tokens[at] + 1));
    }
    td_sched_apply(&w.sched, (td_event){TD_EVENT_ARRIVED, .request = &r->sched});
}

static void pick_schedule(td_sched_limits *limits)
{
    limits->schedule = (td_schedule)test_below(TD_SCHEDULES);
    limits->stride = 1 + test_below(LABEL_LAYERS);
    limits->max_gap_ns = test_below(3) ? 1 + test_below(100U << test_below(21)) : 0;
}

static td_curve random_line(double ns)
{
    double first = ns * expf(test_uniform(-3, 3));
    return (td_curve){2, {1, 1000}, {first, first * expf(test_uniform(0, 7))}};
}

static void create(void)
{
    td_costs costs = {.dense = random_line(1e6),
                      .head = random_line(1e5),
                      .prefill = random_line(10),
                      .device_attention.by_tokens = random_line(1e3),
                      .host_attention.by_tokens = random_line(1e3),
                      .bus_page_ns = test_below(50000),
                      .hand_off_ns = test_below(300000)};
    uint32_t groups = 1 + test_below(GROUPS);
    td_sched_limits limits = {.max_running = 1 + test_below(LABEL_REQUESTS),
                              .max_rows = 1 + test_below(100),
                              .max_attended = 1 + test_below(20000),
                              .max_migrations = 1 + test_below(LABEL_MOVES),
                              .layer_count = groups + test_below(LABEL_LAYERS - groups + 1),
                              .short_context = test_below(2) * test_below(200),
                              .streams_prefill = test_below(2),
                              .never_plans_ahead = test_below(8) == 0,
                              .max_index_bytes = (uint64_t)test_below(2) * test_below(8000),
                              .costs = test_below(3) ? &costs : NULL};
    limits.max_outputs = test_below(2) * (limits.max_running + test_below(20));
    limits.verifies_all = test_below(2);
    w.converses = test_below(4) == 0;
    w.cohorts = test_below(3);
    if (w.converses)
        limits.max_index_bytes = UINT64_MAX;
    limits.pause_rows = test_below(2) * test_below(limits.max_rows + 1);
    limits.pause_stages = limits.layer_count + 1;
    limits.stream_rows = test_below(2) * (limits.pause_rows + 1);
    pick_schedule(&limits);
    td_kv_group pools[GROUPS];
    bool has_host = test_below(8);
    if (test_below(2)) {
        limits.states[TD_TIER_DEVICE] = 1 + test_below(1 + test_below(LABEL_PAGES));
        limits.states[TD_TIER_HOST] = has_host * test_below(8);
        limits.state_bytes = test_below(40);
    }
    w.capacity = LABEL_TOKENS;
    for (uint32_t i = 0; i < groups; i++) {
        pools[i] = (td_kv_group){
            i ? 1 + test_below(70) : 0,
            {1 + test_below(LABEL_PAGES / 2), has_host * (1 + test_below(LABEL_PAGES))},
            .page_bytes = 1 + test_below(4)};
        uint32_t pages = pools[i].pages[TD_TIER_DEVICE] + pools[i].pages[TD_TIER_HOST];
        if (i == 0 || pages < td_pages_for(pools[i].window + limits.max_rows) + 2)
            w.capacity = TD_MIN(w.capacity, pages * TD_PAGE_TOKENS);
    }
    assert_true(td_sched_init(&w.sched, &limits, pools, groups));
    w.machine.sched = &w.sched;
    w.machine.haste = test_below(14);
    w.machine.on_begin = on_begin;
}

/* As when the machine's memory is short. It lasts until nothing can advance, so the scheduler must
 * come to rest, and not go round in circles. */
static void withhold_pages(bool withholds)
{
    for (uint32_t i = 0; i < TD_POOL_GROUPS * TD_TIERS; i++) {
        td_pool *pool = &w.sched.kv.pools[i / 2][i % 2];
        pool->withheld = withholds ? test_below(pool->capacity - pool->in_use + 1) : 0;
    }
}

static void run_world(td_order *order)
{
    bool changes = test_below(2), runs_short = test_below(3) == 0;
    uint32_t pace = 1 + test_below(30), stuck = 0, was_at = 0;
    for (uint32_t turn = 0; w.arrived < LABEL_REQUESTS || w.sched.oldest || w.flying[0]; turn++) {
        CHECK(turn < 300000, "the requests never finish");
        bool is_crowded = w.converses && w.sched.oldest != w.sched.newest;
        if (w.arrived < LABEL_REQUESTS && !is_crowded && test_below(pace) == 0)
            arrive();
        if (w.arrived && test_below(150) == 0)
            end(&w.requests[test_below(w.arrived)]);
        if (changes && test_below(25) == 0)
            pick_schedule(&w.sched.limits);
        if (runs_short && test_below(100) == 0)
            withhold_pages(true);
        if (!advance(order)) {
            withhold_pages(false);
            CHECK(advance(order) || !w.sched.oldest, "there is work, but no plan");
        }
        check_pages_are_conserved();

        const label_request *oldest = (const label_request *)w.sched.oldest;
        uint32_t at =
            oldest ? (uint32_t)(oldest - w.requests) * LABEL_TOKENS + oldest->sched.computed : 0;

        /* Without haste the CPU works only when it is waited for, which `overlap` never does. */
        bool is_cpus_fault =
            oldest && w.machine.haste == 0 && oldest->sched.host_job > w.sched.host_done;

        /* Decodes come first, those that have passed it included, and may take every row. */
        bool has_no_row = oldest && td_request_ready(&oldest->sched) > 1 &&
                          td_sched_running(&w.sched) > w.sched.limits.max_rows;
        if (!oldest || at != was_at)
            stuck = 0;
        else if (!is_cpus_fault && !has_no_row)
            stuck++;
        was_at = at;
        CHECK(stuck < PATIENCE, "the oldest request starves");
    }
    assert_false(advance(order));
    check_pages_are_conserved();
    assert_int_equal(w.sched.free_slot_count, w.sched.limits.max_running);
    assert_int_equal(w.sched.waiting_count, 0);
}

static void test_random_worlds(void **state)
{
    (void)state;
    for (int i = 0; i < WORLDS; i++) {
        memset(&w, 0, sizeof(w));
        create();
        td_order *order = td_order_create(&w.sched, &label_machine_calls, &w.machine);
        assert_non_null(order);
        run_world(order);
        for (label_request *r = w.requests; r < w.requests + LABEL_REQUESTS; r++) {
            assert_int_equal(r->sched.state, TD_REQUEST_GONE);
            assert_int_equal(r->sched.kv.tables[0].end, 0);
            assert_int_equal(r->sched.kv.state.tokens + r->sched.rolling.tokens, 0);
            td_kv_sequence_destroy(&r->sched.kv);
        }
        seen.reused += w.sched.reused_tokens;
        td_order_destroy(order);
        td_sched_destroy(&w.sched);
    }
    /* The worlds must reach every mechanism that they are meant to check. */
    for (td_schedule s = TD_SCHEDULE_DEVICE_ONLY; s <= TD_SCHEDULE_OVERLAP; s++)
        CHECK(seen.steps[s], "no step was %s", td_schedule_name(s));
    assert_true(seen.preemptions && seen.migrations[TD_TIER_HOST] &&
                seen.migrations[TD_TIER_DEVICE]);
    assert_true(seen.scores && seen.queued_behind && seen.ended_in_flight && seen.ended_parked);
    assert_true(seen.late && seen.streams && seen.resumed_elsewhere && seen.trimmed_visitors);
    assert_true(seen.reused && seen.saved && seen.outgrown && seen.outgrown_visitors);
    assert_true(seen.snapshots_moved[TD_TIER_HOST] && seen.snapshots_moved[TD_TIER_DEVICE]);
    assert_true(seen.resumed_from_snapshots && seen.visitors_rolled && seen.states_preempted);
    assert_true(seen.accepted && seen.rewound && seen.drafts_on_host);
    assert_true(seen.yields && seen.passes && seen.beside_pauses && seen.ended_paused);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_random_worlds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
