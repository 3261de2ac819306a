/* The expert cache on the real executor. Whatever it holds, and whatever the KV pool takes from it,
 * each token's logits are those that the CPU gives a request that decodes alone. */
/* Devices: cpu vulkan cuda. */
#include "engine/backends.h"
#include "layout/experts.h"
#include "os/thread.h"
#include "support/device.h"
#include "support/drive.h"
#include "support/model.h"
#include "support/spy.h"

#define TEXTS 4U
#define LENGTH 120U
#define LAYERS 4U
#define EXPERTS 64U
#define PICKS 2U
#define MAX_REQUESTS 12U

static const td_model *model;
static const float *wanted_logits[TEXTS][LENGTH];
static td_device_info device;

/* A dense layer, one with a window and a recurrent one, so that three pools lend. A page is about
 * as large as an expert, and branches are scaled, which puts an op after COMBINE. */
static const td_model *mixture(void)
{
    td_spec spec = drive_spec(LAYERS);
    spec.branch_scale = 0.9F;
    for (uint32_t layer = 0; layer < LAYERS; layer++)
        spec.layers[layer] = (td_layer_spec){
            .attention = {.heads = {4, 4, 32, TD_KV_F16}, .scale = 0.2F},
            .ffn = {TD_GATE_SILU, .experts = {EXPERTS, PICKS, 32, .renormalise = true}}};
    spec.layers[0].ffn = (td_ffn_spec){TD_GATE_SILU, .width = 64};
    spec.layers[1].attention.window = 40;
    spec.layers[2].mixer = TD_MIXER_SHORT_CONV;
    spec.layers[2].recurrent.taps = 4;
    return test_model_from(&spec);
}

/* Its tokens are not shown to the scheduler, so it leaves no prefix. */
static td_sequence *arrive(uint32_t text, uint32_t prompt, uint32_t limit)
{
    td_sequence *sequence = drive_request(text, prompt);
    sequence->request.limit = limit;
    sequence->seed = text;
    drive_tell(TD_EVENT_ARRIVED, sequence);
    return sequence;
}

static void decode_on_the_cpu(void)
{
    td_device_info cpu = td_cpu_info();
    drive_start(model, (tandem_engine_params){.threads = 1},
                &(td_override){.devices = td_device_list_of(&cpu)});
    for (uint32_t text = 0; text < TEXTS; text++) {
        td_sequence *sequence = arrive(text, 1, LENGTH);
        while (drive_step())
            wanted_logits[text][sequence->drawn.position] = drive_logits(sequence->drawn.logits);
        drive_tell(TD_EVENT_ENDED, sequence);
    }
    drive_stop(NULL);
}

#define BUDGET (2650 * TD_KIB)

static void start_on(td_device_info gpu, tandem_engine_params params)
{
    params.threads = 1;
    params.draft = "none";
    params.max_running = MAX_REQUESTS;
    params.device_memory_bytes = BUDGET;
    drive_start(model, params, &(td_override){.devices = td_device_list_of(&gpu)});
    assert_true(td_cached_layers(&runner->memory->placement) > 1);
}

static const td_exec_counters *counters(void)
{
    return td_exec_counters_of(runner->exec);
}

/* Runs a step and checks its tokens. Cancels one request in `odds`, unless that is 0. */
static bool step_alone(uint32_t odds)
{
    const td_plan *plan = drive_step();
    for (uint32_t i = 0; plan && i < plan->entry_count; i++) {
        const td_entry *entry = &plan->entries[i];
        td_sequence *sequence = entry->request->sequence;
        if (entry->new_tokens)
            drive_expect_same(sequence->drawn.logits,
                              wanted_logits[sequence->seed][sequence->drawn.position]);
        if (entry->request->computed == entry->request->limit || (odds && test_below(odds) == 0))
            drive_tell(TD_EVENT_ENDED, sequence);
    }
    return plan != NULL;
}

/* The same, and lets its uploads land. On a busy machine the steps could outrun them all. */
static bool step(uint32_t odds)
{
    bool has_run = step_alone(odds);
    td_device *card = runner->devices[TD_CACHE_SITE];
    CHECK_OK(td_device_wait(card, td_device_latest(card, TD_QUEUE_TRANSFER), TD_FOREVER, &err));
    return has_run;
}

static void run_all(void)
{
    while (step(0))
        ;
}

static void test_it_gives_way_to_kv_and_grows_back(void **state)
{
    (void)state;
    start_on(spy_on(device), (tandem_engine_params){.schedule = "device-only"});
    uint32_t at_first = counters()->expert_seats, fewest = at_first;
    assert_in_range(at_first, 4 * PICKS, (LAYERS - 1) * EXPERTS - 1);
    arrive(0, 1, 6);
    run_all();
    assert_true(counters()->expert_hits > 0 && counters()->expert_hits < counters()->expert_picks);

    for (uint32_t i = 0; i < TEXTS; i++)
        arrive(i, LENGTH - 12, LENGTH - 6);
    while (step(0))
        fewest = TD_MIN(fewest, counters()->expert_seats);
    assert_in_range(fewest, 0, at_first / 2);

    for (uint32_t i = 0; i < 5; i++) {
        arrive(i % TEXTS, 1, TD_PAGE_TOKENS - 1);
        run_all();
    }
    assert_int_equal(counters()->expert_seats, at_first);
}

static void play(const char *schedule, bool is_staged, uint32_t requests)
{
    td_device_info gpu = spy_on(device);
    if (is_staged)
        gpu.variants &= ~TD_VARIANT_BIT(TD_VARIANT_DIRECT);
    start_on(gpu, (tandem_engine_params){
                      .schedule = schedule, .device_kv_tokens = 96, .host_kv_tokens = 1024});
    for (uint32_t i = 0; i < requests; i++) {
        uint32_t prompt = 10 + test_below(device.kind == TD_DEVICE_CPU ? LENGTH - 30 : 40);
        arrive(i % TEXTS, prompt, prompt + (device.kind == TD_DEVICE_CPU ? 20 : 8));
    }
    while (test_below(4) == 0 ? step(30) : step_alone(30))
        ;
    assert_true(counters()->expert_hits > 0 && counters()->host_jobs > 0);
}

static void test_schedules_with_cancellations(void **state)
{
    (void)state;
    play("pipeline", false, device.kind == TD_DEVICE_CPU ? MAX_REQUESTS : 5);
    if (device.kind != TD_DEVICE_CPU)
        return;
    play("split", true, MAX_REQUESTS);
    play("stride:2", false, MAX_REQUESTS);
    play("overlap", true, MAX_REQUESTS);
}

/* The CPU as a card also has its staging counted by the spy. */
static void test_it_takes_what_was_planned_and_no_more(void **state)
{
    (void)state;
    start_on(spy_on(device), (tandem_engine_params){.schedule = "device-only"});
    arrive(0, 1, TD_PAGE_TOKENS - 1);
    for (uint32_t i = 0; i < 8; i++)
        step(0);
    uint64_t creations = spy.creations;
    run_all();
    assert_in_range(spy.creations - creations, 0, LAYERS); /* a program for a layer's first hit */

    td_site_bytes bytes = td_site_bytes_of(&runner->memory->sites[TD_CACHE_SITE]);
    assert_int_equal(spy.held_bytes, td_own_bytes(bytes) - bytes.backend + bytes.staging);
    assert_in_range(td_own_bytes(bytes), BUDGET - TD_SPAN_ALIGN, BUDGET);
}

/* A bus on which nothing after `last_done` ever seems to end, and nothing may wait for that. */
static struct {
    td_backend real, backend;
    uint64_t last_done;
} bus;

static bool is_stuck(td_ticket ticket)
{
    return ticket.queue == TD_QUEUE_TRANSFER && ticket.serial > bus.last_done;
}

static tandem_status stuck_run(td_device *dev, td_program *program, td_ticket after,
                               td_ticket ticket, tandem_error *err)
{
    assert_false(is_stuck(after));
    return bus.real.run(dev, program, after, ticket, err);
}

static tandem_status stuck_copy(td_device *dev, const td_copy *copies, size_t count,
                                td_ticket after, td_ticket ticket, tandem_error *err)
{
    assert_false(is_stuck(after));
    return bus.real.copy(dev, copies, count, after, ticket, err);
}

static tandem_status stuck_wait(td_device *dev, td_ticket ticket, uint64_t timeout_ns,
                                uint64_t *busy_ns, tandem_error *err)
{
    if (!is_stuck(ticket))
        return bus.real.wait(dev, ticket, timeout_ns, busy_ns, err);
    assert_int_equal(timeout_ns, 0);
    return td_fail(err, TANDEM_E_TIMEOUT, "the bus is stuck");
}

static void test_no_step_waits_for_an_upload(void **state)
{
    (void)state;
    td_device_info gpu = spy_on(device);
    bus.backend = bus.real = *gpu.backend;
    bus.backend.run = stuck_run;
    bus.backend.copy = stuck_copy;
    bus.backend.wait = stuck_wait;
    bus.last_done = UINT64_MAX;
    gpu.backend = &bus.backend;
    start_on(gpu, (tandem_engine_params){.schedule = "device-only"});

    const td_device *card = runner->devices[TD_CACHE_SITE];
    arrive(0, 1, TD_PAGE_TOKENS - 1);
    for (uint32_t i = 0; i < 4; i++)
        step(0);
    bus.last_done = card->issued[TD_QUEUE_TRANSFER];
    while (step_alone(0))
        ;
    assert_int_equal(card->issued[TD_QUEUE_TRANSFER] > bus.last_done, true);
    bus.last_done = UINT64_MAX;
}

static void test_the_device_may_be_lost_at_any_call(void **state)
{
    (void)state;
    uint64_t stride = device.kind == TD_DEVICE_CPU ? 1 : 29;
    for (uint64_t call = 1;; call += stride) {
        start_on(spy_on(device), (tandem_engine_params){.schedule = "device-only"});
        spy.fail_at = spy.calls + call;
        spy.failure = TANDEM_E_DEVICE_LOST;
        arrive(0, 1, 2);
        tandem_status status;
        tandem_error err;
        const td_plan *plan;
        do
            status = td_runner_advance(runner, &plan, &err);
        while (!status && plan);
        bool has_failed = spy.calls >= spy.fail_at;
        assert_int_equal(status, has_failed ? TANDEM_E_DEVICE_LOST : TANDEM_OK);
        drive_stop(NULL);
        assert_int_equal(spy.held_bytes, 0);
        if (!has_failed)
            break;
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_it_gives_way_to_kv_and_grows_back, drive_stop),
        cmocka_unit_test_teardown(test_schedules_with_cancellations, drive_stop),
        cmocka_unit_test_teardown(test_it_takes_what_was_planned_and_no_more, drive_stop),
        cmocka_unit_test_teardown(test_no_step_waits_for_an_upload, drive_stop),
        cmocka_unit_test_teardown(test_the_device_may_be_lost_at_any_call, drive_stop),
    };
    device = test_device(argc, argv);
    model = mixture();
    decode_on_the_cpu();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
