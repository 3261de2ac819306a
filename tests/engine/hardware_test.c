/* Devices: cpu vulkan opencl cuda. */
/* Engines that share workers, a context and a budget. */
#include <dirent.h>

#include "engine/allot.h"
#include "support/device.h"
#include "tandem/tandem.h"

#define PROMPT "Once upon a time"
#define PATIENCE_MS 240000
#define ENGINES 3U
#define TOKENS 24U

static td_device_id device;
static bool is_cpu;
static tandem_model *models[ENGINES];
static tandem_tokens prompt;
static char story[4096]; /* the model's published text, which starts with the prompt */

static tandem_engine_params params_on(tandem_hardware *hardware)
{
    return (tandem_engine_params){
        sizeof(tandem_engine_params), device.text, "device-only", .context = 512, .draft = "none",
        .hardware = hardware};
}

static tandem_engine *start(tandem_hardware *hardware, size_t index)
{
    tandem_engine_params params = params_on(hardware);
    tandem_engine *engine;
    CHECK_OK(tandem_engine_create(models[index], &params, &engine, &err));
    return engine;
}

static void submit(tandem_engine *engine)
{
    tandem_request_params params = {sizeof(params), prompt.ids, prompt.count, .max_tokens = TOKENS};
    tandem_request_id id;
    CHECK_OK(tandem_engine_submit(engine, &params, &id, &err));
}

static void expect_story(tandem_engine *engine)
{
    const char *rest = story + strlen(PROMPT);
    for (uint32_t i = 0; i < TOKENS; i++) {
        const tandem_event *event;
        CHECK_OK(tandem_engine_poll(engine, PATIENCE_MS, &event, &err));
        CHECK(event->token >= 0 && strncmp(rest, event->text, event->text_len) == 0,
              "token %u is \"%s\"", i, event->text);
        rest += event->text_len;
    }
}

/* Of the device that the engines run on. */
static uint64_t granted(tandem_hardware *hardware, bool is_peak)
{
    tandem_hardware_stats stats = {.size = sizeof(stats)};
    tandem_hardware_describe(hardware, &stats);
    if (is_peak)
        return is_cpu ? stats.host_bytes_peak : stats.device_bytes_peak;
    return is_cpu ? stats.host_bytes : stats.device_bytes;
}

static size_t thread_count(void)
{
    size_t count = 0;
    DIR *tasks = opendir("/proc/self/task");
    assert_non_null(tasks);
    for (const struct dirent *entry; (entry = readdir(tasks));)
        count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

static tandem_hardware *expecting(tandem_hardware_params shared, size_t count)
{
    tandem_hardware *hardware;
    shared.size = sizeof(shared);
    CHECK_OK(tandem_hardware_create(&shared, &hardware, &err));
    tandem_engine_params params = params_on(hardware);
    for (size_t i = 0; i < count; i++)
        CHECK_OK(tandem_model_expect(models[i], &params, NULL, &err));
    return hardware;
}

static void test_engines_work_at_once(void **state)
{
    (void)state;
    const uint32_t workers = 16;
    const uint64_t budget = 96 * TD_MIB;
    size_t threads_before = thread_count();
    tandem_hardware *hardware = expecting(
        (tandem_hardware_params){.threads = workers, .device_memory_bytes = budget}, ENGINES);
    tandem_engine *engines[ENGINES];
    for (size_t i = 0; i < ENGINES; i++)
        engines[i] = start(hardware, i);
    for (size_t i = 0; i < ENGINES; i++)
        submit(engines[i]);
    for (size_t i = 0; i < ENGINES; i++)
        expect_story(engines[i]);
    if (is_cpu)
        assert_in_range(thread_count() - threads_before, workers, 2 * workers - 1);
    assert_in_range(granted(hardware, false), budget / 2, budget);

    /* The one that opened the context is not needed for it. */
    tandem_engine_destroy(engines[0]);
    submit(engines[1]);
    expect_story(engines[1]);
    for (size_t i = 1; i < ENGINES; i++)
        tandem_engine_destroy(engines[i]);
    assert_int_equal(granted(hardware, false), 0);
    assert_in_range(granted(hardware, true), budget / 2, budget);
    tandem_hardware_destroy(hardware);
}

static bool destroy_other(void *user)
{
    tandem_engine **other = user;
    bool had_one = *other != NULL;
    tandem_engine_destroy(*other);
    *other = NULL;
    return had_one;
}

/* Nothing is expected, so the first engine's pool takes the whole budget. */
static void test_a_full_budget_is_made_room_in_or_refused(void **state)
{
    (void)state;
    const uint64_t budget = 12 * TD_MIB;
    tandem_engine *first = NULL, *second;
    tandem_hardware *hardware = expecting((tandem_hardware_params){.device_memory_bytes = budget,
                                                                   .make_room = destroy_other,
                                                                   .make_room_user = &first},
                                          0);
    first = start(hardware, 0);
    second = start(hardware, 1);
    assert_null(first);

    tandem_engine_params params = params_on(hardware);
    tandem_error err;
    assert_int_equal(tandem_engine_create(models[2], &params, &first, &err), TANDEM_E_NO_MEMORY);
    CHECK(strstr(err.message, "other models"), "%s", err.message);
    submit(second);
    expect_story(second);
    assert_in_range(granted(hardware, true), budget / 2, budget);

    params.threads = 1;
    assert_int_equal(tandem_engine_create(models[2], &params, &first, &err), TANDEM_E_INVALID);
    tandem_engine_destroy(second);
    tandem_hardware_destroy(hardware);
}

static void test_an_engine_makes_do_with_what_is_left(void **state)
{
    (void)state;
    const uint64_t budget = 12 * TD_MIB;
    tandem_hardware *hardware =
        expecting((tandem_hardware_params){.device_memory_bytes = budget}, 0);
    tandem_engine_params params = params_on(hardware);
    params.device_kv_tokens = params.context;
    tandem_engine *small;
    CHECK_OK(tandem_engine_create(models[0], &params, &small, &err));
    uint64_t small_bytes = granted(hardware, false);
    tandem_engine *rest = start(hardware, 1);
    assert_in_range(granted(hardware, false), small_bytes + (budget - small_bytes) / 2, budget);
    submit(rest);
    expect_story(rest);
    tandem_engine_destroy(small);
    tandem_engine_destroy(rest);
    tandem_hardware_destroy(hardware);
}

static void test_allotments(void **state)
{
    (void)state;
    static const int names[4] = {0};
    const td_need needs[] = {{&names[0], {60}, true},
                             {&names[1], {50}, true},
                             {&names[2], {20}, false},
                             {&names[3], {10}, false}};
    static const struct {
        uint64_t room, first, second;
    } cases[] = {
        {200, 90, 80}, /* all fit, and the two that grow halve the 60 that are left */
        {120, 60, 50}, /* those two and the smallest */
        {100, 70, 70}, /* they take turns, each beside both small ones */
        {65, 65, 55},  /* only the second has room for the smallest */
    };
    for (size_t c = 0; c < TD_COUNT(cases); c++) {
        uint64_t first[TD_ACCOUNTS] = {cases[c].room}, second[TD_ACCOUNTS] = {cases[c].room};
        td_allot(&needs[0], needs, TD_COUNT(needs), first);
        td_allot(&needs[1], needs, TD_COUNT(needs), second);
        assert_int_equal(first[0], cases[c].first);
        assert_int_equal(second[0], cases[c].second);
    }
}

int main(int argc, char **argv)
{
    td_device_info info = test_device(argc, argv);
    device = td_device_id_of(&info);
    is_cpu = info.kind == TD_DEVICE_CPU;
    FILE *text = fopen(test_data("models/stories260K.greedy.txt"), "r");
    CHECK(text && fread(story, 1, sizeof(story) - 1, text), "the story cannot be read");
    fclose(text);
    for (size_t i = 0; i < ENGINES; i++)
        CHECK_OK(tandem_model_open(test_data("models/stories260K.gguf"), &models[i], &err));
    CHECK_OK(tandem_model_tokenize(models[0], PROMPT, strlen(PROMPT), 0, &prompt, &err));

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_engines_work_at_once),
        cmocka_unit_test(test_a_full_budget_is_made_room_in_or_refused),
        cmocka_unit_test(test_an_engine_makes_do_with_what_is_left),
        cmocka_unit_test(test_allotments),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tandem_tokens_free(&prompt);
    for (size_t i = 0; i < ENGINES; i++)
        tandem_model_close(models[i]);
    return failures;
}
