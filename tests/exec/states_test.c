/* Models with recurrent layers, and with borrowed KV and per-layer embeddings, on the real
 * executor. Whatever happens to the requests, each token's logits are those that the CPU gives a
 * request that decodes alone. The texts are fixed, and share their start. */
/* Devices: cpu vulkan. */
#include "engine/backends.h"
#include "support/device.h"
#include "support/drive.h"
#include "support/model.h"
#include "support/spy.h"

#define TEXTS 3U
#define COMMON_TOKENS 50U
#define LENGTH 120U
#define LAYERS 6U
#define MOST_ROUNDS 10U
#define MAX_REQUESTS 16U

typedef struct specimen {
    const td_model *model;
    const float *logits[TEXTS][LENGTH];
} specimen;

static specimen recurrent, borrowing;
static td_device_info device;

/* Its first stage and its last have recurrent layers. Every row uses every expert, so that no
 * rounding can change a choice. */
static const td_model *recurrent_model(void)
{
    static const td_mixer mixers[LAYERS] = {TD_MIXER_DELTA_NET, TD_MIXER_ATTENTION,
                                            TD_MIXER_DELTA_NET, TD_MIXER_SHORT_CONV,
                                            TD_MIXER_ATTENTION, TD_MIXER_DELTA_NET};
    td_spec spec = drive_spec(LAYERS);
    for (uint32_t i = 0; i < LAYERS; i++) {
        td_layer_spec *layer = &spec.layers[i];
        layer->mixer = mixers[i];
        layer->attention.has_gate = true;
        layer->recurrent.taps = 4;
        if (layer->mixer == TD_MIXER_DELTA_NET)
            layer->recurrent.heads = (td_delta_heads){1, 2, 8, 8, false};
    }
    spec.layers[0].ffn.experts = (td_experts){2, 2, 1024, .renormalise = true};
    return test_model_from(&spec);
}

/* Even layers have a window, and the last three borrow. */
static const td_model *borrowing_model(void)
{
    td_spec spec = drive_spec(LAYERS);
    spec.table_width = 16;
    for (uint32_t i = 0; i < LAYERS; i++) {
        td_attention_spec *attention = &spec.layers[i].attention;
        attention->window = i % 2 ? 0 : 21;
        attention->source = i >= 3 ? TD_KV_BORROWED : TD_KV_OWN;
        attention->lender = i % 2 ? 1 : 2;
    }
    return test_model_from(&spec);
}

static td_sequence *request_for(uint32_t text, uint32_t prompt, uint32_t limit)
{
    td_sequence *s = drive_request(text, prompt);
    memcpy(s->tokens, drive_request(0, 1)->tokens, COMMON_TOKENS * sizeof(int32_t));
    s->request.limit = limit;
    s->seed = text;
    return s;
}

static void decode_alone(specimen *s, const td_model *model)
{
    td_device_info cpu = td_cpu_info();
    s->model = model;
    drive_start(model, (tandem_engine_params){.threads = 1},
                &(td_override){.devices = td_device_list_of(&cpu)});
    for (uint32_t text = 0; text < TEXTS; text++) {
        td_sequence *sequence = request_for(text, 1, LENGTH);
        drive_tell(TD_EVENT_ARRIVED, sequence);
        while (drive_step())
            s->logits[text][sequence->drawn.position] = drive_logits(sequence->drawn.logits);
        drive_tell(TD_EVENT_ENDED, sequence);
    }
    drive_stop(NULL);
}

typedef struct scene {
    const char *schedule;
    uint32_t device_tokens, host_tokens;
    uint32_t requests, at_once;
    uint32_t gpus, device_memory;
    bool cpu_has_a_layer, is_staged, cancels;
} scene;

static struct {
    uint64_t preemptions, parked_cancels;
} seen;

static void start(const specimen *subject, const scene *s)
{
    td_device_info spied = spy_on(device);
    if (s->is_staged)
        spied.variants &= ~TD_VARIANT_BIT(TD_VARIANT_DIRECT);
    td_override override = {.devices = td_device_list_of(&spied)};
    while (override.devices.count <= s->gpus)
        override.devices.of[override.devices.count++] = spied;
    override.devices.names_cpu = s->cpu_has_a_layer;
    drive_start(subject->model,
                (tandem_engine_params){.schedule = s->schedule,
                                       .threads = 1,
                                       .max_running = s->at_once,
                                       .device_memory_bytes = s->device_memory,
                                       .device_kv_tokens = s->device_tokens,
                                       .host_kv_tokens = s->host_tokens},
                &override);
}

/* Checks the step's tokens, and ends the requests that are complete or are to be cancelled. */
static void judge(const specimen *subject, const scene *s, const td_plan *step)
{
    seen.preemptions += step->preemptions;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        td_sequence *sequence = e->request->sequence;
        if (e->new_tokens)
            drive_expect_same(sequence->drawn.logits,
                              subject->logits[sequence->seed][sequence->drawn.position]);
        bool cancels = s->cancels && e->park_layer != TD_NO_LAYER && test_below(20) == 0;
        seen.parked_cancels += cancels;
        if (cancels || e->request->computed == e->request->limit)
            drive_tell(TD_EVENT_ENDED, sequence);
    }
}

static void expect_all_returned(td_sequence **all, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        assert_int_equal(all[i]->request.state, TD_REQUEST_GONE);
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++) {
        for (td_tier tier = 0; tier < TD_TIERS; tier++) {
            const td_pool *pool = &runner->sched.kv.pools[group][tier];
            assert_int_equal(pool->in_use, pool->idle);
        }
    }
}

/* Short prompts come first, which fill the device's pool and then outgrow it. */
static void play(const specimen *subject, const scene *s)
{
    td_sequence *all[MAX_REQUESTS];
    start(subject, s);
    for (uint32_t i = 0; i < s->requests; i++) {
        uint32_t prompt = i < 3 ? 12 + i : 20 + test_below(LENGTH - 40);
        all[i] = request_for(i % TEXTS, prompt, prompt + (device.kind == TD_DEVICE_CPU ? 20 : 7));
        all[i]->request.tokens = all[i]->tokens;
        drive_tell(TD_EVENT_ARRIVED, all[i]);
    }
    for (const td_plan *step; (step = drive_step());)
        judge(subject, s, step);
    expect_all_returned(all, s->requests);
}

/* A software GPU takes a hundred times as long over a step, so it gets the first two scenes. */
static void test_schedules_and_placements(void **state)
{
    const specimen *subject = *state;
    static const scene scenes[] = {
        {"pipeline", 64, 1024, .requests = 5, .at_once = 4},
        {"overlap", 64, 1024, 4, 4, .gpus = 2, .is_staged = true},
        {"split", 64, 1024, MAX_REQUESTS, .at_once = 8},
        {"stride:2", 96, 1024, MAX_REQUESTS, 8, .is_staged = true, .cancels = true},
        {"overlap", 128, 160, MAX_REQUESTS, 8, .cancels = true},
        {"pipeline", 64, 1024, MAX_REQUESTS, 8, .cpu_has_a_layer = true},
        {"auto", 48, 1024, MAX_REQUESTS, .at_once = 8},
        {"device-only", 128, 0, MAX_REQUESTS, .at_once = 8},
    };
    uint64_t visits = 0, streamed = 0, reused = 0;
    memset(&seen, 0, sizeof(seen));

    /* How far a visitor gets depends on the real CPU, so a seed does not fix what a play meets.
     * Each is judged in full, and they are repeated until they have met everything. */
    bool has_met_all = false;
    for (uint32_t round = 0; !has_met_all; round++) {
        CHECK(round < MOST_ROUNDS, "the scenes never meet what they are meant to");
        for (size_t i = 0; i < (device.kind == TD_DEVICE_CPU ? TD_COUNT(scenes) : 2); i++) {
            play(subject, &scenes[i]);
            visits += runner->steps[TD_SCHEDULE_PIPELINE] + runner->steps[TD_SCHEDULE_OVERLAP];
            streamed += td_exec_counters_of(runner->exec)->pages_streamed;
            reused += runner->sched.reused_tokens;
        }
        has_met_all = device.kind != TD_DEVICE_CPU ||
                      (streamed && reused && seen.preemptions && seen.parked_cancels);
    }
    assert_true(visits);
}

static void test_experts_on_the_cpu(void **state)
{
    (void)state;
    play(&recurrent, &(scene){"overlap", 64, 1024, 3, 4, .device_memory = 2300 * TD_KIB});
    const td_share *cpu = &runner->memory->placement.shares[TD_CPU_SITE];
    assert_true(cpu->end_expert_layer == 1 && cpu->end_layer == 0);
}

static void test_borrowers_stay_with_their_lenders(void **state)
{
    (void)state;
    start(&borrowing, &(scene){"device-only", .at_once = 1, .gpus = 2});
    const td_share *shares = runner->memory->placement.shares;
    assert_true(shares[2].first_layer == 1 && shares[2].end_layer == LAYERS);
    assert_true(shares[TD_CPU_SITE].table && !shares[1].table && !shares[2].table);
}

/* Each conversation has a salt of its own, and together they leave more snapshots than the device
 * has states. */
static void test_snapshots_go_to_the_host_and_come_back(void **state)
{
    (void)state;
    static const char *const salts[] = {"a", "b", "c", "d", "e", "f", "g", "h", "i"};
    const scene s = {"split", 1024, 65536, .at_once = 1};
    start(&recurrent, &s);
    for (uint32_t turn = 0; turn < 2; turn++) {
        for (uint32_t i = 0; i < TD_COUNT(salts); i++) {
            td_sequence *sequence = request_for(i % TEXTS, 20 + 5 * turn, 20 + 5 * turn);
            sequence->request.tokens = sequence->tokens;
            sequence->request.salt = salts[i];
            drive_tell(TD_EVENT_ARRIVED, sequence);
            assert_int_equal(sequence->request.reused, turn * TD_PAGE_TOKENS);
            for (const td_plan *step; (step = drive_step());)
                judge(&recurrent, &s, step);
        }
    }
    assert_true(td_exec_counters_of(runner->exec)->snapshots_moved_to[TD_TIER_DEVICE] > 0);
}

static uint64_t free_ram;

static uint64_t get_free_ram(void)
{
    return free_ram;
}

/* So little is free at the start that only the latest snapshots may stay in RAM. */
static void test_a_conversation_outlives_its_old_snapshots(void **state)
{
    (void)state;
    td_device_info cpu = td_cpu_info();
    free_ram = 0;
    drive_start(recurrent.model, (tandem_engine_params){.threads = 1},
                &(td_override){.devices = td_device_list_of(&cpu), .free_ram = get_free_ram});
    free_ram = TD_GIB;
    for (uint32_t pages = 1; pages * TD_PAGE_TOKENS < LENGTH; pages++) {
        uint32_t length = pages * TD_PAGE_TOKENS + 3;
        td_sequence *sequence = request_for(0, length - 6, length);
        sequence->request.tokens = sequence->tokens;
        drive_expect_same(drive_alone(sequence), recurrent.logits[0][length - 1]);
        td_ram_keeper_tend(&runner->ram, 0);
        assert_int_equal(runner->sched.prefixes.newest->length, pages * TD_PAGE_TOKENS);
    }
    assert_in_range(runner->sched.prefixes.count, 1, TD_SNAPSHOTS_PER_REQUEST);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate_setup_teardown(test_schedules_and_placements, NULL, drive_stop,
                                                 &recurrent),
        cmocka_unit_test_prestate_setup_teardown(test_schedules_and_placements, NULL, drive_stop,
                                                 &borrowing),
        cmocka_unit_test_teardown(test_experts_on_the_cpu, drive_stop),
        cmocka_unit_test_teardown(test_borrowers_stay_with_their_lenders, drive_stop),
        cmocka_unit_test_teardown(test_snapshots_go_to_the_host_and_come_back, drive_stop),
        cmocka_unit_test_teardown(test_a_conversation_outlives_its_old_snapshots, drive_stop),
    };
    device = test_device(argc, argv);
    decode_alone(&recurrent, recurrent_model());
    decode_alone(&borrowing, borrowing_model());
    return cmocka_run_group_tests(tests, NULL, NULL);
}
