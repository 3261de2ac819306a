/* Mixed requests and cancellations on a hybrid schedule, for TANDEM_SOAK_SECONDS or else a few.
 * Each round must end with every page returned, and memory must stay flat. The CPU stands in for
 * the GPU. */
#include <poll.h>

#include "engine/backends.h"
#include "engine/engine.h"
#include "os/file.h"
#include "os/thread.h"
#include "support/spy.h"
#include "support/test.h"

#define SLOTS 24
#define ROUND_REQUESTS 100
#define WARM_ROUNDS 3
#define PATIENCE_MS 120000

typedef struct slot {
    tandem_request_id id;
    size_t at; /* in the story, if it is greedy; else 0 */
} slot;

static tandem_model *model;
static tandem_tokens story;
static slot slots[SLOTS];
static uint64_t cancelled;

static void submit(tandem_engine *engine, slot *s)
{
    static const char *const stops[] = {" the"};
    int32_t noise[150];
    tandem_request_params p = {sizeof(p), story.ids, 5 + test_below(100), 1 + test_below(70),
                               .user = s};
    uint32_t kind = test_below(6);
    s->at = kind < 2 ? p.prompt_len : 0;
    p.logprobs = kind % 2 * 3;
    if (kind >= 2) {
        for (size_t i = 0; i < TD_COUNT(noise); i++)
            noise[i] = (int32_t)test_below(500);
        p.prompt = noise;
        p.temperature = 1;
        p.seed = test_below(1000);
        p.prompt_logprobs_from = kind == 3;
        p.frequency_penalty = kind == 3 ? 0.5F : 0;
        p.grammar = kind == 4 ? "{\"schema\": {\"items\": {\"maxLength\": 9}}}" : NULL;
        p.stop = stops;
        p.stop_count = kind == 5;
    }
    CHECK_OK(tandem_engine_submit(engine, &p, &s->id, &err));
}

static size_t take_events(tandem_engine *engine, int descriptor)
{
    size_t ended = 0;
    assert_int_equal(poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, PATIENCE_MS), 1);
    for (const tandem_event *event; tandem_engine_poll(engine, 0, &event, NULL) == TANDEM_OK;) {
        slot *s = event->user;
        CHECK(event->request == s->id && !event->error, "%s",
              event->error ? event->error->message : "");
        CHECK(!s->at || event->token < 0 || event->token == story.ids[s->at++], "token %zu", s->at);
        cancelled += event->finish == TANDEM_FINISH_CANCELLED;
        ended += event->finish != TANDEM_FINISH_NONE;
        s->id = event->finish ? 0 : s->id;
        if (test_below(60) == 0)
            tandem_engine_cancel(engine, slots[test_below(SLOTS)].id);
    }
    return ended;
}

static tandem_stats run_round(tandem_engine *engine, int descriptor)
{
    for (size_t sent = 0, ended = 0; ended < ROUND_REQUESTS;
         ended += take_events(engine, descriptor)) {
        for (slot *s = slots; s < slots + SLOTS && sent < ROUND_REQUESTS; s++) {
            if (!s->id && ++sent)
                submit(engine, s);
        }
    }
    tandem_stats stats = {.size = sizeof(stats), .pages_in_use = 1};
    for (int ms = 0; stats.pages_in_use && ms < PATIENCE_MS; ms++) {
        assert_int_equal(poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, 1), 0);
        tandem_engine_stats(engine, &stats);
    }
    assert_true(stats.pages_in_use == 0 && stats.waiting_requests + stats.running_requests == 0);
    return stats;
}

static size_t resident_kib(void)
{
    char status[4096] = "";
    FILE *file = fopen("/proc/self/status", "r");
    CHECK(file && fread(status, 1, sizeof(status) - 1, file) && fclose(file) == 0, "no status");
    const char *figure = strstr(status, "RssAnon:");
    CHECK(figure, "%s", status);
    return strtoul(figure + strlen("RssAnon:"), NULL, 10);
}

static void test_soak(void **state)
{
    (void)state;
    const char *seconds = getenv("TANDEM_SOAK_SECONDS");
    uint64_t end = td_deadline_ns(strtoull(seconds ? seconds : "10", NULL, 10) * 1000000000U);
    tandem_engine_params params = {sizeof(params),        "spy",          "overlap",
                                   .threads = 1,          .context = 256, .device_kv_tokens = 512,
                                   .host_kv_tokens = 1024};
    td_device_info device = spy_on(td_cpu_info());
    tandem_engine *engine;
    int descriptor;
    CHECK_OK(td_engine_create(model, &params, &device, &engine, &err));
    CHECK_OK(tandem_engine_descriptor(engine, &descriptor, &err));

    size_t warm_kib = 0, most_kib = 0;
    tandem_stats stats;
    for (unsigned round = 0; round <= WARM_ROUNDS || td_now_ns() < end; round++) {
        stats = run_round(engine, descriptor);
        warm_kib = round < WARM_ROUNDS ? resident_kib() : warm_kib;
        most_kib = TD_MAX(most_kib, resident_kib());
    }
    print_message("%" PRIu64 " requests, %" PRIu64 " cancelled, %" PRIu64
                  " tokens; %zu KiB when warm, %zu at most, %zu at the end\n",
                  stats.requests, cancelled, stats.generated_tokens, warm_kib, most_kib,
                  resident_kib());
    assert_true(cancelled && stats.overlap_steps && stats.pages_to_host &&
                stats.reused_prompt_tokens);
#ifndef __SANITIZE_ADDRESS__ /* which holds on to what is freed */
    assert_true(most_kib < warm_kib + 4096);
#endif
    tandem_engine_destroy(engine);
}

int main(void)
{
    char *text;
    size_t size;
    CHECK_OK(
        td_file_read_all(test_data("models/stories260K.greedy.txt"), TD_MIB, &text, &size, &err));
    CHECK_OK(tandem_model_open(test_data("models/stories260K.gguf"), &model, &err));
    CHECK_OK(tandem_model_tokenize(model, text, size, 0, &story, &err));
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_soak)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    tandem_tokens_free(&story);
    tandem_model_close(model);
    td_free(text);
    return failed;
}
