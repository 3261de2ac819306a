#include "server/openai/read.h"

#include <string.h>

#include "common/cli.h"
#include "server/core/values.h"
#include "server/openai/tables.h"

#define MAX_SALT_BYTES 1024
#define COMPLETION_MAX_TOKENS 16 /* the specification's default; a chat has none */

static uint32_t count_of(const json_t *body, const char *key, uint32_t fallback)
{
    const json_t *value = json_object_get(body, key);
    return value ? (uint32_t)json_number_value(value) : fallback;
}

static bool is_set(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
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

static bool read_sampling(srv_request *request, srv_fault *fault)
{
    json_t *body = request->body, *value;
    request->is_scoring = count_of(body, "max_tokens", 1) == 0;
    if (request->is_scoring)
        srv_set(body, "max_tokens", json_integer(1));
    if (json_object_get(body, "max_completion_tokens"))
        json_object_del(body, "max_tokens");

    tandem_request_params *p = &request->params;
    const char *key;
    tandem_error err;
    json_object_foreach (body, key, value) {
        if (cli_sampling_has(key) && !cli_sampling_read(p, &request->lists, key, value, &err))
            return srv_blame(fault, &err, body, key);
    }
    for (size_t i = 0; i < p->stop_count; i++) {
        if (!*p->stop[i] || strlen(p->stop[i]) > TANDEM_MAX_STOP_BYTES)
            return srv_refuse(fault, "stop", "must have texts of 1 to %d bytes",
                              TANDEM_MAX_STOP_BYTES);
    }
    for (size_t i = 0; i < p->logit_bias_count; i++) {
        if (p->logit_bias[i].bias < -100 || p->logit_bias[i].bias > 100)
            return srv_refuse(fault, "logit_bias", "must have values from -100 to 100");
    }
    return true;
}

static bool read_prompt(const srv_served *served, const json_t *prompt, srv_request *request,
                        srv_fault *fault)
{
    if (json_is_string(prompt))
        return srv_request_add_text(request, served, json_string_value(prompt),
                                    json_string_length(prompt), fault);
    int32_t *ids = cli_read_ids(prompt);
    if (!ids)
        return srv_refuse(fault, "prompt",
                          "must be a string, a list of token ids, or a list of either");
    return srv_request_add_ids(request, served, ids, json_array_size(prompt), fault);
}

static bool read_completion(const srv_served *served, srv_request *request,
                            srv_openai_options *options, srv_fault *fault)
{
    const json_t *body = request->body, *prompt = json_object_get(body, "prompt");
    request->prompt_field = "prompt";
    options->echoes = is_set(body, "echo");
    options->has_logprobs = json_object_get(body, "logprobs") != NULL;
    options->top_logprobs = count_of(body, "logprobs", 0);
    if (json_string_length(json_object_get(body, "suffix")))
        return srv_refuse(
            fault, "suffix",
            "is not supported; write the model's own markers for filling in into the prompt");

    uint32_t best_of = count_of(body, "best_of", 0);
    if (best_of == 0)
        best_of = options->n;
    if (best_of < options->n || (best_of > options->n && request->is_streamed))
        return srv_refuse(fault, "best_of", "must be at least n, and in a stream equal to it");
    request->replies_per_prompt = best_of;

    bool is_list = json_array_size(prompt) && !json_is_number(json_array_get(prompt, 0));
    size_t count = is_list ? json_array_size(prompt) : 1;
    if (count * best_of > SRV_MAX_REPLIES)
        return srv_refuse(fault, "prompt", "asks for %zu replies, of at most %d; split the request",
                          count * best_of, SRV_MAX_REPLIES);
    srv_request_reserve(request, count);
    for (size_t i = 0; i < count; i++) {
        if (!read_prompt(served, is_list ? json_array_get(prompt, i) : prompt, request, fault))
            return false;
    }
    return true;
}

static bool read_chat(const srv_served *served, srv_request *request, srv_openai_options *options,
                      srv_fault *fault)
{
    json_t *body = request->body;
    options->has_logprobs = is_set(body, "logprobs");
    options->top_logprobs = count_of(body, "top_logprobs", 0);
    options->uses_functions = json_array_size(json_object_get(body, "functions")) > 0;
    if (options->top_logprobs && !options->has_logprobs)
        return srv_refuse(fault, "top_logprobs", "needs logprobs to be true");
    const json_t *modalities = json_object_get(body, "modalities");
    if (modalities &&
        (json_array_size(modalities) != 1 || !srv_is(json_array_get(modalities, 0), "text")))
        return srv_refuse(fault, "modalities", "must be [\"text\"] here");

    const char *tools_field = options->uses_functions ? "functions" : "tools";
    request->prompt_field = "messages";
    request->grammar_field =
        json_object_get(body, "response_format") ? "response_format" : tools_field;
    request->replies_per_prompt = options->n;
    srv_request_reserve(request, 1);
    return srv_openai_respell(body, fault) &&
           srv_request_add_conversation(request, served, body, tools_field, fault) &&
           srv_openai_read_shape(request, served, options->uses_functions, fault);
}

bool srv_openai_read(const srv_served *served, cli_text body, srv_request *request,
                     srv_openai_options *options, srv_fault *fault)
{
    bool is_chat = options->is_chat;
    request->body = srv_parse(body, is_chat ? srv_chat_fields : srv_completion_fields, fault);
    if (!request->body)
        return false;
    request->is_streamed = is_set(request->body, "stream");
    options->wants_usage =
        is_set(json_object_get(request->body, "stream_options"), "include_usage");
    options->n = count_of(request->body, "n", 1);

    tandem_request_params *params = &request->params;
    *params = served->defaults;
    params->seed = cli_random();
    params->max_tokens = is_chat ? 0 : COMPLETION_MAX_TOKENS;
    if (!read_salt(request, fault) || !read_sampling(request, fault))
        return false;
    bool is_read = is_chat ? read_chat(served, request, options, fault)
                           : read_completion(served, request, options, fault);

    /* The best replies are those with the highest mean log-probability. */
    if (options->has_logprobs || request->replies_per_prompt > options->n)
        params->logprobs = options->top_logprobs ? options->top_logprobs : 1;
    if (options->echoes && options->has_logprobs)
        params->prompt_logprobs_from = 1;
    return is_read;
}
