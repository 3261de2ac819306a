/* A small model, made in memory, through the whole engine. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "diagnostics/conform/forward.h"
#include "diagnostics/conform/suite.h"
#include "diagnostics/conform/variations.h"
#include "engine/engine.h"
#include "engine/model.h"
#include "reference/judge.h"

#define NEW_TOKENS 6U
#define MAX_PROMPT 64U

/* How far a log-probability may be off. Their deviation over the vocabulary is about 1, and three
 * layers multiply a relative error by up to about 20: here those of f16 pages, of f16 factors in
 * every product too, and of 8-bit inputs or pages. */
#define F16_PAGES (20 * TD_F16_ROUNDING)
#define F16_FACTORS (60 * TD_F16_ROUNDING)
#define INT8_FACTORS (30.0 / 254)

/* Beyond this, one DeltaNet head alone would multiply an error by more than a layer is allowed. */
#define MOST_CANCELLATION 2.0

/* The last request lists no log-probabilities, so the device samples for it. */
static const uint32_t prompt_lengths[] = {45, 1, 14, 29};
#define REQUESTS TD_COUNT(prompt_lengths)

typedef struct model_scene {
    conform_shape shape;
    const char *schedule;
} model_scene;

typedef struct request {
    conform_sequence *reference;
    int32_t prompt[MAX_PROMPT];
    uint32_t tokens;
    bool is_in_doubt; /* since a token that was */
} request;

static void close_file(void *descriptor)
{
    close(*(int *)descriptor);
}

static void close_model(void *model)
{
    tandem_model_close(model);
}

static void destroy_engine(void *engine)
{
    tandem_engine_destroy(engine);
}

static double tolerance_of(const td_device_info *info, const conform_shape *shape)
{
    if (shape->heads.kv_type == TD_KV_Q8_0 || (td_format_by_name(shape->format)->unpack &&
                                               td_may_round(info, TD_OP_MATMUL, TD_PRECISION_INT8)))
        return INT8_FACTORS;
    return td_may_round(info, TD_OP_MATMUL, TD_PRECISION_F16) ||
                   td_may_round(info, TD_OP_ATTENTION, TD_PRECISION_F16)
               ? F16_FACTORS
               : F16_PAGES;
}

static tandem_model *open_model(td_fixture *fixture, const conform_shape *shape,
                                const conform_network *net, int descriptor)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", descriptor);
    tandem_error *err = &fixture->outcome->why;
    tandem_model *model;
    td_fixture_must(fixture, shape->vary ? tandem_model_open_text(path, &model, err)
                                         : tandem_model_open(path, &model, err));
    td_fixture_own(fixture, model, close_model);
    if (shape->vary)
        td_fixture_must(fixture, td_model_create_as(model->checkpoint, &net->family, &net->spec,
                                                    &model->network, err));
    return model;
}

static tandem_engine *start_engine(td_fixture *fixture, const model_scene *scene,
                                   tandem_model *model)
{
    bool overflows = strcmp(scene->schedule, "device-only") != 0;
    tandem_engine_params params = {sizeof(params),
                                   .schedule = scene->schedule,
                                   .threads = 3,
                                   .max_running = REQUESTS,
                                   .device_kv_tokens = overflows ? 64 : 256,
                                   .host_kv_tokens = overflows ? 256 : 0,
                                   .kv_type = conform_kv_name(scene->shape.heads.kv_type)};
    tandem_engine *engine;
    td_fixture_must(fixture, td_engine_create(model, &params, &fixture->dev->info, &engine,
                                              &fixture->outcome->why));
    td_fixture_own(fixture, engine, destroy_engine);
    return engine;
}

/* Whether a sound device might miss the reference at its latest token: a choice of experts is too
 * close to call, or a sum has nearly cancelled. */
static bool is_in_doubt(const conform_sequence *reference, double tolerance)
{
    return reference->route_margin < 2 * tolerance || reference->cancellation > MOST_CANCELLATION;
}

/* A prompt has only tokens that are beyond doubt. */
static void write_prompt(td_fixture *fixture, request *r, uint32_t length, double tolerance)
{
    while (r->reference->length < length) {
        uint32_t token = td_fixture_below(fixture, r->reference->net->spec.vocab);
        r->prompt[r->reference->length] = (int32_t)token;
        conform_sequence_add(r->reference, token);
        r->reference->length -= is_in_doubt(r->reference, tolerance);
    }
}

/* The reference follows the engine's own tokens. */
static void judge_event(td_fixture *fixture, size_t index, request *r, const tandem_event *event,
                        double tolerance)
{
    const double *want = r->reference->logprobs;
    uint32_t vocab = r->reference->net->spec.vocab, listed = index + 1 < REQUESTS ? vocab : 0;
    if (event->error)
        td_fixture_end(fixture, TD_VERDICT_ERROR, "%s", event->error->message);
    if ((uint32_t)event->token >= vocab || event->logprob_count != listed ||
        (++r->tokens == NEW_TOKENS) != (event->finish == TANDEM_FINISH_LENGTH))
        td_fixture_end(fixture, TD_VERDICT_WRONG, "request %zu: event %u is malformed", index,
                       r->tokens);
    if (r->is_in_doubt)
        return;

    for (const tandem_logprob *got = event->logprobs; got < event->logprobs + listed; got++) {
        if (!td_is_near(fixture, got->logprob, want[got->token], tolerance))
            td_fixture_end(
                fixture, TD_VERDICT_WRONG,
                "request %zu, step %u: the log-probability of token %d is %.6g, not %.6g "
                "within %.2g",
                index, r->tokens, got->token, got->logprob, want[got->token], tolerance);
    }
    for (uint32_t token = 0; token < vocab; token++) {
        if (want[token] > want[event->token] + 2 * tolerance)
            td_fixture_end(
                fixture, TD_VERDICT_WRONG,
                "request %zu, step %u: token %d was taken, though %u is likelier by %.3g", index,
                r->tokens, event->token, token, want[token] - want[event->token]);
    }
    conform_sequence_add(r->reference, (uint32_t)event->token);
    r->is_in_doubt = is_in_doubt(r->reference, tolerance);
}

static void play_model(td_fixture *fixture, const void *argument)
{
    const model_scene *scene = argument;
    int *descriptor = td_fixture_alloc(fixture, 1, sizeof(int));
    if ((*descriptor = memfd_create("model.gguf", MFD_CLOEXEC)) < 0)
        td_fixture_end(fixture, TD_VERDICT_ERROR, "cannot make a file in memory: %s",
                       strerror(errno));
    td_fixture_own(fixture, descriptor, close_file);
    const conform_network *net = conform_network_write(fixture, &scene->shape, *descriptor);
    double tolerance = tolerance_of(&fixture->dev->info, &scene->shape);
    request requests[REQUESTS];
    for (size_t i = 0; i < REQUESTS; i++) {
        requests[i] = (request){conform_sequence_make(fixture, net)};
        write_prompt(fixture, &requests[i], prompt_lengths[i], tolerance);
    }

    tandem_engine *engine =
        start_engine(fixture, scene, open_model(fixture, &scene->shape, net, *descriptor));
    for (size_t i = 0; i < REQUESTS; i++) {
        tandem_request_params params = {
            sizeof(params),      requests[i].prompt,
            prompt_lengths[i],   NEW_TOKENS,
            .ignore_eos = true,  .logprobs = i + 1 < REQUESTS ? scene->shape.vocab : 0,
            .user = &requests[i]};
        tandem_request_id id;
        td_fixture_must(fixture,
                        tandem_engine_submit(engine, &params, &id, &fixture->outcome->why));
    }
    for (size_t i = 0; i < REQUESTS * NEW_TOKENS; i++) {
        const tandem_event *event;
        td_fixture_must(fixture, tandem_engine_poll(engine, -1, &event, &fixture->outcome->why));
        request *r = event->user;
        judge_event(fixture, (size_t)(r - requests), r, event, tolerance);
    }
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(engine, &stats);
    bool must_use_cpu = strcmp(scene->schedule, "device-only") != 0;
    if (strcmp(scene->schedule, "auto") != 0 && (stats.host_attention_share > 0) != must_use_cpu)
        td_fixture_end(fixture, TD_VERDICT_WRONG, "the CPU did %.2g of the attention under %s",
                       stats.host_attention_share, scene->schedule);
}

static const char *const schedules[] = {"device-only", "split", "pipeline", "stride:2",
                                        "overlap",     "apex",  "auto"};

/* Under the first `count` schedules, and in the default setup under the first `default_count`. The
 * CPU has one pool, and so only the first. */
static void add_scenes(conform_suite *suite, const char *name, conform_shape shape, size_t count,
                       size_t default_count)
{
    for (size_t i = 0; i < (suite->info.kind == TD_DEVICE_CPU ? 1 : default_count); i++) {
        model_scene scene = {shape, schedules[i]};
        unsigned bears_on = CONFORM_MODEL | (i > 0 ? CONFORM_MAPPED : 0);
        conform_add(suite, i < count ? bears_on : CONFORM_SCHEDULE, play_model, &scene,
                    sizeof(scene), "model/%s/%s", name, scene.schedule);
    }
}

#define ALL TD_COUNT(schedules)

void conform_list_models(conform_suite *suite)
{
    /* clang-format off */
    static const struct {
        const char *name;
        size_t count, default_count;
        conform_shape shape;
    } models[] = {
        /*               schedules layers width ffn vocab context heads                experts */
        {"dense",          2,   2, {3,   72, 172, 200, 128, {4, 2, 64},              0, 0, "F16", "F32"}},
        {"quantised",      2,   2, {2,  256, 256, 200, 128, {4, 1, 64},              0, 0, "Q4_K", "Q6_K"}},
        {"q8_0 pages",     2,   2, {2,   64,  96, 200, 128, {2, 1, 128, TD_KV_Q8_0}, 0, 0, "Q4_0"}},
        {"mixture",        2,   2, {2,   64,  32, 200, 128, {2, 1, 64},              5, 2, "F16"}},
        {"mixed layers", ALL, ALL, {3,   72,  96, 200, 128, {4, 2, 64},              0, 0, "F16",
                                    .vary = conform_mix_layers}},
        {"recurrent",      2, ALL, {4,   64,  32, 200, 128, {4, 2, 64},              0, 0, "F16",
                                    .vary = conform_add_recurrence}},
        {"borrowed kv",    2, ALL, {4,   64,  32, 200, 128, {4, 2, 64},              0, 0, "F16",
                                    .vary = conform_add_borrowers, .has_biases = true}},
    };
    /* clang-format on */
    for (size_t i = 0; i < TD_COUNT(models); i++)
        add_scenes(suite, models[i].name, models[i].shape, models[i].count,
                   models[i].default_count);
}
