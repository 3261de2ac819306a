/* Drafts change no reply. Each case holds an engine that verifies every draft against one that has
 * none, on the same device. The drafter here knows the replies, and is wrong when it is told to be.
 * For the schedules, the CPU stands in for a GPU. */
/* Devices: cpu vulkan opencl cuda. */
#include "diagnostics/conform/variations.h"
#include "engine/engine.h"
#include "engine/runner.h"
#include "support/device.h"
#include "support/model.h"
#include "support/spy.h"

#define VOCAB 200U
#define MOST_TOKENS 44U
#define MOST_PROMPT 100U
#define PATIENCE_MS 600000

/* Of a log-probability, where the arithmetic's order may differ. */
#define TOLERANCE 0.03F

/* A reply's first request is one of the first kinds, and the last goes on from it. */
enum {
    GREEDY,
    LISTED,
    SEEDED,
    PENALISED,
    STOPPED,
    CANCELLED,
    NEXT_TURN,
    KINDS
};

static const uint32_t prompt_lengths[NEXT_TURN] = {45, 1, 14, 29, 16, 7};

typedef struct reply {
    int32_t text[MOST_PROMPT + MOST_TOKENS];
    float logprobs[MOST_TOKENS], margins[MOST_TOKENS];
    uint32_t prompt, count, reused;
    tandem_finish finish;
} reply;

typedef enum drafter_kind {
    ALWAYS_WRONG,
    OFTEN_RIGHT,
    ALWAYS_RIGHT,
    LOOKUP
} drafter_kind;

typedef struct scene {
    tandem_model *model;
    const char *schedule; /* NULL: the device alone, with room for all */
    uint64_t device_tokens, host_tokens;
    drafter_kind drafter;
    const reply *wanted; /* NULL for the run without drafts */
    const td_costs *costs;
} scene;

static td_device_info device;

/* Where the CPU and the device each attend to a part, the parts decide the last bits. */
static bool is_exact(const scene *s)
{
    return device.kind == TD_DEVICE_CPU && s->host_tokens == 0;
}

static uint32_t offer(void *self, td_draftee *draftee, uint32_t most, td_guess *guess)
{
    (void)self;
    (void)guess;
    return 1 + (uint32_t)(td_mix_u64(draftee->sequence->request.known) % most);
}

static tandem_status draft(void *self, const td_draft_job *jobs, uint32_t count, tandem_error *err)
{
    (void)err;
    const scene *s = self;
    for (const td_draft_job *job = jobs; job < jobs + count; job++) {
        td_sequence *sequence = job->draftee->sequence;
        const reply *wanted = &s->wanted[sequence->seed];
        for (uint32_t at = sequence->request.known; at < sequence->request.known + job->count;
             at++) {
            bool is_wrong = s->drafter == ALWAYS_WRONG ||
                            (s->drafter == OFTEN_RIGHT && td_mix_u64(at + sequence->seed) % 4 == 0);
            sequence->tokens[at] = (wanted->text[at] + (is_wrong ? 1 : 0)) % (int32_t)VOCAB;
        }
    }
    return TANDEM_OK;
}

static uint32_t shared_entries; /* whose host pages both the CPU and the device have attended to */

static tandem_status count_and_begin(void *self, const td_plan *plan, tandem_error *err)
{
    for (uint32_t i = 0; i < plan->entry_count; i++)
        shared_entries += plan->entries[i].streamed_share > 0;
    return td_exec_machine.begin(self, plan, err);
}

static void watch_plans(void *user, const td_placement *placement, const td_kv *kv,
                        const td_machine **machine, void **self)
{
    (void)user, (void)placement, (void)kv, (void)self;
    static td_machine watching;
    watching = **machine;
    watching.begin = count_and_begin;
    *machine = &watching;
}

static tandem_engine *start(scene *s)
{
    static const td_source_calls calls = {.offer = offer, .draft = draft};
    td_draft_source drafter = {.calls = &calls, .self = s};
    td_device_info info = s->schedule && device.kind == TD_DEVICE_CPU ? spy_on(device) : device;
    td_override override = {.devices = td_device_list_of(&info),
                            .drafter = s->drafter == LOOKUP ? NULL : &drafter,
                            .costs = s->costs,
                            .wrap = watch_plans,
                            .verifies_all = true};
    tandem_engine_params params = {sizeof(params),
                                   .schedule = s->schedule ? s->schedule : "device-only",
                                   .threads = 1,
                                   .max_running = s->costs ? 1 : KINDS,
                                   .device_kv_tokens = s->schedule ? s->device_tokens : 1024,
                                   .host_kv_tokens = s->host_tokens,
                                   .draft = s->wanted ? "lookup" : "none"};
    tandem_engine *engine;
    CHECK_OK(td_engine_create_with(s->model, &params, &override, &engine, &err));
    return engine;
}

/* The run without drafts lists log-probabilities for all, and stops none. */
static tandem_request_id submit(tandem_engine *engine, const scene *s, reply *replies,
                                uint32_t kind)
{
    reply *r = &replies[kind];
    tandem_request_params params = {sizeof(params),     r->text,      r->prompt, MOST_TOKENS,
                                    .ignore_eos = true, .seed = kind, .user = r};
    if (!s->wanted || kind == LISTED || kind == PENALISED || kind == NEXT_TURN)
        params.logprobs = 2;
    if (kind == SEEDED && is_exact(s))
        params.temperature = 0.8F;
    if (kind == PENALISED && is_exact(s))
        params.frequency_penalty = 0.3F;
    if (kind == STOPPED && s->wanted) {
        params.stop_tokens = &s->wanted[kind].text[r->prompt + MOST_TOKENS / 2];
        params.stop_token_count = 1;
    }
    tandem_request_id id;
    CHECK_OK(tandem_engine_submit(engine, &params, &id, &err));
    return id;
}

static void take_events(tandem_engine *engine, uint32_t open, tandem_request_id to_cancel)
{
    while (open > 0) {
        const tandem_event *event;
        CHECK_OK(tandem_engine_poll(engine, PATIENCE_MS, &event, &err));
        reply *r = event->user;
        CHECK(r->finish == TANDEM_FINISH_NONE && !event->error,
              "an event after the end, or an error");
        if (event->logprob_count)
            r->margins[r->count] = event->logprobs[0].logprob - event->logprobs[1].logprob;
        if (event->token >= 0) {
            r->logprobs[r->count] = event->logprob;
            r->text[r->prompt + r->count++] = event->token;
        }
        r->reused = event->reused_prompt_tokens;
        r->finish = event->finish;
        if (event->finish != TANDEM_FINISH_NONE)
            open--;
        if (event->request == to_cancel && r->count == 5)
            tandem_engine_cancel(engine, to_cancel);
    }
}

static tandem_stats run(scene *s, reply *replies)
{
    tandem_engine *engine = start(s);
    tandem_request_id last = 0;
    for (uint32_t kind = 0; kind < NEXT_TURN; kind++) {
        replies[kind] = (reply){.prompt = prompt_lengths[kind]};
        for (uint32_t i = 0; i < prompt_lengths[kind]; i++) /* repeats give lookup its matches */
            replies[kind].text[i] = (int32_t)(td_mix_u64(kind * 100 + i % 11) % VOCAB);
        last = submit(engine, s, replies, kind);
    }
    take_events(engine, NEXT_TURN, s->wanted ? last : 0);

    const reply *first = s->wanted ? &s->wanted[GREEDY] : &replies[GREEDY];
    replies[NEXT_TURN] = (reply){.prompt = first->prompt + MOST_TOKENS + 3};
    memcpy(replies[NEXT_TURN].text, first->text, (first->prompt + MOST_TOKENS) * sizeof(int32_t));
    submit(engine, s, replies, NEXT_TURN);
    take_events(engine, 1, 0);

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

/* Unless the case is exact, a reply may part from the other where two tokens nearly tie. */
static void compare(const scene *s, const reply *got, uint32_t kind)
{
    const reply *wanted = &s->wanted[kind];
    const int32_t *tokens = wanted->text + wanted->prompt;
    for (uint32_t i = 0; i < got->count; i++) {
        if (got->text[got->prompt + i] != tokens[i]) {
            CHECK(!is_exact(s) && wanted->margins[i] < TOLERANCE, "reply %u differs at %u", kind,
                  i);
            return;
        }
        float error = got->logprobs[i] != 0 ? fabsf(got->logprobs[i] - wanted->logprobs[i]) : 0;
        CHECK(error <= (is_exact(s) ? 0 : TOLERANCE), "reply %u is off by %g at %u", kind, error,
              i);
    }
    uint32_t count = 1;
    while (count < MOST_TOKENS && (kind != STOPPED || tokens[count - 1] != tokens[MOST_TOKENS / 2]))
        count++;
    if (got->finish != TANDEM_FINISH_CANCELLED)
        assert_int_equal(got->count, count);
}

static tandem_stats check(scene s, const reply *wanted, reply *got)
{
    s.wanted = wanted;
    tandem_stats stats = run(&s, got);
    for (uint32_t kind = 0; kind < KINDS; kind++)
        compare(&s, &got[kind], kind);
    CHECK(stats.drafted_tokens > 0, "nothing was drafted");
    if (s.drafter == ALWAYS_WRONG && is_exact(&s))
        assert_int_equal(stats.accepted_tokens, 0);
    if (s.drafter == OFTEN_RIGHT)
        assert_in_range(stats.accepted_tokens, 1, stats.drafted_tokens - 1);
    return stats;
}

static tandem_model *open_model(void (*vary)(td_spec *spec))
{
    return test_open_model((conform_shape){
        4, 64, 32, VOCAB, 160, {4, 2, 64, TD_KV_F16}, .format = "F16", .vary = vary});
}

static void check_alone(void (*vary)(td_spec *spec))
{
    reply wanted[KINDS], got[KINDS];
    scene s = {.model = open_model(vary)};
    (void)run(&s, wanted);
    drafter_kind last = device.kind == TD_DEVICE_CPU ? LOOKUP : OFTEN_RIGHT;
    for (s.drafter = ALWAYS_WRONG; s.drafter <= last; s.drafter++) {
        tandem_stats stats = check(s, wanted, got);
        if (s.drafter == ALWAYS_RIGHT)
            CHECK(stats.accepted_tokens > stats.generated_tokens / 2, "few drafts were accepted");
        if (is_exact(&s))
            assert_int_equal(got[NEXT_TURN].reused, wanted[NEXT_TURN].reused);
    }
    CHECK(wanted[NEXT_TURN].reused > prompt_lengths[GREEDY], "the first reply was not reused");

    if (device.kind == TD_DEVICE_CPU) {
        s = (scene){s.model, "device-only", .device_tokens = 160, .drafter = OFTEN_RIGHT};
        CHECK(check(s, wanted, got).preemptions > 0, "the pool was not tight");
    }
    tandem_model_close(s.model);
}

/* A software GPU is slow, so each model runs only every fourth schedule there, from `turn` on. */
static void check_schedules(void (*vary)(td_spec *spec), size_t turn)
{
    static const char *const schedules[] = {"split",   "pipeline", "stride:2",
                                            "overlap", "apex",     "auto"};
    reply wanted[KINDS], got[KINDS];
    scene s = {.model = open_model(vary), .schedule = "split", 1024, 16};
    (void)run(&s, wanted);
    for (size_t i = 0; i < TD_COUNT(schedules); i++) {
        if (device.kind != TD_DEVICE_CPU && i % 4 != turn)
            continue;
        s = (scene){s.model, schedules[i], 112, 192, .drafter = OFTEN_RIGHT};
        CHECK(check(s, wanted, got).host_attention_share > 0, "the CPU did not attend");
    }
    tandem_model_close(s.model);
}

/* By these costs the CPU's attention is all that takes time, and every reply outgrows the pool.
 * They run one at a time, so that each keeps some pages there. */
static void check_shared_attention(void (*vary)(td_spec *spec))
{
    static const td_curve quick = {1, {1}, {1}}, slow = {1, {1}, {1e6}};
    const td_costs costs = {.dense = quick, .host_attention.by_tokens = slow, .bus_page_ns = 1};
    reply wanted[KINDS], got[KINDS];
    scene s = {.model = open_model(vary), .schedule = "split", 1024, 16};
    (void)run(&s, wanted);
    shared_entries = 0;
    s = (scene){s.model, "split", 32, 512, OFTEN_RIGHT, .costs = &costs};
    check(s, wanted, got);
    CHECK(shared_entries > 10, "the device shared the attention of %u entries", shared_entries);
    tandem_model_close(s.model);
}

static void test_the_device_attends_to_some_host_pages(void **state)
{
    (void)state;
    check_shared_attention(conform_mix_layers);
    if (device.kind == TD_DEVICE_CPU)
        check_shared_attention(conform_add_borrowers);
}

static void test_plain_attention(void **state)
{
    (void)state;
    check_alone(NULL);
    check_schedules(NULL, 0);
}

static void test_windows(void **state)
{
    (void)state;
    if (device.kind == TD_DEVICE_CPU)
        check_alone(conform_mix_layers);
    check_schedules(conform_mix_layers, 1);
}

static void test_recurrent_state(void **state)
{
    (void)state;
    if (device.kind == TD_DEVICE_CPU)
        check_alone(conform_add_recurrence);
    check_schedules(conform_add_recurrence, 2);
}

static void test_borrowed_kv(void **state)
{
    (void)state;
    if (device.kind == TD_DEVICE_CPU)
        check_alone(conform_add_borrowers);
    check_schedules(conform_add_borrowers, 3);
}

int main(int argc, char **argv)
{
    device = test_device(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_plain_attention),
        cmocka_unit_test(test_windows),
        cmocka_unit_test(test_the_device_attends_to_some_host_pages),
        cmocka_unit_test(test_recurrent_state),
        cmocka_unit_test(test_borrowed_kv),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
