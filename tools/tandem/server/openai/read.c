#include "server/openai/read.h"

#include "common/cli.h"
#include "server/core/format.h"
#include "server/core/settings.h"
#include "server/core/values.h"
#include "server/openai/tables.h"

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

/* The echo is then of the tokens. */
static bool add_without_bos(const srv_served *served, cli_text text, srv_request *request,
                            srv_fault *fault)
{
    tandem_tokens tokens;
    tandem_error err;
    if (tandem_model_tokenize(served->model, text.data, text.size, TANDEM_TOKENIZE_NO_BOS, &tokens,
                              &err))
        return srv_blame(fault, &err, request->body, "prompt");
    size_t count = tokens.count;
    int32_t *ids = cli_calloc(count, sizeof(int32_t));
    for (size_t i = 0; i < count; i++)
        ids[i] = tokens.ids[i];
    tandem_tokens_free(&tokens);
    return srv_request_add_ids(request, served, ids, count, fault);
}

static bool read_prompt(const srv_served *served, const json_t *prompt, srv_request *request,
                        srv_fault *fault)
{
    if (json_is_string(prompt) &&
        json_is_false(json_object_get(request->body, "add_special_tokens")))
        return add_without_bos(served, srv_text_of(prompt), request, fault);
    if (json_is_string(prompt))
        return srv_request_add_text(request, served, json_string_value(prompt),
                                    json_string_length(prompt), fault);
    int32_t *ids = cli_read_ids(prompt);
    if (!ids)
        return srv_refuse(fault, "prompt",
                          "must be a string, a list of token ids, or a list of either");
    return srv_request_add_ids(request, served, ids, json_array_size(prompt), fault);
}

/* A completion has no reasoning and no calls, so its format is its whole grammar. */
static bool read_format(srv_request *request, srv_fault *fault)
{
    srv_shape shape = {0};
    if (!srv_format_read(request, &shape, fault))
        return false;
    json_t *part = srv_shape_answer(&shape);
    cli_text grammar = {0};
    if (part)
        srv_write_exact(&grammar, part, JSON_COMPACT);
    request->grammar = grammar.data;
    return true;
}

static bool read_completion(const srv_served *served, srv_request *request,
                            srv_openai_options *options, srv_fault *fault)
{
    const json_t *body = request->body, *prompt = json_object_get(body, "prompt");
    request->prompt_field = "prompt";
    if (!json_object_get(body, "max_tokens"))
        request->params.max_tokens = COMPLETION_MAX_TOKENS;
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
    return read_format(request, fault);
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

    if (request->is_scoring)
        return srv_refuse(fault,
                          json_object_get(body, "max_completion_tokens") ? "max_completion_tokens"
                                                                         : "max_tokens",
                          "must be at least 1, or -1 for no limit");

    request->prompt_field = "messages";
    request->replies_per_prompt = options->n;
    return srv_openai_respell(body, fault) &&
           srv_openai_read_chat(request, served, options->uses_functions, fault);
}

bool srv_openai_read(const srv_served *served, srv_client *client, cli_text body,
                     srv_request *request, srv_openai_options *options, srv_fault *fault)
{
    bool is_chat = options->is_chat;
    if (!srv_settings_read(request, served, body, is_chat ? srv_chat_fields : srv_completion_fields,
                           client, fault))
        return false;
    const json_t *stream_options = json_object_get(request->body, "stream_options");
    options->wants_usage = is_set(stream_options, "include_usage");
    options->wants_running_usage = is_set(stream_options, "continuous_usage_stats");
    options->keeps_stop = is_set(request->body, "include_stop_str_in_output");
    options->n = count_of(request->body, "n", 1);

    tandem_request_params *params = &request->params;
    bool is_read = is_chat ? read_chat(served, request, options, fault)
                           : read_completion(served, request, options, fault);

    /* The best replies are those with the highest mean log-probability. */
    if (options->has_logprobs || request->replies_per_prompt > options->n)
        params->logprobs = options->top_logprobs ? options->top_logprobs : 1;
    if (options->echoes && options->has_logprobs)
        params->prompt_logprobs_from = 1;
    return is_read;
}
