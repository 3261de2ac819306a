/* The executor's mechanisms on a real model. Each must leave the logits of a plain run unchanged;
 * the end-to-end tests tie that run to outside references. */
/* Devices: cpu vulkan. */
#include "engine/model.h"
#include "engine/runner.h"
#include "support/rig.h"
#include "support/spy.h"

#define VOCAB 512
#define LAYERS 5
#define MAX_TOKENS 128

/* Keys and values are rounded to f16, so a last-bit difference before that can grow to 2^-11. */
#define LOGIT_TOLERANCE 0.01

static tandem_model *model;
static td_device_info device;
static td_runner *runner;

static void start(const char *schedule, uint64_t device_tokens)
{
    tandem_engine_params params = {.device = "spy",
                                   .schedule = schedule,
                                   .threads = 2,
                                   .max_running = 4,
                                   .device_kv_tokens = device_tokens,
                                   .host_kv_tokens = 1024};
    td_device_info spied = spy_on(device);
    td_runner_destroy(runner);
    CHECK_OK(td_runner_create(model->network, &params, &spied, &runner, &err));
}

static int stop(void **state)
{
    (void)state;
    td_runner_destroy(runner);
    runner = NULL;
    return 0;
}

/* A request for the logits after `length` tokens of the text numbered `text`. */
static td_sequence *make(uint64_t text, uint32_t length)
{
    td_sequence *s = test_alloc(1, sizeof(*s));
    *s = (td_sequence){.request = {.known = length, .limit = length, .samples_on_host = true},
                       .tokens = test_alloc(MAX_TOKENS + 1, 4)};
    for (uint32_t i = 0; i < MAX_TOKENS; i++)
        s->tokens[i] = (int32_t)(259 + td_mix_u64(text << 32 | i) % 253);
    for (size_t group = 0; group < 2; group++)
        s->request.kv.tables[group].pages = test_alloc(MAX_TOKENS / 16, sizeof(td_page));
    return s;
}

static void tell(td_event_kind kind, td_sequence *s)
{
    td_sched_apply(&runner->sched, (td_event){kind, .request = &s->request});
}

static float *logits_of(const td_sequence *s)
{
    return memcpy(test_alloc(VOCAB, sizeof(float)), s->logits, VOCAB * sizeof(float));
}

static void run_until_idle(void)
{
    for (const td_plan *step = runner->plans; step;)
        CHECK_OK(td_runner_advance(runner, &step, &err));
}

static float *run_alone(td_sequence *s)
{
    tell(TD_EVENT_ARRIVED, s);
    run_until_idle();
    tell(TD_EVENT_ENDED, s);
    return logits_of(s);
}

static double distance(const float *a, const float *b)
{
    double most = 0;
    for (size_t i = 0; i < VOCAB; i++)
        most = isfinite(a[i] - b[i]) ? fmax(most, fabsf(a[i] - b[i])) : INFINITY;
    return most;
}

static void expect_same(const float *got, const float *want)
{
    CHECK(distance(got, want) < LOGIT_TOLERANCE, "the logits differ by %g", distance(got, want));
}

static void test_a_prompt_beyond_the_device_pool(void **state)
{
    (void)state;
    start("device-only", 128);
    const float *want = run_alone(make(1, 100));
    start("auto", 32);
    expect_same(run_alone(make(1, 100)), want);
    assert_true(td_exec_counters_of(runner->exec)->pages_moved_to[TD_TIER_HOST] >= 5);
}

static void test_small_bindings(void **state)
{
    (void)state;
    start("device-only", 128);
    const float *want = run_alone(make(1, 100));
    uint64_t limit = device.max_binding_bytes;
    device.max_binding_bytes = 40 * TD_KIB;
    start("device-only", 1280);
    device.max_binding_bytes = limit;
    assert_true(td_matrix_slices(&td_weights_find(runner->weights, TD_ROLE_OUTPUT, 0)->matrix) > 1);
    assert_non_null(runner->memory->pools[TD_TIER_DEVICE][0].banks[3].buffer);

    /* The request's pages then straddle the last two banks. */
    for (int i = 0; i < 57; i++)
        td_pool_take(&runner->sched.kv.pools[0][TD_TIER_DEVICE]);
    expect_same(run_alone(make(1, 100)), want);
}

/* A row takes about 230,000 multiply-adds. */
static void test_a_long_step_is_submitted_by_layer(void **state)
{
    (void)state;
    start("device-only", 128);
    const float *want = run_alone(make(1, 100));
    runner->device->info.max_submission_macs = 1000000;
    spy = (spy_state){0};
    run_alone(make(1, 4));
    assert_int_equal(spy.submissions, 1);
    assert_true(distance(run_alone(make(1, 100)), want) == 0);
    assert_int_equal(spy.submissions, 1 + 2 * LAYERS + 3);
    assert_int_equal(spy.blocking_waits, 2);
}

static void test_shared_pages_are_copied_on_write(void **state)
{
    (void)state;
    start("device-only", 256);
    td_sequence *parent = make(1, 21), *child = make(1, 30), *twin = make(1, 30);
    child->tokens[22] = twin->tokens[22] = 300;
    const float *want_parent = run_alone(make(1, 25)), *want_child = run_alone(twin);

    parent->request.known = 25;
    tell(TD_EVENT_ARRIVED, parent);
    run_until_idle();
    child->request.computed = 21;
    td_kv_share(&runner->sched.kv, &parent->request.kv, 21, &child->request.kv);
    parent->request.limit = 24;
    run_until_idle();
    expect_same(run_alone(child), want_child);
    parent->request.limit = 25;
    run_until_idle();
    expect_same(parent->logits, want_parent);
}

/* Runs one step, with the entry of `host` put on the host and parked at `park_layer`. */
static void step_with(const td_sequence *host, uint32_t park_layer)
{
    td_plan *plan = &runner->plans[0];
    assert_true(td_sched_plan(&runner->sched, plan));
    plan->migration_count = 0;
    for (td_entry *entry = plan->entries; entry < plan->entries + plan->entry_count; entry++) {
        if (td_sequence_of(entry) == host) {
            entry->tiers[0] = TD_TIER_HOST;
            entry->park_layer = park_layer;
        }
    }
    td_sched_commit(&runner->sched, plan);
    CHECK_OK(td_exec_submit(runner->exec, plan, &err));
    CHECK_OK(td_exec_finish(runner->exec, plan, &err));
    td_sched_apply(&runner->sched, (td_event){TD_EVENT_STEP_DONE, .step = plan});
}

static void test_a_host_row_parks_and_resumes(void **state)
{
    (void)state;
    static const uint32_t routes[][LAYERS + 1] = {
        {0, 1, 2, 3, 4, TD_NO_LAYER}, {2, TD_NO_LAYER}, {1, 4, TD_NO_LAYER}};
    start("split", 256);
    const float *want = run_alone(make(1, 20)), *want_beside = run_alone(make(2, 7));
    for (size_t route = 0; route < TD_COUNT(routes); route++) {
        td_sequence *host = make(1, 20);
        host->request.limit = 19;
        tell(TD_EVENT_ARRIVED, host);
        step_with(host, TD_NO_LAYER);
        host->request.limit = 20;
        for (size_t leg = 0; host->request.computed < 20; leg++) {
            td_sequence *beside = make(2, 7);
            tell(TD_EVENT_ARRIVED, beside);
            step_with(host, routes[route][leg]);
            assert_int_equal(host->request.resume_layer, routes[route][leg]);
            expect_same(beside->logits, want_beside);
            tell(TD_EVENT_ENDED, beside);
        }
        expect_same(host->logits, want);
        tell(TD_EVENT_ENDED, host);
    }
}

/* Through layers with windows of 3, 2, 3, 2 and 3 tokens, a row depends on the 8 tokens before it.
 */
static void test_layer_groups_with_windows(void **state)
{
    (void)state;
    td_spec *spec = &model->network->spec, plain = *spec;
    spec->group_count = 2;
    spec->windows[0] = 3;
    spec->windows[1] = 2;
    spec->layers[1].group = spec->layers[3].group = 1;
    start("device-only", 128);
    td_sequence *same = make(1, 70), *outside = make(1, 70), *inside = make(1, 70);
    outside->tokens[69 - 9] = inside->tokens[69 - 8] = 1;
    tell(TD_EVENT_ARRIVED, same);
    run_until_idle();
    const float *want = logits_of(same);
    assert_int_equal(runner->sched.kv.pools[0][TD_TIER_DEVICE].in_use, 1);
    tell(TD_EVENT_ENDED, same);
    assert_true(distance(run_alone(outside), want) == 0);
    assert_true(distance(run_alone(inside), want) > 0);

    start("split", 16);
    expect_same(run_alone(make(1, 70)), want);
    stop(NULL);
    *spec = plain;
}

static uint64_t decode(uint32_t steps)
{
    const td_plan *step;
    uint64_t before = spy.submissions;
    for (uint32_t i = 0; i < steps; i++) {
        CHECK_OK(td_runner_advance(runner, &step, &err));
        for (const td_entry *entry = step->entries; entry < step->entries + step->entry_count;
             entry++) {
            if (td_entry_samples(entry))
                td_sequence_of(entry)->tokens[entry->request->known - 1] =
                    (int32_t)td_sequence_of(entry)->sampled;
        }
    }
    return spy.submissions - before;
}

static void start_generating(const char *schedule, uint64_t device_tokens)
{
    start(schedule, device_tokens);
    td_sequence *s = make(1, 14);
    s->request.limit = 100;
    s->request.samples_on_host = false;
    tell(TD_EVENT_ARRIVED, s);
    decode(6);
    spy = (spy_state){0};
}

static void test_a_warm_step_is_one_submission_queued_ahead(void **state)
{
    (void)state;
    start_generating("device-only", 128);
    assert_int_equal(decode(20), 20);
    assert_int_equal(spy.queued_behind_waits, 20);
    assert_int_equal(spy.blocking_waits, 20);
    assert_int_equal(spy.creations, 0);
}

/* In each layer the host waits only for the hand-off, with the device's attention queued behind. */
static void test_the_device_attends_while_the_cpu_does(void **state)
{
    (void)state;
    start_generating("split", 16);
    assert_int_equal(decode(10), 10 * (2 * LAYERS + 3));
    assert_int_equal(spy.queued_behind_waits, 10 * LAYERS);
    assert_int_equal(spy.blocking_waits, 10 * (LAYERS + 1));
    assert_int_equal(spy.creations, 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_a_prompt_beyond_the_device_pool, stop),
        cmocka_unit_test_teardown(test_small_bindings, stop),
        cmocka_unit_test_teardown(test_a_long_step_is_submitted_by_layer, stop),
        cmocka_unit_test_teardown(test_shared_pages_are_copied_on_write, stop),
        cmocka_unit_test_teardown(test_a_host_row_parks_and_resumes, stop),
        cmocka_unit_test_teardown(test_a_warm_step_is_one_submission_queued_ahead, stop),
        cmocka_unit_test_teardown(test_the_device_attends_while_the_cpu_does, stop),
        cmocka_unit_test_teardown(test_layer_groups_with_windows, stop),
    };
    device = rig_find(argc, argv);
    CHECK_OK(tandem_model_open(test_data("models/stories260K.gguf"), &model, &err));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    tandem_model_close(model);
    return failed;
}
