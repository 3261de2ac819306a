/* Engines with a prompt cache, on a disk that the test can stall or fill. The CPU stands in for a
 * GPU, so pages go through ferries and both pools. The reference is an engine without the cache. */
#include <errno.h>
#include <stdatomic.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "diagnostics/conform/variations.h"
#include "disk/entry.h"
#include "engine/backends.h"
#include "engine/engine.h"
#include "support/impostor.h"
#include "support/model.h"
#include "support/spy.h"
#include "support/test.h"

#define PATIENCE_MS 120000
#define TEXTS 8U
#define MOST_TOKENS 400U
#define SHARED_TOKENS 70U
#define VOCAB 300U

/* Attention that is split between the pools adds in another order. A wrong page moves far more. */
#define TOLERANCE 2e-3F

static atomic_bool is_stalled, is_full, is_nearly_full;
static atomic_uint stalled_reads;

/* NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names */
__typeof__(td_disk_entry_read) __real_td_disk_entry_read, __wrap_td_disk_entry_read;
__typeof__(td_write_all) __real_td_write_all, __wrap_td_write_all;
__typeof__(fstatvfs) __real_fstatvfs, __wrap_fstatvfs;

td_disk_entry_outcome __wrap_td_disk_entry_read(int folder, const td_digest *key,
                                                td_disk_entry_file *file, size_t size)
{
    stalled_reads += is_stalled;
    while (is_stalled)
        usleep(1000);
    return __real_td_disk_entry_read(folder, key, file, size);
}

bool __wrap_td_write_all(int descriptor, const void *data, size_t size)
{
    if (!is_full)
        return __real_td_write_all(descriptor, data, size);
    __real_td_write_all(descriptor, data, size / 2);
    errno = ENOSPC;
    return false;
}

int __wrap_fstatvfs(int descriptor, struct statvfs *out)
{
    int result = __real_fstatvfs(descriptor, out);
    if (is_nearly_full)
        out->f_bavail = 100;
    return result;
}
/* NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming) */

typedef struct text {
    int32_t tokens[MOST_TOKENS];
    uint32_t length;
    float logprob; /* of the likeliest next token, without the cache */

    tandem_request_id id; /* of its latest request, or 0 once that has ended */
    uint32_t reused, received;
} text;

static tandem_model *model;
static text texts[TEXTS];
static char folder[TD_PATH_MAX];

static tandem_engine *start(const char *cache, uint64_t device_tokens, uint64_t host_tokens)
{
    tandem_engine_params params = {sizeof(params),
                                   "spy",
                                   host_tokens ? "split" : "device-only",
                                   .threads = 1,
                                   .context = 512,
                                   .max_running = 4,
                                   .device_kv_tokens = device_tokens,
                                   .host_kv_tokens = host_tokens,
                                   .prompt_cache = cache};
    td_device_info device = spy_on(td_cpu_info());
    tandem_engine *engine;
    CHECK_OK(td_engine_create(model, &params, &device, &engine, &err));
    return engine;
}

static void submit(tandem_engine *engine, text *t, uint32_t max_tokens)
{
    tandem_request_params params = {sizeof(params),     t->tokens,     t->length, max_tokens,
                                    .ignore_eos = true, .logprobs = 1, .user = t};
    t->received = 0;
    CHECK_OK(tandem_engine_submit(engine, &params, &t->id, &err));
}

static void take_event(tandem_engine *engine)
{
    const tandem_event *event;
    CHECK_OK(tandem_engine_poll(engine, PATIENCE_MS, &event, &err));
    CHECK(!event->error, "%s", event->error->message);
    text *t = event->user;
    if (event->token >= 0 && t->received++ == 0) {
        if (t->logprob == 0)
            t->logprob = event->logprob;
        CHECK(fabsf(event->logprob - t->logprob) < TOLERANCE, "%g, not %g, after reusing %u",
              (double)event->logprob, (double)t->logprob, event->reused_prompt_tokens);
        t->reused = event->reused_prompt_tokens;
    }
    if (event->finish)
        t->id = 0;
}

static void finish(tandem_engine *engine, const text *t)
{
    while (t->id)
        take_event(engine);
}

static uint32_t reused_by(tandem_engine *engine, text *t)
{
    submit(engine, t, 2);
    finish(engine, t);
    return t->reused;
}

/* Once all is written, and every page is back. */
static tandem_stats settled_stats(tandem_engine *engine)
{
    tandem_stats stats = {.size = sizeof(stats)};
    for (int ms = 0;; ms++) {
        tandem_engine_stats(engine, &stats);
        if (stats.pages_in_use + stats.prompt_cache_unwritten_prefixes == 0)
            return stats;
        CHECK(ms < PATIENCE_MS, "%" PRIu64 " pages are in use", stats.pages_in_use);
        usleep(1000);
    }
}

/* The first text is short, the second the longest, and every other one has a common start. */
static void set_scene(void (*vary)(td_spec *), uint32_t layers)
{
    model = test_open_model((conform_shape){.layers = layers,
                                            .width = 64,
                                            .ffn_width = 64,
                                            .vocab = VOCAB,
                                            .context = 512,
                                            .heads = {4, 2, 16, TD_KV_F16},
                                            .format = "F32",
                                            .vary = vary});
    tandem_engine *plain = start(NULL, 1024, 0);
    for (uint32_t i = 0; i < TEXTS; i++) {
        text *t = &texts[i];
        *t = (text){.length = i == 0 ? 10 : i == 1 ? MOST_TOKENS : 100 + test_below(100)};
        for (uint32_t at = 0; at < t->length; at++)
            t->tokens[at] = (int32_t)(i % 2 && at < SHARED_TOKENS ? at : test_below(VOCAB));
        reused_by(plain, t);
    }
    tandem_engine_destroy(plain);
    impostor_fresh_cache();
    snprintf(folder, sizeof(folder), "%s/prompts", getenv("XDG_CACHE_HOME"));
}

static void write_all_texts(void)
{
    tandem_engine *engine = start(folder, 4096, 0);
    for (text *t = texts; t < texts + TEXTS; t++) {
        reused_by(engine, t);
        settled_stats(engine);
    }
    tandem_engine_destroy(engine);
}

static int close_model(void **state)
{
    (void)state;
    is_stalled = is_full = is_nearly_full = false;
    tandem_model_close(model);
    return 0;
}

static void wait_for_stalled_read(void)
{
    for (int ms = 0; stalled_reads == 0; ms++) {
        CHECK(ms < PATIENCE_MS, "nothing is read");
        usleep(1000);
    }
    stalled_reads = 0;
}

static void test_a_stalled_read_holds_up_nobody_else(void **state)
{
    (void)state;
    set_scene(NULL, 2);
    write_all_texts();
    tandem_engine *engine = start(folder, 1024, 0);
    text *brief = &texts[0], *stored = &texts[1];
    is_stalled = true;
    submit(engine, stored, 2);
    wait_for_stalled_read();
    submit(engine, brief, 100);
    finish(engine, brief);
    assert_true(brief->received == 100 && stored->received == 0);
    is_stalled = false;
    finish(engine, stored);
    assert_int_equal(stored->reused, MOST_TOKENS - 16);
    tandem_engine_destroy(engine);

    engine = start(folder, 1024, 0);
    is_stalled = true;
    submit(engine, &texts[2], 2);
    wait_for_stalled_read();
    tandem_engine_cancel(engine, texts[2].id);
    finish(engine, &texts[2]);
    is_stalled = false;
    reused_by(engine, &texts[2]);
    settled_stats(engine);
    tandem_engine_destroy(engine);
}

static void test_a_disk_that_is_full_or_nearly(void **state)
{
    (void)state;
    set_scene(NULL, 2);
    atomic_bool *faults[] = {&is_full, &is_nearly_full};
    for (size_t i = 0; i < TD_COUNT(faults); i++) {
        *faults[i] = true;
        tandem_engine *engine = start(folder, 1024, 0);
        assert_int_equal(reused_by(engine, &texts[1]), 0);
        tandem_stats stats = settled_stats(engine);
        assert_true(stats.prompt_cache_failed_writes > 0 && stats.prompt_cache_written_bytes == 0);
        tandem_engine_destroy(engine);
        *faults[i] = false;
    }
}

/* A text that is longer than the device's pool is read into the host's, and written from both. */
static void resume_on_the_host(uint32_t expected)
{
    for (int life = 0; life < 2; life++) {
        tandem_engine *engine = start(folder, 256, 1024);
        assert_int_equal(reused_by(engine, &texts[1]), life ? expected : 0);
        tandem_engine_destroy(engine);
    }
}

/* The pools hold few of the texts, so most requests find theirs only on disk. */
static void crowd(uint64_t device_tokens, uint64_t host_tokens)
{
    tandem_engine *engine = start(folder, device_tokens, host_tokens);
    for (uint32_t sent = 0; sent < 40;) {
        text *t = &texts[test_below(TEXTS)];
        if (t->id == 0) {
            submit(engine, t, 1 + test_below(20));
            sent++;
        } else if (test_below(40) == 0) {
            tandem_engine_cancel(engine, t->id);
        } else {
            take_event(engine);
        }
    }
    for (const text *t = texts; t < texts + TEXTS; t++)
        finish(engine, t);
    for (text *t = texts; t < texts + TEXTS; t++)
        reused_by(engine, t);
    tandem_stats stats = settled_stats(engine);
    print_message("read %" PRIu64 " tokens, declined %" PRIu64 "\n", stats.prompt_cache_read_tokens,
                  stats.prompt_cache_declined_tokens);
    assert_true(stats.prompt_cache_read_tokens > 0);
    assert_int_equal(stats.prompt_cache_damaged_entries + stats.prompt_cache_failed_writes, 0);

    for (text *t = texts; t < texts + TEXTS; t++) /* it ends in the middle of its work */
        submit(engine, t, 2);
    tandem_engine_destroy(engine);
    for (text *t = texts; t < texts + TEXTS; t++)
        t->id = 0;
}

static void play(void (*vary)(td_spec *), uint32_t layers, uint32_t resumes_at)
{
    set_scene(vary, layers);
    resume_on_the_host(resumes_at);
    crowd(512, 0);
    crowd(256, 512);
}

static void test_crowds(void **state)
{
    (void)state;
    play(NULL, 2, MOST_TOKENS - 16);
}

static void test_crowds_with_a_window(void **state)
{
    (void)state;
    play(conform_mix_layers, 3, MOST_TOKENS - 16);
}

static void test_crowds_with_states(void **state)
{
    (void)state;
    play(conform_add_recurrence, 4, MOST_TOKENS - 32);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_a_stalled_read_holds_up_nobody_else, close_model),
        cmocka_unit_test_teardown(test_a_disk_that_is_full_or_nearly, close_model),
        cmocka_unit_test_teardown(test_crowds, close_model),
        cmocka_unit_test_teardown(test_crowds_with_a_window, close_model),
        cmocka_unit_test_teardown(test_crowds_with_states, close_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
