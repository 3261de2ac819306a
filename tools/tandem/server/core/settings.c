#include "server/core/settings.h"

#include <math.h>
#include <string.h>

#include "server/core/values.h"

#define MAX_SALT_BYTES 1024
#define REPEAT_LAST_N 64 /* the default of llama.cpp and Ollama */

/* Another's name for a field, and ours. */
static const char *const synonyms[][2] = {
    {"max_output_tokens", "max_tokens"},
    {"max_new_tokens", "max_tokens"},
    {"n_predict", "max_tokens"},
    {"num_predict", "max_tokens"},
    {"n_cmpl", "n"},
    {"stop_sequences", "stop"},
    {"reasoning_budget_tokens", "reasoning_budget"},
    {"thinking_budget_tokens", "reasoning_budget"},
    {"thinking_token_budget", "reasoning_budget"},
};

static void respell_reasoning(json_t *body)
{
    json_t *think = json_object_get(body, "think"), *reasoning = json_object_get(body, "reasoning"),
           *thinking = json_object_get(body, "thinking");
    srv_set_default(body, "reasoning_effort", json_object_get(reasoning, "effort"));
    srv_set_default(body, "reasoning_effort", json_is_string(think) ? think : NULL);
    srv_set_default(body, "reasoning_budget", json_object_get(reasoning, "max_tokens"));
    srv_set_default(body, "reasoning_budget", json_object_get(thinking, "budget_tokens"));

    json_t *thinks = json_is_boolean(think) ? think : json_object_get(reasoning, "enabled");
    if (thinking)
        thinks = json_boolean(!srv_is(json_object_get(thinking, "type"), "disabled"));
    if (cli_is_whole(json_object_get(body, "reasoning_budget"), 0, 0))
        thinks = json_false();
    if (!json_object_get(json_object_get(body, "chat_template_kwargs"), "enable_thinking"))
        srv_set_default(body, "enable_thinking", thinks);
}

/* The repeat_penalty of llama.cpp and Ollama has a window, and a window of 0 turns it off. */
static void respell_penalties(json_t *body)
{
    json_t *window = json_object_get(body, "repeat_last_n");
    if (cli_is_whole(window, 0, 0) && !json_object_get(body, "repetition_window"))
        srv_set(body, "repetition_penalty", json_integer(1));
    srv_set_default(body, "repetition_window", window);
    json_t *penalty = json_object_get(body, "repeat_penalty");
    if (penalty && !json_object_get(body, "repetition_penalty")) {
        srv_set_default(body, "repetition_penalty", penalty);
        if (!json_object_get(body, "repetition_window"))
            srv_set(body, "repetition_window", json_integer(REPEAT_LAST_N));
    }

    /* Front ends send these in any form while DRY is off. */
    if (json_number_value(json_object_get(body, "dry_multiplier")) == 0) {
        json_object_del(body, "dry_base");
        json_object_del(body, "dry_allowed_length");
        json_object_del(body, "dry_sequence_breakers");
    }
}

void srv_settings_respell(json_t *body)
{
    json_t *limit = json_object_get(body, "max_completion_tokens"), *value;
    if (limit)
        srv_set(body, "max_tokens", json_incref(limit));

    const char *key;
    json_t *options = json_object_get(body, "options");
    json_object_foreach (options, key, value)
        srv_set_default(body, key, value);
    for (size_t i = 0; i < sizeof(synonyms) / sizeof(synonyms[0]); i++)
        srv_set_default(body, synonyms[i][1], json_object_get(body, synonyms[i][0]));

    /* Ollama's -2 is "until the context is full", and everyone's seed of -1 is "any". */
    if (json_number_value(json_object_get(body, "max_tokens")) < 0)
        srv_set(body, "max_tokens", json_integer(-1));
    if (cli_is_whole(json_object_get(body, "seed"), -1, -1))
        json_object_del(body, "seed");
    respell_penalties(body);
    respell_reasoning(body);
}

static bool read_salt(srv_request *request, srv_fault *fault)
{
    const json_t *salt = json_object_get(request->body, "cache_salt");
    request->cache_salt = json_string_value(salt);
    size_t length = json_string_length(salt);
    if (salt && (length == 0 || length > MAX_SALT_BYTES || strlen(request->cache_salt) != length))
        return srv_refuse(fault, "cache_salt", "must have 1 to %d bytes, and no NUL",
                          MAX_SALT_BYTES);
    return true;
}

static bool check_stop_texts(const json_t *body, srv_fault *fault)
{
    const json_t *stops = json_object_get(body, "stop");
    size_t count = json_is_string(stops) ? 1 : json_array_size(stops);
    const char *field =
        stops == json_object_get(body, "stop_sequences") ? "stop_sequences" : "stop";
    for (size_t i = 0; i < count; i++) {
        cli_text stop = srv_text_of(json_is_string(stops) ? stops : json_array_get(stops, i));
        if (stop.size == 0 || stop.size > TANDEM_MAX_STOP_BYTES || strlen(stop.data) != stop.size)
            return srv_refuse(fault, field, "must have texts of 1 to %d bytes, and no NUL",
                              TANDEM_MAX_STOP_BYTES);
    }
    return true;
}

static bool check_stop_tokens(const tandem_request_params *p, const srv_served *served,
                              srv_fault *fault)
{
    uint32_t vocab = tandem_model_vocab_size(served->model);
    for (size_t i = 0; i < p->stop_token_count; i++) {
        if ((uint32_t)p->stop_tokens[i] >= vocab)
            return srv_refuse(fault, "stop_token_ids", "must be from 0 to %u", vocab - 1);
    }
    return true;
}

static bool read_sampling(srv_request *request, srv_fault *fault)
{
    json_t *body = request->body, *value;
    request->is_scoring = cli_is_whole(json_object_get(body, "max_tokens"), 0, 0);
    if (request->is_scoring)
        srv_set(body, "max_tokens", json_integer(1));

    tandem_request_params *p = &request->params;
    const char *key;
    tandem_error err;
    json_object_foreach (body, key, value) {
        bool is_respelled = strcmp(key, "max_completion_tokens") == 0;
        if (!is_respelled && cli_sampling_has(key) &&
            !cli_sampling_read(p, &request->lists, key, value, &err))
            return srv_blame(fault, &err, body, key);
    }
    for (size_t i = 0; i < p->logit_bias_count; i++) {
        if (p->logit_bias[i].bias < -100 || p->logit_bias[i].bias > 100)
            return srv_refuse(fault, "logit_bias", "must have values from -100 to 100");
    }

    /* A model that cannot be told not to think gets the least that there is. */
    const json_t *budget = json_object_get(body, "reasoning_budget");
    if (cli_is_whole(budget, 0, UINT32_MAX))
        p->reasoning_budget = (uint32_t)fmax(json_number_value(budget), 1);
    return true;
}

bool srv_settings_read(srv_request *request, const srv_served *served, cli_text body,
                       const srv_field *table, srv_client *client, srv_fault *fault)
{
    request->body = srv_parse(body, table, &client->ignored_fields, fault);
    if (!request->body)
        return false;
    srv_settings_respell(request->body);
    request->is_streamed = json_is_true(json_object_get(request->body, "stream"));
    request->replies_per_prompt = 1;
    request->params = served->defaults;
    request->params.seed = cli_random();
    request->params.max_tokens = 0;
    return read_salt(request, fault) && check_stop_texts(request->body, fault) &&
           read_sampling(request, fault) && check_stop_tokens(&request->params, served, fault);
}
