/* Pools in host RAM, on a machine whose free memory the test sets. */
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/backends.h"
#include "engine/engine.h"
#include "engine/model.h"
#include "engine/runner.h"
#include "support/model.h"
#include "support/test.h"

#define PATIENCE_MS 120000
#define PROMPT_TOKENS 100U
#define REPLY_TOKENS 60U

static tandem_model *model;
static _Atomic uint64_t machine_free;

static uint64_t free_ram(void)
{
    return machine_free;
}

static tandem_engine *start(uint64_t free_bytes)
{
    machine_free = free_bytes;
    td_device_info cpu = td_cpu_info();
    td_override override = {.devices = td_device_list_of(&cpu), .free_ram = free_ram};
    tandem_engine_params params = {sizeof(params), "cpu", .threads = 1, .context = 256};
    tandem_engine *engine;
    CHECK_OK(td_engine_create_with(model, &params, &override, &engine, &err));
    return engine;
}

static void submit(tandem_engine *engine, int32_t first_token, const char *salt)
{
    int32_t prompt[PROMPT_TOKENS];
    for (uint32_t i = 0; i < PROMPT_TOKENS; i++)
        prompt[i] = 3 + (first_token + (int32_t)i) % 200;
    tandem_request_params params = {sizeof(params),     prompt,
                                    PROMPT_TOKENS,      REPLY_TOKENS,
                                    .ignore_eos = true, .prefix_salt = salt};
    tandem_request_id id;
    CHECK_OK(tandem_engine_submit(engine, &params, &id, &err));
}

static const tandem_event *last_event(tandem_engine *engine)
{
    const tandem_event *event;
    do
        CHECK_OK(tandem_engine_poll(engine, PATIENCE_MS, &event, &err));
    while (event->finish == TANDEM_FINISH_NONE);
    return event;
}

static tandem_stats stats_of(tandem_engine *engine)
{
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(engine, &stats);
    return stats;
}

static void wait_until_cached(tandem_engine *engine, uint64_t most_pages)
{
    for (int ms = 0; stats_of(engine).device_pool.cached > most_pages; ms++) {
        CHECK(ms < PATIENCE_MS, "too many pages stay cached");
        usleep(1000);
    }
}

static void test_only_equal_salts_share(void **state)
{
    (void)state;
    static const struct {
        const char *salt;
        uint32_t reused;
    } turns[] = {{"a", 0}, {"b", 0}, {NULL, 0}, {"a", 96}, {"", 96}};
    tandem_engine *engine = start(64 * TD_GIB);
    for (size_t i = 0; i < TD_COUNT(turns); i++) {
        submit(engine, 0, turns[i].salt);
        assert_int_equal(last_event(engine)->reused_prompt_tokens, turns[i].reused);
    }
    tandem_engine_destroy(engine);
}

static void test_idle_prefixes_go_when_memory_is_short(void **state)
{
    (void)state;
    tandem_engine *engine = start(64 * TD_GIB);
    for (int32_t i = 0; i < 3; i++) {
        submit(engine, i, NULL);
        last_event(engine);
    }
    wait_until_cached(engine, 27);
    assert_true(stats_of(engine).device_pool.cached >= 18);
    machine_free = 0;
    wait_until_cached(engine, 0);
    tandem_engine_destroy(engine);
}

static void test_a_request_waits_for_memory(void **state)
{
    (void)state;
    tandem_engine *engine = start(0);
    submit(engine, 0, NULL);
    const tandem_event *event;
    assert_int_equal(tandem_engine_poll(engine, 300, &event, NULL), TANDEM_E_TIMEOUT);
    machine_free = TD_GIB;
    assert_int_equal(last_event(engine)->finish, TANDEM_FINISH_LENGTH);
    tandem_engine_destroy(engine);
}

static void test_a_request_that_gets_none_fails_alone(void **state)
{
    (void)state;
    tandem_engine *engine = start(0);
    submit(engine, 0, NULL);
    const tandem_event *event = last_event(engine);
    assert_int_equal(event->finish, TANDEM_FINISH_ERROR);
    assert_int_equal(event->error->status, TANDEM_E_NO_MEMORY);

    machine_free = TD_GIB;
    submit(engine, 0, NULL);
    assert_int_equal(last_event(engine)->finish, TANDEM_FINISH_LENGTH);
    tandem_engine_destroy(engine);
}

static bool is_resident(const td_runner *runner, uint32_t page)
{
    const char *start = td_span_mapped(runner->memory->pools[TD_TIER_DEVICE][0].banks[0]);
    const char *byte = start + page * td_layer_page_bytes(runner->memory->spec, 0);
    size_t size = (size_t)sysconf(_SC_PAGESIZE);
    unsigned char flags;
    assert_int_equal(mincore((void *)(byte - (uintptr_t)byte % size), size, &flags), 0);
    return flags & 1;
}

static void test_free_pages_go_back_and_others_stay(void **state)
{
    (void)state;
    machine_free = 64 * TD_GIB;
    td_device_info cpu = td_cpu_info();
    td_override override = {.devices = td_device_list_of(&cpu), .free_ram = free_ram};
    tandem_engine_params params = {sizeof(params), "cpu", .context = 256,
                                   .device_kv_tokens = 16 * 900};
    td_runner *runner;
    CHECK_OK(td_runner_create(model->network, &params, &override, &runner, &err));
    td_pool *pool = &runner->sched.kv.pools[0][TD_TIER_DEVICE];
    size_t page_bytes = td_layer_page_bytes(runner->memory->spec, 0);
    char *bytes = td_span_mapped(runner->memory->pools[TD_TIER_DEVICE][0].banks[0]);
    for (uint32_t i = 0; i < 900; i++)
        memset(bytes + td_pool_take(pool) * page_bytes, 1, page_bytes);
    for (uint32_t page = 301; page < 600; page++)
        td_pool_release(pool, page);

    for (uint64_t periods = 4; periods <= 8; periods += 4)
        td_ram_keeper_tend(&runner->ram, periods * TD_RAM_PERIOD_NS);
    assert_false(is_resident(runner, 450));
    assert_int_equal(td_pool_spare(pool), 0);
    for (size_t i = 0; i < 900 * page_bytes; i++)
        CHECK(bytes[i] == 1 || (i >= 301 * page_bytes && i < 600 * page_bytes), "byte %zu", i);
    assert_int_equal(td_pool_take(pool), 301);
    td_runner_destroy(runner);
}

int main(void)
{
    CHECK_OK(tandem_model_open(test_model(), &model, &err));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_equal_salts_share),
        cmocka_unit_test(test_idle_prefixes_go_when_memory_is_short),
        cmocka_unit_test(test_a_request_waits_for_memory),
        cmocka_unit_test(test_a_request_that_gets_none_fails_alone),
        cmocka_unit_test(test_free_pages_go_back_and_others_stay),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tandem_model_close(model);
    return failures;
}
