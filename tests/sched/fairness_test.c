/* Who waits for whom. Steps take the time of an imagined CPU, of which the scheduler has no
 * profile, and nothing here reads a clock. */
#include "sched/policy/pace.h"
#include "support/test.h"

#define MS 1000000U
#define MOST_REQUESTS 400
#define STAGES 31U

typedef struct request {
    td_sched_request sched;
    uint64_t last_token_ns;
    uint32_t rows; /* that were computed for it */
} request;

static struct world {
    td_sched sched;
    td_plan plan;
    request requests[MOST_REQUESTS];
    int32_t tokens[8192];
    uint32_t count;
    double slowness;
    uint64_t reading_ns; /* of a drafter, for each row of a prompt */
    uint64_t now_ns;
    uint32_t steps, gaps, long_gaps, yields, chunks;
} w;

static void start(uint32_t max_running, uint32_t pages, uint32_t gap_ms)
{
    memset(&w, 0, sizeof(w));
    w.slowness = 1;
    td_sched_limits limits = {.max_running = max_running,
                              .max_rows = 512,
                              .max_attended = UINT64_MAX,
                              .max_gap_ns = (uint64_t)gap_ms * MS,
                              .layer_count = STAGES - 1,
                              .max_index_bytes = TD_MIB,
                              .tokens_per_row = 3000};
    assert_true(td_sched_init(&w.sched, &limits, &(td_kv_group){0, {pages}, 0}, 1) &&
                td_plan_init(&w.plan, &w.sched));
}

/* With `stream_rows`, a step of so many takes at least a second, for its weights. */
static void allow_pauses(uint32_t stream_rows)
{
    w.sched.limits.pause_rows = 31;
    w.sched.limits.pause_stages = STAGES;
    w.sched.limits.stream_rows = stream_rows;
}

static void stop(void)
{
    for (uint32_t i = 0; i < w.count; i++)
        td_kv_sequence_destroy(&w.requests[i].sched.kv);
    td_plan_destroy(&w.plan);
    td_sched_destroy(&w.sched);
}

/* Only a cohort's requests have tokens, and so can reuse pages. */
static request *arrive(uint32_t prompt, uint32_t reply, uint64_t cohort)
{
    assert_true(w.count < MOST_REQUESTS);
    request *r = &w.requests[w.count++];
    r->sched = (td_sched_request){.known = prompt,
                                  .limit = prompt + reply - 1,
                                  .tokens = cohort ? w.tokens : NULL,
                                  .cohort = cohort};
    assert_true(td_kv_sequence_init(&r->sched.kv, 1, r->sched.limit));
    td_sched_apply(&w.sched, (td_event){TD_EVENT_ARRIVED, .request = &r->sched});
    return r;
}

/* Unlike the scheduler's own measure in each of its terms, and noisy. */
static uint64_t duration_ns(const td_plan *plan)
{
    const td_load *load = &plan->main.attention[TD_TIER_DEVICE];
    double ms = 12 + 2.0 * plan->main.rows + (load->tokens + load->pairs) / 400;
    if (w.sched.limits.stream_rows && plan->main.rows >= w.sched.limits.stream_rows)
        ms = TD_MAX(ms / 2, 1000);
    td_stages stages = td_stages_of(plan, STAGES - 1);
    ms *= (double)(stages.end - stages.first) / STAGES;
    return (uint64_t)(ms * w.slowness * test_uniform(0.9F, 1.1F) * MS);
}

static void step(void)
{
    assert_true(td_sched_plan(&w.sched, &w.plan));
    td_sched_commit(&w.sched, &w.plan);
    w.plan.result.duration_ns = duration_ns(&w.plan);
    w.now_ns += w.plan.result.duration_ns;
    w.steps += w.plan.entry_count > 0;
    w.yields += w.plan.yielder != NULL;
    td_sched_apply(&w.sched, (td_event){TD_EVENT_STEP_DONE, .step = &w.plan});
    uint64_t reading_ns = 0;
    for (const td_entry *e = w.plan.entries; e < w.plan.entries + w.plan.entry_count; e++) {
        request *r = (request *)e->request;
        r->rows += e->count;
        if (!e->is_decode && e->park_layer == TD_NO_LAYER)
            reading_ns += e->count * w.reading_ns;
        w.chunks += !e->is_decode && e->park_layer == TD_NO_LAYER;
        if (e->is_decode && r->last_token_ns) {
            w.gaps++;
            w.long_gaps += w.now_ns - r->last_token_ns > w.sched.limits.max_gap_ns;
        }
        if (e->new_tokens)
            r->last_token_ns = w.now_ns;
        if (r->sched.computed == r->sched.limit)
            td_sched_apply(&w.sched, (td_event){TD_EVENT_ENDED, .request = e->request});
    }
    td_pace_observe_reading(&w.sched.pace, &w.plan, reading_ns);
    w.now_ns += reading_ns;
}

static uint32_t steps_until_gone(const request *r)
{
    uint32_t before = w.steps;
    while (r->sched.state != TD_REQUEST_GONE)
        step();
    return w.steps - before;
}

/* The prompt's rows take 28 s here. A step of 100 ms spends 12 on its own and up to 12 on the
 * stream, so no schedule that keeps the limit needs fewer than 340 steps. */
static void test_a_stream_keeps_its_gap_beside_a_long_prompt(void **state)
{
    (void)state;
    start(4, 999, 100);
    arrive(10, 2000, 0);
    step();
    uint32_t steps = steps_until_gone(arrive(4000, 1, 0));
    assert_in_range(w.long_gaps, 0, w.gaps / 100);
    assert_in_range(steps, 340, 560);
    stop();
}

static void test_the_gap_holds_while_a_drafter_reads_the_prompt(void **state)
{
    (void)state;
    for (uint32_t stream_rows = 0; stream_rows <= 32; stream_rows += 32) {
        start(4, 999, 400);
        allow_pauses(stream_rows);
        w.reading_ns = 1ULL * MS;
        arrive(10, 2000, 0);
        step();
        steps_until_gone(arrive(8000, 1, 0));
        assert_in_range(w.long_gaps, 0, w.gaps / 100);
        stop();
    }
}

static void test_chunks_follow_a_machine_that_slows_down(void **state)
{
    (void)state;
    start(4, 999, 500);
    arrive(10, 2000, 0);
    step();
    const request *prompt = arrive(6000, 1, 0);
    while (prompt->sched.computed < 2000)
        step();
    w.slowness = 3;
    steps_until_gone(prompt);
    assert_in_range(w.long_gaps, 1, 3);
    stop();
}

static void test_a_prompt_advances_where_the_gap_cannot_be_kept(void **state)
{
    (void)state;
    start(4, 999, 1);
    arrive(10, 2000, 0);
    step();
    assert_in_range(steps_until_gone(arrive(1000, 1, 0)), 20, 100);
    stop();
}

static void test_a_prompt_alone_takes_every_row(void **state)
{
    (void)state;
    start(4, 999, 100);
    assert_int_equal(steps_until_gone(arrive(8 * 512, 1, 0)), 8);
    stop();
}

/* The stream's own prompt is one chunk, and the other's 4,096 rows are eight. */
static void test_a_chunk_that_streams_pauses_for_the_decodes(void **state)
{
    (void)state;
    start(4, 999, 400);
    allow_pauses(32);
    arrive(10, 2000, 0);
    step();
    uint32_t steps = steps_until_gone(arrive(8 * 512 + 1, 1, 0));
    assert_int_equal(w.chunks, 1 + 8);
    assert_int_equal(w.long_gaps, 0);
    assert_in_range(w.gaps, steps / 2, steps / 2 + 1);
    assert_in_range(steps, 100, 180);
    stop();
}

static void test_a_request_that_arrives_does_not_wait_for_a_whole_chunk(void **state)
{
    (void)state;
    start(4, 999, 200);
    allow_pauses(0);
    const request *slow = arrive(8000, 1, 0);
    while (!td_is_paused(&w.sched, &slow->sched))
        step();
    uint32_t computed = slow->sched.computed;
    assert_in_range(steps_until_gone(arrive(4, 4, 0)), 4, 8);
    assert_int_equal(slow->sched.computed, computed);
    assert_int_equal(w.long_gaps, 0);
    stop();
}

static void test_a_short_request_passes_longer_prompts(void **state)
{
    (void)state;
    start(4, 999, 100);
    arrive(8000, 1, 0);
    arrive(1900, 1, 0);
    step();
    assert_int_equal(steps_until_gone(arrive(4, 4, 0)), 4);
    stop();
}

static void test_a_prompt_that_waits_for_room_is_passed_only_so_often(void **state)
{
    (void)state;
    start(64, 100, 0);
    arrive(800, 500, 0);
    const request *blocked = arrive(1200, 1, 0);
    while (w.steps < 2)
        step();
    uint32_t passed = 0;
    while (steps_until_gone(arrive(4, 1, 0)) == 1)
        passed++;
    assert_int_equal(passed, 16);
    assert_int_equal(blocked->sched.state, TD_REQUEST_GONE);
    stop();
}

/* Two replies outgrow the pool together, and the second is preempted. */
static void test_nobody_passes_a_reply_that_was_preempted(void **state)
{
    (void)state;
    start(64, 40, 0);
    arrive(200, 300, 0);
    const request *second = arrive(200, 300, 0);
    while (second->sched.state != TD_REQUEST_WAITING || second->rows == 0)
        step();
    const request *later = arrive(4, 300, 0);
    while (second->sched.state == TD_REQUEST_WAITING) {
        assert_int_equal(later->rows, 0);
        step();
    }
    stop();
}

static void test_a_flood_of_short_prompts_leaves_a_long_one_half(void **state)
{
    (void)state;
    start(64, 9999, 0);
    const request *slow = arrive(8000, 1, 0);
    step();
    while (slow->sched.state != TD_REQUEST_GONE) {
        while (w.sched.waiting_count < 8)
            arrive(100, 1, 0);
        step();
    }
    assert_in_range(w.steps, 17, 2 * 16 + 1);
    stop();
}

static void check_a_cohort_yields(uint32_t max_running, uint32_t pages, uint32_t most_yields)
{
    start(max_running, pages, 0);
    for (int i = 0; i < 100; i++)
        arrive(3, 100, 1);
    while (w.steps < 40)
        step();
    assert_int_equal(steps_until_gone(arrive(40, 4, 0)), 4);
    assert_in_range(w.yields, 1, most_yields);
    while (w.sched.oldest)
        step();
    stop();
}

static void test_many_replies_yield_to_a_short_request(void **state)
{
    (void)state;
    check_a_cohort_yields(64, 9999, 1);
    check_a_cohort_yields(2, 9999, 1);
    for (uint32_t i = 0; i < 100; i++) /* it computes again only what its last page had */
        assert_in_range(w.requests[i].rows, 102, 102 + TD_PAGE_TOKENS);
    check_a_cohort_yields(128, 60, 8);
}

/* A step with all 64 replies takes 140 ms. */
static void test_many_replies_leave_a_stream_its_gap(void **state)
{
    (void)state;
    start(64, 9999, 100);
    for (int i = 0; i < 100; i++)
        arrive(3, 100, 1);
    while (w.steps < 20)
        step();
    assert_int_equal(w.plan.entry_count, 64);
    const request *stream = arrive(4, 30, 0);
    while (stream->sched.state != TD_REQUEST_GONE) {
        step();
        assert_in_range(w.plan.result.duration_ns, 0, 100 * MS);
    }
    assert_int_equal(w.steps, 20 + 30);
    assert_in_range(w.plan.entry_count, 20, 44);
    step();
    assert_in_range(w.plan.entry_count, 63, 64);
    stop();
}

static void test_single_requests_do_not_starve_a_cohort(void **state)
{
    (void)state;
    start(2, 999, 0);
    for (int i = 0; i < 20; i++)
        arrive(3, 2, 1);
    while (w.requests[19].sched.state != TD_REQUEST_GONE) {
        while (w.sched.waiting_count < 24)
            arrive(3, 2, 0);
        step();
    }
    assert_in_range(w.count, 20, 150);
    stop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_stream_keeps_its_gap_beside_a_long_prompt),
        cmocka_unit_test(test_the_gap_holds_while_a_drafter_reads_the_prompt),
        cmocka_unit_test(test_chunks_follow_a_machine_that_slows_down),
        cmocka_unit_test(test_a_prompt_advances_where_the_gap_cannot_be_kept),
        cmocka_unit_test(test_a_prompt_alone_takes_every_row),
        cmocka_unit_test(test_a_chunk_that_streams_pauses_for_the_decodes),
        cmocka_unit_test(test_a_request_that_arrives_does_not_wait_for_a_whole_chunk),
        cmocka_unit_test(test_a_short_request_passes_longer_prompts),
        cmocka_unit_test(test_a_prompt_that_waits_for_room_is_passed_only_so_often),
        cmocka_unit_test(test_nobody_passes_a_reply_that_was_preempted),
        cmocka_unit_test(test_a_flood_of_short_prompts_leaves_a_long_one_half),
        cmocka_unit_test(test_many_replies_yield_to_a_short_request),
        cmocka_unit_test(test_many_replies_leave_a_stream_its_gap),
        cmocka_unit_test(test_single_requests_do_not_starve_a_cohort),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
