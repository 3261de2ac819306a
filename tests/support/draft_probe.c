#include "support/draft_probe.h"

#include "engine/backends.h"
#include "engine/engine.h"
#include "exec/timeline.h"
#include "os/thread.h"
#include "support/test.h"

static struct {
    const td_exec_memory *memory;
    const td_source_calls *real;
    td_source_calls calls;
    bool shows_logits;
    json_t *drafts;
} watch;

static uint32_t number(const json_t *object, const char *key)
{
    return (uint32_t)json_integer_value(json_object_get(object, key));
}

static const char *text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static json_t *list_of(const int32_t *tokens, uint32_t count)
{
    json_t *list = json_array();
    for (uint32_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(tokens[i]));
    return list;
}

static json_t *latest_logits(void)
{
    const td_site *site = &watch.memory->sites[td_main_site(&watch.memory->placement)];
    td_span row = td_rows_range(site->at.rows[TD_ACT_LOGITS], 0, 1);
    td_span to = site->host_logits.span;
    if (to.buffer) {
        td_copy copy = {row.buffer, to.buffer, row.offset, to.offset, row.size};
        td_ticket done;
        CHECK_OK(
            td_device_copy(site->device, TD_QUEUE_COMPUTE, &copy, 1, (td_ticket){0}, &done, &err));
        CHECK_OK(td_device_wait(site->device, done, TD_FOREVER, &err));
    }
    const float *logits = td_span_mapped(to.buffer ? to : row);
    json_t *list = json_array();
    for (uint32_t i = 0; i < watch.memory->spec->vocab; i++)
        json_array_append_new(list, json_real(logits[i]));
    return list;
}

static tandem_status draft(void *self, const td_draft_job *jobs, uint32_t count, tandem_error *why)
{
    if (!watch.shows_logits)
        TD_TRY(watch.real->draft(self, jobs, count, why));
    for (const td_draft_job *job = jobs; job < jobs + count; job++) {
        const td_sequence *s = job->draftee->sequence;
        if (watch.shows_logits)
            TD_TRY(watch.real->draft(self, job, 1, why));
        json_array_append_new(watch.drafts,
                              json_pack("{sososo*}", "text", list_of(s->tokens, s->request.known),
                                        "tokens", list_of(s->tokens + s->request.known, job->count),
                                        "logits", watch.shows_logits ? latest_logits() : NULL));
    }
    return TANDEM_OK;
}

static void start_watching(void *user, td_runner *runner)
{
    (void)user;
    td_draft_source *sources = runner->drafting.sources, *source = &sources[TD_SOURCE_MODEL];
    sources[TD_SOURCE_GRAMMAR].calls = sources[TD_SOURCE_LOOKUP].calls = NULL;
    if (!source->calls)
        return;
    watch.memory = runner->drafter.memory;
    watch.real = source->calls;
    watch.calls = *source->calls;
    watch.calls.draft = draft;
    source->calls = &watch.calls;
}

static tandem_engine *start(const tandem_model *model, const json_t *input)
{
    tandem_engine_params params = {.size = sizeof(params),
                                   .device = text(input, "device"),
                                   .schedule = text(input, "schedule"),
                                   .device_kv_tokens = number(input, "device_kv_tokens"),
                                   .host_kv_tokens = number(input, "host_kv_tokens"),
                                   .draft = text(input, "draft"),
                                   .draft_device = text(input, "draft_device")};
    td_override override = {.verifies_all = true, .inspect = start_watching};
    td_setup *setup = test_alloc(1, sizeof(*setup));
    setup->params = params;
    CHECK_OK(td_setup_list(setup, &override.devices, &err));
    tandem_engine *engine;
    CHECK_OK(td_engine_create_with(model, &params, &override, &engine, &err));
    return engine;
}

static void submit(tandem_engine *engine, const json_t *request, json_t *replies)
{
    const json_t *prompt = json_object_get(request, "prompt");
    int32_t *tokens = test_alloc(json_array_size(prompt), sizeof(int32_t));
    for (size_t i = 0; i < json_array_size(prompt); i++)
        tokens[i] = (int32_t)json_integer_value(json_array_get(prompt, i));
    json_t *reply = json_pack("{s[]s[]si}", "tokens", "logprobs", "cancel_after",
                              number(request, "cancel_after"));
    json_array_append_new(replies, reply);
    tandem_request_params params = {
        .size = sizeof(params),
        .prompt = tokens,
        .prompt_len = json_array_size(prompt),
        .max_tokens = number(request, "max_tokens"),
        .ignore_eos = true,
        .logprobs = number(request, "logprobs"),
        .temperature = (float)json_number_value(json_object_get(request, "temperature")),
        .seed = json_array_size(replies),
        .user = reply};
    tandem_request_id id;
    CHECK_OK(tandem_engine_submit(engine, &params, &id, &err));
}

/* Returns whether the event ends its request. */
static bool take_event(tandem_engine *engine)
{
    const tandem_event *event;
    CHECK_OK(tandem_engine_poll(engine, -1, &event, &err));
    CHECK(!event->error, "%s", event->error->message);
    json_t *reply = event->user, *tokens = json_object_get(reply, "tokens");
    if (event->token >= 0) {
        json_array_append_new(tokens, json_integer(event->token));
        json_array_append_new(json_object_get(reply, "logprobs"), json_real(event->logprob));
        json_object_set_new(reply, "reused", json_integer(event->reused_prompt_tokens));
        if (json_array_size(tokens) == number(reply, "cancel_after"))
            tandem_engine_cancel(engine, event->request);
    }
    return event->finish != TANDEM_FINISH_NONE;
}

void draft_probe(void)
{
    json_t *input = json_loadf(stdin, 0, NULL), *replies = json_array();
    const json_t *waves = json_object_get(input, "waves");
    watch.shows_logits = json_is_true(json_object_get(input, "shows_logits"));
    watch.drafts = json_array();
    tandem_model *model;
    CHECK_OK(tandem_model_open(text(input, "model"), &model, &err));
    tandem_engine *engine = start(model, input);
    for (size_t i = 0; i < json_array_size(waves); i++) {
        const json_t *wave = json_array_get(waves, i);
        for (size_t j = 0; j < json_array_size(wave); j++)
            submit(engine, json_array_get(wave, j), replies);
        for (size_t ended = 0; ended < json_array_size(wave);)
            ended += take_event(engine);
    }
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(engine, &stats);
    tandem_engine_destroy(engine);
    tandem_model_close(model);
    json_t *output =
        json_pack("{sososIsIsIsf}", "replies", replies, "drafts", watch.drafts, "drafted",
                  (json_int_t)stats.drafted_tokens, "accepted", (json_int_t)stats.accepted_tokens,
                  "preemptions", (json_int_t)stats.preemptions, "host_attention_share",
                  stats.host_attention_share);
    json_dumpf(output, stdout, 0);
    json_decref(output);
    json_decref(input);
}
