/* The public API under load, cancellation and faults. The CPU stands in for the GPU. */
#include "engine/backends.h"
#include "engine/engine.h"
#include "os/file.h"
#include "os/thread.h"
#include "support/spy.h"
#include "support/test.h"

#define PROMPT "Once upon a time"
#define PATIENCE_MS 120000

typedef struct output {
    char text[8192];
    uint32_t tokens;
    tandem_request_id id;
    tandem_finish finish;
    tandem_status status;
} output;

static tandem_model *model;
static tandem_tokens prompt;
static const char *story; /* the model's published continuation of the prompt */

static tandem_status create(const char *schedule, uint64_t device_tokens, uint64_t host_tokens,
                            const td_device_info *device, tandem_engine **out, tandem_error *err)
{
    tandem_engine_params params = {sizeof(params),
                                   "spy",
                                   schedule,
                                   .threads = 2,
                                   .context = 640,
                                   .device_kv_tokens = device_tokens,
                                   .host_kv_tokens = host_tokens};
    return td_engine_create(model, &params, device, out, err);
}

static tandem_engine *start(const char *schedule, uint64_t device_tokens, uint64_t host_tokens)
{
    tandem_engine *engine;
    td_device_info device = spy_on(td_cpu_info());
    CHECK_OK(create(schedule, device_tokens, host_tokens, &device, &engine, &err));
    return engine;
}

static tandem_status submit(tandem_engine *engine, uint32_t max_tokens, output *out,
                            tandem_error *err)
{
    tandem_request_params params = {sizeof(params), prompt.ids,         prompt.count,
                                    max_tokens,     .ignore_eos = true, .user = out};
    return tandem_engine_submit(engine, &params, &out->id, err);
}

/* Returns whether the event was a request's last. */
static bool take_event(tandem_engine *engine)
{
    const tandem_event *event;
    CHECK_OK(tandem_engine_poll(engine, PATIENCE_MS, &event, &err));
    output *out = event->user;
    assert_int_equal(out->finish, TANDEM_FINISH_NONE);
    snprintf(out->text + strlen(out->text), sizeof(out->text) - strlen(out->text), "%s",
             event->text);
    out->tokens += event->token >= 0;
    out->finish = event->finish;
    out->status = event->error ? event->error->status : TANDEM_OK;
    return event->finish != TANDEM_FINISH_NONE;
}

static void expect_story(const output *out)
{
    CHECK(strncmp(out->text, story, TD_MIN(strlen(out->text), strlen(story))) == 0, "%s",
          out->text);
}

/* The last pages return once the step that was queued behind a request's end is complete. */
static tandem_stats finish(tandem_engine *engine, size_t open)
{
    while (open)
        open -= take_event(engine);
    tandem_stats stats = {.size = sizeof(stats), .pages_in_use = 1};
    for (int ms = 0; stats.pages_in_use && ms < PATIENCE_MS; ms++) {
        const tandem_event *event;
        assert_int_equal(tandem_engine_poll(engine, 1, &event, NULL), TANDEM_E_TIMEOUT);
        tandem_engine_stats(engine, &stats);
    }
    assert_int_equal(stats.pages_in_use, 0);
    tandem_engine_destroy(engine);
    return stats;
}

static void test_tight_pools(void **state)
{
    (void)state;
    static const struct {
        const char *name, *schedule;
        uint64_t device_tokens, host_tokens;
        uint32_t requests, tokens;
        bool preempts, uses_host;
    } cases[] = {
        {"four requests of 600 tokens in a pool of 1,024", "device-only", 1024, 0, 4, 595, true,
         false},
        {"more requests than device pages", "split", 64, 0, 20, 150, false, true},
        {"both pools run out", "split", 96, 160, 8, 150, true, true},
        {"auto does not preempt while the host has room", "auto", 64, 0, 3, 150, false, true},
    };
    for (size_t c = 0; c < TD_COUNT(cases); c++) {
        tandem_engine *engine =
            start(cases[c].schedule, cases[c].device_tokens, cases[c].host_tokens);
        output *outs = test_alloc(cases[c].requests, sizeof(output));
        for (uint32_t i = 0; i < cases[c].requests; i++)
            CHECK_OK(submit(engine, cases[c].tokens - i, &outs[i], &err));
        tandem_stats stats = finish(engine, cases[c].requests);
        for (uint32_t i = 0; i < cases[c].requests; i++) {
            assert_int_equal(outs[i].tokens, cases[c].tokens - i);
            assert_int_equal(outs[i].finish, TANDEM_FINISH_LENGTH);
            expect_story(&outs[i]);
        }
        CHECK((stats.preemptions > 0) == cases[c].preempts &&
                  (stats.host_attention_share > 0) == cases[c].uses_host,
              "%s", cases[c].name);
    }
}

static void test_cancelling_at_any_time(void **state)
{
    (void)state;
    enum {
        COUNT = 40
    };
    tandem_engine *engine = start("split", 96, 320);
    output *outs = test_alloc(COUNT, sizeof(output));
    for (size_t i = 0; i < COUNT; i++)
        CHECK_OK(submit(engine, i % 2 ? 600 : 100, &outs[i], &err));
    size_t open = COUNT;
    tandem_engine_cancel(engine, 12345);
    for (size_t i = COUNT - 1; i < COUNT; i -= 2) {
        tandem_engine_cancel(engine, outs[i].id);
        for (uint32_t events = test_below(30); events > 0; events--)
            open -= take_event(engine);
    }
    finish(engine, open);

    size_t cancelled = 0;
    for (size_t i = 0; i < COUNT; i++) {
        expect_story(&outs[i]);
        cancelled += outs[i].finish == TANDEM_FINISH_CANCELLED;
        assert_true(i % 2 || (outs[i].finish == TANDEM_FINISH_LENGTH && outs[i].tokens == 100));
    }
    assert_true(cancelled > 0);
}

typedef struct client {
    tandem_engine *engine;
    output outs[8];
    td_thread thread;
} client;

static void *submit_all(void *argument)
{
    client *c = argument;
    for (size_t i = 0; i < TD_COUNT(c->outs); i++) {
        tandem_stats stats = {.size = sizeof(stats)};
        submit(c->engine, 40, &c->outs[i], NULL);
        tandem_engine_stats(c->engine, &stats);
    }
    return NULL;
}

static void test_many_threads_submit(void **state)
{
    (void)state;
    tandem_engine *engine = start("split", 128, 0);
    client *clients = test_alloc(4, sizeof(client));
    for (size_t i = 0; i < 4; i++) {
        clients[i].engine = engine;
        CHECK_OK(td_thread_start(&clients[i].thread, submit_all, &clients[i], &err));
    }
    for (size_t open = 32; open;)
        open -= take_event(engine);
    for (size_t i = 0; i < 4; i++)
        td_thread_join(&clients[i].thread);
    assert_int_equal(finish(engine, 0).generated_tokens, 32 * 40);
    for (size_t i = 0; i < 32; i++)
        expect_story(&clients[i / 8].outs[i % 8]);
}

static void test_destroying_a_busy_engine(void **state)
{
    (void)state;
    tandem_engine *engine = start("split", 32, 0);
    output *outs = test_alloc(6, sizeof(output));
    for (size_t i = 0; i < 6; i++)
        CHECK_OK(submit(engine, 600, &outs[i], &err));
    while (outs[2].tokens < 20)
        assert_false(take_event(engine));
    tandem_engine_destroy(engine);
}

/* Returns whether the planted fault was reached. */
static bool run_with_fault(uint64_t call, tandem_status failure)
{
    td_device_info device = spy_on(td_cpu_info());
    spy.fail_at = call;
    spy.failure = failure;
    tandem_engine *engine;
    tandem_error err;
    tandem_status status = create("stride:2", 32, 0, &device, &engine, &err);
    if (status) {
        CHECK(status == failure && strstr(err.message, "cpu:0: a planted fault"), "%s",
              err.message);
        return true;
    }
    static output outs[4];
    memset(outs, 0, sizeof(outs));
    size_t open = 0;
    for (size_t i = 0; i < 3; i++)
        open += submit(engine, 15, &outs[i], NULL) == TANDEM_OK;
    while (open)
        open -= take_event(engine);

    bool failed = false;
    for (size_t i = 0; i < 3; i++) {
        expect_story(&outs[i]);
        failed |= outs[i].finish != TANDEM_FINISH_LENGTH;
        assert_true(!outs[i].id || outs[i].status == failure || outs[i].tokens == 15);
    }
    if (failed)
        assert_int_equal(submit(engine, 1, &outs[3], NULL), failure);
    tandem_engine_destroy(engine);
    return spy.calls >= call;
}

/* ThreadSanitizer would take minutes over every call. */
#ifdef __SANITIZE_THREAD__
#define CALL_STRIDE 7U
#else
#define CALL_STRIDE 1U
#endif

static void test_every_device_call_may_fail(void **state)
{
    (void)state;
    uint64_t call = 1;
    while (run_with_fault(call, call % 2 ? TANDEM_E_DEVICE_LOST : TANDEM_E_NO_MEMORY))
        call += CALL_STRIDE;
    /* The last run met no fault, and has counted the calls of a whole hybrid batch. */
    assert_true(spy.submissions > 100 && call > spy.submissions);
}

typedef struct first_event {
    uint32_t reused;
    size_t scored;
    tandem_logprob scores[3 * 64], likeliest;
} first_event;

/* With two log-probabilities a token. */
static first_event ask(tandem_engine *engine, const int32_t *ids, size_t count, uint32_t from)
{
    tandem_request_params params = {
        sizeof(params), ids, count, 1, .logprobs = 2, .prompt_logprobs_from = from};
    tandem_request_id id;
    const tandem_event *event;
    CHECK_OK(tandem_engine_submit(engine, &params, &id, &err));
    CHECK_OK(tandem_engine_poll(engine, PATIENCE_MS, &event, &err));
    first_event out = {event->reused_prompt_tokens, event->prompt_logprob_count,
                       .likeliest = event->logprobs[0]};
    memcpy(out.scores, event->prompt_logprobs, 3 * out.scored * sizeof(tandem_logprob));
    return out;
}

/* The story is greedy text, so each of its tokens is the likeliest in its place. */
static void test_prompts_are_scored_and_reused(void **state)
{
    (void)state;
    tandem_tokens ids;
    CHECK_OK(tandem_model_tokenize(model, story - strlen(PROMPT), 200, 0, &ids, &err));
    tandem_engine *engine = start("auto", 512, 0);
    first_event scored = ask(engine, ids.ids, 60, 20);
    assert_true(scored.scored == 40 && scored.reused == 0);
    for (size_t i = 0; i < 40; i++) {
        const tandem_logprob *own = &scored.scores[3 * i];
        assert_true(own[0].token == ids.ids[20 + i] && own[1].token == own[0].token);
        assert_true(fabsf(own[0].logprob - own[1].logprob) < 1e-5 &&
                    own[2].logprob < own[1].logprob);
    }

    first_event shorter = ask(engine, ids.ids, 50, 0);
    assert_true(shorter.reused == 48 && shorter.scored == 0);
    assert_true(fabsf(shorter.likeliest.logprob - scored.scores[(size_t)3 * 30].logprob) < 1e-5);

    /* What is to be scored is computed again. */
    first_event again = ask(engine, ids.ids, 60, 20);
    assert_int_equal(again.reused, 16);
    assert_memory_equal(again.scores, scored.scores, sizeof(scored.scores));
    assert_int_equal(finish(engine, 0).reused_prompt_tokens, 48 + 16);
    tandem_tokens_free(&ids);
}

static void test_other_engines_outlive_a_lost_device(void **state)
{
    (void)state;
    tandem_engine *beside, *lost = start("split", 32, 0);
    output *outs = test_alloc(3, sizeof(output));
    CHECK_OK(tandem_engine_create(
        model, &(tandem_engine_params){sizeof(tandem_engine_params), .device = "cpu"}, &beside,
        &err));
    spy.fail_at = spy.calls + 30;
    spy.failure = TANDEM_E_DEVICE_LOST;
    CHECK_OK(submit(beside, 100, &outs[0], &err));
    CHECK_OK(submit(lost, 100, &outs[1], &err));
    while (!take_event(lost))
        continue;
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(lost, &stats);
    assert_true(outs[1].status == TANDEM_E_DEVICE_LOST && stats.failure == TANDEM_E_DEVICE_LOST);
    tandem_engine_destroy(lost);

    tandem_engine *after = start("split", 32, 0);
    CHECK_OK(submit(after, 100, &outs[2], &err));
    assert_int_equal(finish(after, 1).generated_tokens + finish(beside, 1).generated_tokens, 200);
    expect_story(&outs[0]);
    expect_story(&outs[2]);
}

typedef struct watcher {
    pthread_t thread;
    double loaded;
    unsigned calls, cancels_at;
} watcher;

static bool watch(void *user, double loaded)
{
    watcher *w = user;
    assert_true(pthread_equal(w->thread, pthread_self()) && loaded >= w->loaded && loaded <= 1);
    w->loaded = loaded;
    return ++w->calls != w->cancels_at;
}

static void test_loading_reports_and_can_be_cancelled(void **state)
{
    (void)state;
    tandem_status status = TANDEM_E_CANCELLED;
    watcher w = {0};
    tandem_engine_params params = {sizeof(params), .threads = 1, .progress = watch,
                                   .progress_user = &w};
    for (unsigned call = 1; status; call++) {
        td_device_info device = spy_on(td_cpu_info());
        tandem_engine *engine;
        w = (watcher){pthread_self(), .cancels_at = call};
        status = td_engine_create(model, &params, &device, &engine, NULL);
        tandem_engine_destroy(engine);
        assert_true(status ? status == TANDEM_E_CANCELLED && w.calls == call && !engine
                           : w.loaded == 1 && w.calls < call && call > 2);
        assert_int_equal(spy.held_bytes, 0);
    }
}

static void count_fallbacks(void *user, tandem_log_level level, const char *message)
{
    *(int *)user += level == TANDEM_LOG_WARNING && strstr(message, "running on the CPU");
}

static void test_auto_falls_back_to_the_cpu(void **state)
{
    (void)state;
    int fallbacks = 0;
    td_device_info small = spy_on(td_cpu_info());
    small.free_bytes = 100000;
    tandem_engine_params params = {sizeof(params), .log = count_fallbacks, .log_user = &fallbacks};
    tandem_engine *engine;
    tandem_stats stats = {.size = sizeof(stats)};
    CHECK_OK(td_engine_create(model, &params, &small, &engine, &err));
    tandem_engine_stats(engine, &stats);
    assert_string_equal(stats.device, "cpu");
    assert_int_equal(fallbacks, 1);
    tandem_engine_destroy(engine);
}

static void test_structs_of_other_versions(void **state)
{
    (void)state;
    struct {
        tandem_engine_params known;
        uint64_t added;
    } newer = {{sizeof(newer), .device = "cpu"}, 1};
    tandem_engine *engine;
    assert_int_equal(tandem_engine_create(model, &newer.known, &engine, NULL),
                     TANDEM_E_UNSUPPORTED);
    assert_int_equal(tandem_engine_create(model, &(tandem_engine_params){0}, &engine, NULL),
                     TANDEM_E_INVALID);
    newer.added = 0;
    CHECK_OK(tandem_engine_create(model, &newer.known, &engine, &err));

    tandem_stats older = {
        .size = offsetof(tandem_stats, prompt_tokens), .requests = 9, .prompt_tokens = 9};
    tandem_engine_stats(engine, &older);
    assert_true(older.requests == 0 && older.prompt_tokens == 9);
    tandem_engine_destroy(engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tight_pools),
        cmocka_unit_test(test_cancelling_at_any_time),
        cmocka_unit_test(test_many_threads_submit),
        cmocka_unit_test(test_destroying_a_busy_engine),
        cmocka_unit_test(test_every_device_call_may_fail),
        cmocka_unit_test(test_prompts_are_scored_and_reused),
        cmocka_unit_test(test_other_engines_outlive_a_lost_device),
        cmocka_unit_test(test_loading_reports_and_can_be_cancelled),
        cmocka_unit_test(test_auto_falls_back_to_the_cpu),
        cmocka_unit_test(test_structs_of_other_versions),
    };
    char *published;
    size_t size;
    CHECK_OK(td_file_read_all(test_data("models/stories260K.greedy.txt"), TD_MIB, &published, &size,
                              &err));
    published[size - (published[size - 1] == '\n')] = '\0';
    story = published + strlen(PROMPT);
    CHECK_OK(tandem_model_open(test_data("models/stories260K.gguf"), &model, &err));
    CHECK_OK(tandem_model_tokenize(model, PROMPT, strlen(PROMPT), 0, &prompt, &err));

    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    tandem_tokens_free(&prompt);
    tandem_model_close(model);
    td_free(published);
    return failed;
}
