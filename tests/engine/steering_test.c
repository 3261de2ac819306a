/* Masks, penalties and biases on the device. Each reply is held against that of the same request
 * with log-probabilities, which the host samples for; sampler_test.c checks that sampler. */
/* Devices: cpu cuda. */
#include "engine/engine.h"
#include "support/device.h"
#include "support/model.h"

#define VOCAB (TD_MAX_LOGIT_EDITS + 104U)
#define TOKENS 24U
#define PATIENCE_MS 600000

typedef struct reply {
    int32_t tokens[TOKENS];
    uint32_t count;
} reply;

/* What the executor was asked to do. */
typedef struct calls {
    uint32_t begun, ended, queued_ahead, drawn_late;
} calls;

static td_device_info device;
static calls seen;

static tandem_status begin(void *self, const td_plan *plan, tandem_error *err)
{
    seen.queued_ahead += seen.begun++ > seen.ended;
    seen.drawn_late += plan->draws_late;
    return td_exec_machine.begin(self, plan, err);
}

static tandem_status end(void *self, const td_plan *plan, tandem_error *err)
{
    seen.ended++;
    return td_exec_machine.end(self, plan, err);
}

static void watch(void *user, const td_placement *placement, const td_kv *kv,
                  const td_machine **machine, void **self)
{
    (void)user, (void)placement, (void)kv, (void)self;
    static td_machine watching;
    watching = **machine;
    watching.begin = begin;
    watching.end = end;
    *machine = &watching;
}

/* The requests run together. Only the CPU gives a row the same logits in any batch, so on another
 * device there should be one. */
static calls run(const tandem_request_params *requests, size_t count, uint32_t logprobs,
                 reply *replies)
{
    static const int32_t prompt[] = {1, 300, 301, 302, 300};
    tandem_model *model = test_open_model(
        (conform_shape){1, 32, 32, VOCAB, 64, {1, 1, 32, TD_KV_F16}, .format = "F32"});
    td_device_info info = device;
    info.variants &= TD_VARIANT_BIT(TD_VARIANT_DIRECT) | TD_VARIANT_BIT(TD_VARIANT_BLOCKED);
    td_override override = {.devices = td_device_list_of(&info), .wrap = watch};
    tandem_engine_params params = {sizeof(params),
                                   .schedule = "device-only",
                                   .threads = 1,
                                   .max_running = 8,
                                   .device_kv_tokens = 1024,
                                   .draft = "none",
                                   .max_token_gap_ms = TANDEM_NO_GAP_LIMIT};
    tandem_engine *engine;
    seen = (calls){0};
    CHECK_OK(td_engine_create_with(model, &params, &override, &engine, &err));
    for (size_t i = 0; i < count; i++) {
        tandem_request_params request = requests[i];
        request.size = sizeof(request);
        request.prompt = prompt;
        request.prompt_len = TD_COUNT(prompt);
        request.max_tokens = TOKENS;
        request.logprobs = logprobs;
        request.user = &replies[i];
        tandem_request_id id;
        CHECK_OK(tandem_engine_submit(engine, &request, &id, &err));
    }
    for (size_t open = count; open > 0;) {
        const tandem_event *event;
        CHECK_OK(tandem_engine_poll(engine, PATIENCE_MS, &event, &err));
        CHECK(!event->error, "%s", event->error->message);
        reply *r = event->user;
        r->tokens[r->count++] = event->token;
        open -= event->finish != TANDEM_FINISH_NONE;
    }
    tandem_engine_destroy(engine);
    tandem_model_close(model);
    return seen;
}

static calls expect_the_hosts_tokens(const tandem_request_params *requests, size_t count,
                                     reply *replies)
{
    reply wanted[8] = {0};
    assert_int_equal(run(requests, count, 1, wanted).queued_ahead, 0);
    calls made = run(requests, count, 0, replies);
    assert_memory_equal(replies, wanted, count * sizeof(reply));
    return made;
}

static const tandem_logit_bias ends_at_once[] = {{2, 100}};

static void test_a_grammar_with_penalties(void **state)
{
    (void)state;
    tandem_request_params request = {.grammar = "{\"pattern\": \"([a-f][0-9]){10}\"}",
                                     .temperature = 0.8F,
                                     .top_k = 5,
                                     .frequency_penalty = 0.4F};
    reply r = {0};
    calls made = expect_the_hosts_tokens(&request, 1, &r);
    assert_int_equal(r.count, 20);
    for (size_t i = 0; i < r.count; i++) /* the bytes' tokens start at 3 */
        assert_in_range(r.tokens[i] - 3, i % 2 ? '0' : 'a', i % 2 ? '9' : 'f');
    assert_int_equal(made.drawn_late, made.begun);
    assert_int_equal(made.queued_ahead, made.begun - 1);
}

/* The second ends as soon as it may, with a step in flight. */
static void test_a_batch_is_queued_ahead(void **state)
{
    (void)state;
    if (device.kind != TD_DEVICE_CPU)
        skip();
    const tandem_request_params requests[] = {
        {.ignore_eos = true},
        {.min_tokens = 7, .logit_bias = ends_at_once, .logit_bias_count = 1},
        {.ignore_eos = true, .repetition_penalty = 1.8F},
        {.ignore_eos = true, .repetition_penalty = 1.8F, .repetition_window = 2},
        {.ignore_eos = true, .presence_penalty = -2, .temperature = 0.3F, .top_p = 0.5F},
        {.grammar = "{\"pattern\": \"[a-z]{40}\"}", .temperature = 1, .seed = 5},
    };
    reply replies[TD_COUNT(requests)] = {0};
    calls made = expect_the_hosts_tokens(requests, TD_COUNT(requests), replies);
    assert_int_equal(replies[1].count, 8);
    assert_memory_not_equal(&replies[0], &replies[2], sizeof(reply));
    assert_in_range(made.queued_ahead, TOKENS - 1, made.begun);
}

static void test_the_host_takes_over_when_the_edits_outgrow_the_table(void **state)
{
    (void)state;
    static tandem_logit_bias biases[TD_MAX_LOGIT_EDITS - 10];
    for (size_t i = 0; i < TD_COUNT(biases); i++)
        biases[i] = (tandem_logit_bias){(int32_t)i, -100};
    tandem_request_params request = {.logit_bias = biases,
                                     .logit_bias_count = TD_COUNT(biases),
                                     .presence_penalty = 2,
                                     .temperature = 1};
    reply r = {0};
    calls made = expect_the_hosts_tokens(&request, 1, &r);
    assert_int_equal(r.count, TOKENS);
    assert_in_range(made.drawn_late, 8, TOKENS - 4);
}

int main(int argc, char **argv)
{
    device = test_device(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_grammar_with_penalties),
        cmocka_unit_test(test_a_batch_is_queued_ahead),
        cmocka_unit_test(test_the_host_takes_over_when_the_edits_outgrow_the_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
