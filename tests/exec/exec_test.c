/* The executor's mechanisms on a small model. Each must leave the logits of a plain run unchanged;
 * the end-to-end tests tie that run to outside references. */
/* Devices: cpu vulkan opencl. */
#include "engine/model.h"
#include "exec/internal.h"
#include "support/device.h"
#include "support/drive.h"
#include "support/model.h"
#include "support/spy.h"

static tandem_model *model;
static td_device_info device;

static void start_on(uint32_t gpus, tandem_engine_params params)
{
    td_device_info spied = spy_on(device);
    td_override override = {.devices = td_device_list_of(&spied)};
    while (override.devices.count <= gpus)
        override.devices.of[override.devices.count++] = spied;
    params.threads = 2;
    params.max_running = 4;
    params.host_kv_tokens = 1024;
    drive_start(model->network, params, &override);
}

static void start(const char *schedule, uint64_t device_tokens)
{
    start_on(1, (tandem_engine_params){.schedule = schedule, .device_kv_tokens = device_tokens});
}

static const float *plain_logits(uint32_t length)
{
    start("device-only", 256);
    return drive_alone(drive_request(1, length));
}

/* A ring holds two pages here, so the last chunk takes three turns in each layer. */
static void test_a_prompt_beyond_the_device_pool_streams(void **state)
{
    (void)state;
    const float *want = plain_logits(100);
    start("auto", 32);
    drive_expect_same(drive_alone(drive_request(1, 100)), want);
    const td_exec_counters *counters = td_exec_counters_of(runner->exec);
    assert_true(counters->pages_moved_to[TD_TIER_HOST] >= 5);
    assert_true(counters->pages_streamed >= 5 * DRIVE_LAYERS);
    assert_int_equal(counters->host_jobs, 0);
}

static void test_small_bindings(void **state)
{
    (void)state;
    const float *want = plain_logits(100);
    uint64_t limit = device.max_binding_bytes;
    device.max_binding_bytes = 40 * TD_KIB;
    start("device-only", 1280);
    device.max_binding_bytes = limit;
    const td_weight *output = td_weights_find(runner->main->weights, TD_ROLE_OUTPUT, 0);
    assert_true(td_matrix_slices(&output->matrix) > 1);
    assert_non_null(runner->memory->pools[TD_TIER_DEVICE][0].banks[3].buffer);

    /* The request's pages then straddle the last two banks. */
    for (int i = 0; i < 57; i++)
        td_pool_take(&runner->sched.kv.pools[0][TD_TIER_DEVICE]);
    drive_expect_same(drive_alone(drive_request(1, 100)), want);
}

/* Without direct access, a table and a hand-off each take a copy. */
static uint64_t copies(uint64_t count)
{
    return runner->main->is_direct ? 0 : count;
}

/* A row takes about 230,000 multiply-adds. The logits take one more submission. */
static void test_a_long_step_is_submitted_by_layer(void **state)
{
    (void)state;
    const float *want = plain_logits(100);
    runner->memory->placement.devices[1].max_submission_macs = 1000000;
    spy = (spy_state){0};
    drive_alone(drive_request(1, 4));
    assert_int_equal(spy.submissions, 2 + copies(1));
    spy.submissions = 0;
    assert_true(drive_distance(drive_alone(drive_request(1, 100)), want) == 0);
    assert_int_equal(spy.submissions, 2 * DRIVE_LAYERS + 3 + copies(1));
    assert_int_equal(spy.blocking_waits, 2);
}

/* Gives an idle request's first `tokens` to a new one, with another text from there on. */
static td_sequence *branch(td_sequence *from, uint32_t tokens, uint32_t length)
{
    td_sequence *to = drive_request(1, length);
    to->tokens[tokens] = 300;
    td_kv_sequence empty = to->request.kv;
    to->request.kv = from->request.kv;
    from->request.kv = empty;
    to->request.computed = td_kv_truncate(&runner->sched.kv, &to->request.kv, tokens);
    drive_tell(TD_EVENT_ENDED, from);
    return to;
}

static void test_a_truncated_cache_forgets_what_followed(void **state)
{
    (void)state;
    start("device-only", 256);
    td_sequence *first = drive_request(1, 50), *fresh = drive_request(1, 30);
    fresh->tokens[21] = 300;
    const float *want = drive_alone(fresh);
    drive_tell(TD_EVENT_ARRIVED, first);
    drive_until_idle();
    td_sequence *second = branch(first, 21, 30);
    assert_int_equal(second->request.computed, 21);
    assert_int_equal(runner->sched.kv.pools[0][TD_TIER_DEVICE].in_use, 2);
    drive_expect_same(drive_alone(second), want);
}

/* Through layers with windows of 3, 2, 3, 2 and 3 tokens, a row depends on the 8 tokens
 * before it. */
static void test_layer_groups_with_windows(void **state)
{
    (void)state;
    td_spec *spec = &model->network->spec, plain = *spec;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++)
        spec->layers[layer].attention.window = layer % 2 ? 2 : 3;
    td_spec_group_layers(spec);
    start("device-only", 128);
    td_sequence *same = drive_request(1, 70), *outside = drive_request(1, 70),
                *inside = drive_request(1, 70);
    outside->tokens[69 - 9] = inside->tokens[69 - 8] = 1;
    drive_tell(TD_EVENT_ARRIVED, same);
    drive_until_idle();
    const float *want = drive_logits(same->drawn.logits);

    /* Of five pages the last stays, and the one that a reuse of the first four would need. */
    assert_int_equal(runner->sched.kv.pools[0][TD_TIER_DEVICE].in_use, 2);
    drive_tell(TD_EVENT_ENDED, same);
    assert_true(drive_distance(drive_alone(outside), want) == 0);
    assert_true(drive_distance(drive_alone(inside), want) > 0);

    start("split", 16);
    drive_expect_same(drive_alone(drive_request(1, 70)), want);
    *spec = plain;
}

static void test_layers_on_several_devices(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        uint64_t budget, pool;
        uint32_t gpus;
        bool uses_cpu;
    } cases[] = {
        {"three GPUs", 0, 128, 3, false},
        {"two GPUs and a host pool", 0, 32, 2, false},
        {"a GPU that is too small", 900 * TD_KIB, 128, 1, true},
        {"two that are too small, and a host pool", 540 * TD_KIB, 32, 2, true},
    };
    const float *want = plain_logits(100);
    for (size_t c = 0; c < TD_COUNT(cases); c++) {
        start_on(cases[c].gpus, (tandem_engine_params){.device_memory_bytes = cases[c].budget,
                                                       .device_kv_tokens = cases[c].pool});
        const td_placement *placement = &runner->memory->placement;
        CHECK(td_is_multi_device(placement) &&
                  (td_share_layers(&placement->shares[TD_CPU_SITE]) > 0) == cases[c].uses_cpu,
              "%s", cases[c].name);
        drive_expect_same(drive_alone(drive_request(1, 100)), want);
    }
}

static const float *scores[DRIVE_MAX_TOKENS];

static void keep_score(void *user, const td_output *output)
{
    (void)user;
    assert_null(scores[output->position]);
    scores[output->position] = drive_logits(output->logits);
}

/* The head takes four rows at a time here, and the pool cuts the prompt into chunks. */
static void test_a_scored_position_has_the_logits_of_its_prefix(void **state)
{
    (void)state;
    start("auto", 32);
    td_sequence *scored = drive_request(1, 43);
    scored->request.scores_left = 42 - 27;
    scored->score = keep_score;
    const float *last = drive_alone(scored);
    drive_expect_same(last, plain_logits(43));
    for (uint32_t position = 0; position < DRIVE_MAX_TOKENS; position++) {
        assert_true((scores[position] != NULL) == (position >= 27 && position < 42));
        if (scores[position] && position % 3 == 0)
            drive_expect_same(scores[position], drive_alone(drive_request(1, position + 1)));
    }
}

static void test_the_cpu_takes_only_a_prompts_last_row_through_the_last_ffn(void **state)
{
    (void)state;
    td_override override = {.devices = {.count = 1, .of = {td_cpu_info()}}};
    drive_start(model->network, (tandem_engine_params){.threads = 2}, &override);
    const float *logits = drive_alone(drive_request(1, 20));
    const td_step *step = &runner->exec->step;
    assert_int_equal(step->row_count, 20);
    assert_true(td_is_narrowed(step, DRIVE_LAYERS) && !td_is_narrowed(step, DRIVE_LAYERS - 1));
    assert_int_equal(step->tail.count, 1);
    drive_expect_same(logits, plain_logits(20));
}

static uint64_t decode(uint32_t steps)
{
    uint64_t before = spy.submissions;
    for (uint32_t i = 0; i < steps; i++)
        assert_non_null(drive_step());
    return spy.submissions - before;
}

static void start_generating(const char *schedule, uint64_t device_tokens, uint32_t prompt)
{
    start(schedule, device_tokens);
    td_sequence *s = drive_request(1, prompt);
    s->request.limit = 100;
    s->request.samples_on_host = false;
    drive_tell(TD_EVENT_ARRIVED, s);
    decode(8);
    spy = (spy_state){0};
}

static void test_a_warm_step_is_one_submission_queued_ahead(void **state)
{
    (void)state;
    start_generating("device-only", 128, 14);
    assert_int_equal(decode(20), 20 + copies(20));
    assert_int_equal(spy.queued_behind_waits, 20);
    assert_int_equal(spy.blocking_waits, 20);
    assert_int_equal(spy.creations, 0);
}

/* In each layer the host waits only for the hand-off, with the device's attention queued behind. */
static void test_the_device_attends_while_the_cpu_does(void **state)
{
    (void)state;
    start_generating("split", 16, 14);
    assert_int_equal(decode(6), 6 * (2 * DRIVE_LAYERS + 2 + copies(2 * DRIVE_LAYERS + 3)));
    assert_int_equal(spy.queued_behind_waits, spy.blocking_waits - 6);
    assert_in_range(spy.blocking_waits, 6, 6 * (DRIVE_LAYERS + 1));
    assert_int_equal(spy.creations, 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_a_prompt_beyond_the_device_pool_streams, drive_stop),
        cmocka_unit_test_teardown(test_small_bindings, drive_stop),
        cmocka_unit_test_teardown(test_a_long_step_is_submitted_by_layer, drive_stop),
        cmocka_unit_test_teardown(test_a_truncated_cache_forgets_what_followed, drive_stop),
        cmocka_unit_test_teardown(test_layers_on_several_devices, drive_stop),
        cmocka_unit_test_teardown(test_a_scored_position_has_the_logits_of_its_prefix, drive_stop),
        cmocka_unit_test_teardown(test_the_cpu_takes_only_a_prompts_last_row_through_the_last_ffn,
                                  drive_stop),
        cmocka_unit_test_teardown(test_a_warm_step_is_one_submission_queued_ahead, drive_stop),
        cmocka_unit_test_teardown(test_the_device_attends_while_the_cpu_does, drive_stop),
        cmocka_unit_test_teardown(test_layer_groups_with_windows, drive_stop),
    };
    device = test_device(argc, argv);
    CHECK_OK(tandem_model_open(test_model(), &model, &err));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    tandem_model_close(model);
    return failed;
}
