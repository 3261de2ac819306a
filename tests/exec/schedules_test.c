/* Every schedule on the real executor gives stories260K's published text, whatever happens to the
 * requests and the pools meanwhile. */
/* Devices: cpu vulkan opencl. */
#include "cpu/backend.h"
#include "engine/model.h"
#include "os/file.h"
#include "support/device.h"
#include "support/drive.h"
#include "support/spy.h"

#define MAX_REQUESTS 24U
#define MOST_PLAYS 40U

static tandem_model *model;
static td_device_info device;
static tandem_tokens story;

typedef struct outcome {
    uint64_t preemptions, parked_cancels, parked_changes;
} outcome;

typedef struct scene {
    const char *schedule;
    uint32_t gpus, device_memory, device_tokens, host_tokens;
    uint32_t requests, longest;
    bool is_staged;
    bool is_stormy; /* the schedule keeps changing, and parked requests are cancelled */
} scene;

/* The test's CPU: while it is late, whoever asks finds its attention unfinished. */
static struct {
    td_backend backend;
    bool is_late;
    uint64_t stalls; /* waits for it meanwhile */
} cpu;

static tandem_status late_wait(td_device *dev, td_ticket ticket, uint64_t timeout_ns,
                               uint64_t *busy_ns, tandem_error *err)
{
    static uint64_t awaited;
    if (cpu.is_late && ticket.queue == TD_QUEUE_COMPUTE) {
        if (timeout_ns == 0 && ticket.serial != awaited)
            return td_fail(err, TANDEM_E_TIMEOUT, "late");
        cpu.stalls += timeout_ns > 0;
        awaited = ticket.serial;
    }
    return td_cpu_backend.wait(dev, ticket, timeout_ns, busy_ns, err);
}

static void start(const scene *s)
{
    td_device_info spied = spy_on(device);
    if (s->is_staged)
        spied.variants &= ~TD_VARIANT_BIT(TD_VARIANT_DIRECT);
    td_override override = {.devices = td_device_list_of(&spied)};
    while (override.devices.count <= s->gpus)
        override.devices.of[override.devices.count++] = spied;
    cpu.backend = td_cpu_backend;
    cpu.backend.wait = late_wait;
    override.devices.of[TD_CPU_SITE].backend = &cpu.backend;
    drive_start(model->network,
                (tandem_engine_params){.schedule = s->schedule,
                                       .threads = 2,
                                       .max_running = 8,
                                       .device_memory_bytes = s->device_memory,
                                       .device_kv_tokens = s->device_tokens,
                                       .host_kv_tokens = s->host_tokens},
                &override);
}

/* It continues the story from `prompt` tokens. */
static td_sequence *arrive(uint32_t prompt, uint32_t limit, bool shares)
{
    td_sequence *s = drive_request(0, prompt);
    memcpy(s->tokens, story.ids, prompt * sizeof(int32_t));
    s->request.limit = limit;
    s->request.samples_on_host = false;
    s->request.tokens = shares ? s->tokens : NULL;
    drive_tell(TD_EVENT_ARRIVED, s);
    return s;
}

static bool is_parked(const td_sequence *s)
{
    return s->request.state == TD_REQUEST_RUNNING && s->request.resume_layer != TD_NO_LAYER;
}

static void end(td_sequence *s)
{
    assert_memory_equal(s->tokens, story.ids, s->request.known * sizeof(int32_t));
    drive_tell(TD_EVENT_ENDED, s);
}

static void storm(td_sequence **open, uint32_t count, outcome *out)
{
    static const td_schedule schedules[] = {TD_SCHEDULE_SPLIT, TD_SCHEDULE_PIPELINE,
                                            TD_SCHEDULE_STRIDE, TD_SCHEDULE_OVERLAP,
                                            TD_SCHEDULE_OVERLAP};
    bool changes = test_below(4) == 0;
    if (changes) {
        runner->sched.limits.schedule = schedules[test_below(TD_COUNT(schedules))];
        runner->sched.limits.stride = 1 + test_below(DRIVE_LAYERS + 1);
    }
    cpu.is_late = test_below(4) == 0;
    for (uint32_t i = 0; i < count; i++) {
        if (!open[i] || !is_parked(open[i]))
            continue;
        out->parked_changes += changes;
        if (test_below(out->parked_cancels ? 60 : 3) == 0) {
            end(open[i]);
            open[i] = NULL;
            out->parked_cancels++;
        }
    }
}

static outcome play(const scene *s)
{
    outcome out = {0};
    td_sequence *open[MAX_REQUESTS];
    start(s);
    for (uint32_t i = 0; i < s->requests; i++)
        open[i] = arrive(5 + test_below(s->longest / 2), s->longest - test_below(s->longest / 4),
                         s->is_stormy && i % 3 == 0);
    for (const td_plan *step; (step = drive_step());) {
        out.preemptions += step->preemptions;
        for (uint32_t i = 0; i < s->requests; i++) {
            if (open[i] && open[i]->request.known > open[i]->request.limit) {
                end(open[i]);
                open[i] = NULL;
            }
        }
        if (s->is_stormy)
            storm(open, s->requests, &out);
    }
    cpu.is_late = false;
    tandem_stats stats;
    td_runner_stats(runner, &stats);
    for (uint32_t i = 0; i < s->requests; i++)
        CHECK(!open[i], "request %u never finished under %s", i, s->schedule);
    assert_int_equal(stats.pages_in_use, 0);
    return out;
}

static void test_each_schedule(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        td_schedule steps;
    } cases[] = {
        {"split", TD_SCHEDULE_SPLIT},     {"pipeline", TD_SCHEDULE_PIPELINE},
        {"stride:2", TD_SCHEDULE_STRIDE}, {"overlap", TD_SCHEDULE_OVERLAP},
        {"apex", TD_SCHEDULE_OVERLAP},
    };
    for (size_t c = 0; c < TD_COUNT(cases); c++) {
        play(&(scene){cases[c].name, 1, 0, 64, 1024, .requests = 6, .longest = 26});
        CHECK(runner->steps[cases[c].steps] > 0 && runner->decode_reads[TD_TIER_HOST] > 0, "%s",
              cases[c].name);
    }
}

/* A software GPU takes a hundred times as long over a step, so it gets the first two scenes. */
static void test_changes_cancellations_and_full_pools(void **state)
{
    (void)state;
    static const scene scenes[] = {
        {"overlap", 1, 0, 48, 64, 8, 50, false, true},
        {"overlap", 2, 900 * TD_KIB, 48, 256, 6, 28, true, true},
        {"overlap", 1, 0, 96, 256, MAX_REQUESTS, 120, true, true},
        {"overlap", 1, 0, 32, 1024, MAX_REQUESTS, 120, false, true},
        {"overlap", 2, 600 * TD_KIB, 96, 256, MAX_REQUESTS, 120, false, true},
        {"overlap", 3, 0, 64, 192, MAX_REQUESTS, 120, true, true},
    };
    for (size_t i = 0; i < (device.kind == TD_DEVICE_CPU ? TD_COUNT(scenes) : 2); i++) {
        /* How far a visitor gets depends on the real CPU, so a seed does not fix what a play meets.
         * Each is judged in full, and the scene is repeated until one has met everything. */
        bool has_met_all = false;
        for (uint32_t plays = 0; !has_met_all; plays++) {
            CHECK(plays < MOST_PLAYS, "scene %zu never meets what it is meant to", i);
            outcome out = play(&scenes[i]);
            has_met_all = out.parked_cancels && out.parked_changes && (i > 0 || out.preemptions);
        }
    }
}

static void test_a_late_cpu_never_stalls_overlap(void **state)
{
    (void)state;
    start(&(scene){"overlap", 1, .device_tokens = 112, .host_tokens = 1024});
    td_sequence *all[5], *on_host = NULL;
    for (size_t i = 0; i < TD_COUNT(all); i++)
        all[i] = arrive(17, 60, false);
    while (!on_host) {
        assert_non_null(drive_step());
        for (size_t i = 0; i < TD_COUNT(all); i++)
            on_host = is_parked(all[i]) ? all[i] : on_host;
    }
    cpu.is_late = true;
    cpu.stalls = 0;
    assert_non_null(drive_step());
    uint32_t layer = on_host->request.resume_layer;
    for (int i = 0; i < 8; i++) {
        const td_plan *step = drive_step();
        assert_true(step && step->main.outputs > 0);
    }
    assert_int_equal(on_host->request.resume_layer, layer);
    assert_int_equal(cpu.stalls, 0);

    cpu.is_late = false;
    for (uint32_t before = on_host->request.known; on_host->request.known < before + 2;)
        assert_non_null(drive_step());
    end(on_host);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_each_schedule, drive_stop),
        cmocka_unit_test_teardown(test_changes_cancellations_and_full_pools, drive_stop),
        cmocka_unit_test_teardown(test_a_late_cpu_never_stalls_overlap, drive_stop),
    };
    char *text;
    size_t size;
    device = test_device(argc, argv);
    CHECK_OK(
        td_file_read_all(test_data("models/stories260K.greedy.txt"), TD_MIB, &text, &size, &err));
    CHECK_OK(tandem_model_open(test_data("models/stories260K.gguf"), &model, &err));
    CHECK_OK(tandem_model_tokenize(model, text, size, 0, &story, &err));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    tandem_tokens_free(&story);
    tandem_model_close(model);
    td_free(text);
    return failed;
}
