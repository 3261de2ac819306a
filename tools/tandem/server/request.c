#include "server/request.h"

#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "server/conversation.h"
#include "server/shape.h"
#include "server/tables.h"
#include "server/values.h"

static uint32_t count_of(const srv_request *order, const char *key, uint32_t fallback)
{
    const json_t *value = json_object_get(order->json, key);
    return value ? (uint32_t)json_number_value(value) : fallback;
}

static bool is_set(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static bool read_sampling(srv_request *order, const srv_served *served, srv_fault *fault)
{
    tandem_request_params *p = &order->params;
    *p = served->defaults;
    p->seed = cli_random();
    p->max_tokens = order->is_chat ? 0 : 16;
    order->is_scoring = count_of(order, "max_tokens", 1) == 0;
    if (order->is_scoring)
        srv_set(order->json, "max_tokens", json_integer(1));
    if (json_object_get(order->json, "max_completion_tokens"))
        json_object_del(order->json, "max_tokens");

    const char *key;
    json_t *value;
    tandem_error err;
    json_object_foreach (order->json, key, value) {
        if (cli_sampling_has(key) && !cli_sampling_read(p, &order->lists, key, value, &err))
            return srv_blame(fault, &err, order->json, key);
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

static void take_tokens(srv_prompt *prompt, const tandem_tokens *tokens)
{
    prompt->count = tokens->count;
    prompt->ids = cli_calloc(tokens->count, sizeof(int32_t));
    if (tokens->count)
        memcpy(prompt->ids, tokens->ids, tokens->count * sizeof(int32_t));
}

static bool read_prompt(srv_prompt *prompt, const json_t *json, const tandem_model *model,
                        tandem_error *err)
{
    if (json_is_string(json)) {
        tandem_tokens tokens;
        cli_text_append(&prompt->text, json_string_value(json), json_string_length(json));
        bool is_valid =
            !tandem_model_tokenize(model, prompt->text.data, prompt->text.size, 0, &tokens, err);
        take_tokens(prompt, &tokens);
        tandem_tokens_free(&tokens);
        return is_valid;
    }
    prompt->ids = cli_read_ids(json);
    prompt->count = json_array_size(json);
    if (!prompt->ids)
        return cli_refuse(err, "prompt must be a string, a list of token ids, or a list of either");
    tandem_text text;
    if (tandem_model_detokenize(model, prompt->ids, prompt->count, TANDEM_TOKENIZE_NO_SPECIAL,
                                &text, err))
        return false;
    cli_text_append(&prompt->text, text.text, text.text_len);
    tandem_text_free(&text);
    return true;
}

static bool read_completion(srv_request *order, const srv_served *served, srv_fault *fault)
{
    const json_t *json = order->json, *prompt = json_object_get(json, "prompt");
    order->echoes = is_set(json, "echo");
    order->has_logprobs = json_object_get(json, "logprobs") != NULL;
    order->top_logprobs = count_of(order, "logprobs", 0);
    order->best_of = count_of(order, "best_of", 0) ? count_of(order, "best_of", 0) : order->n;
    if (json_string_length(json_object_get(json, "suffix")))
        return srv_refuse(
            fault, "suffix",
            "is not supported; write the model's own markers for filling in into the prompt");
    if (order->best_of < order->n || (order->best_of > order->n && order->is_streamed))
        return srv_refuse(fault, "best_of", "must be at least n, and in a stream equal to it");

    bool is_list = json_array_size(prompt) && !json_is_number(json_array_get(prompt, 0));
    size_t count = is_list ? json_array_size(prompt) : 1;
    if (count * order->best_of > SRV_MAX_REPLIES)
        return srv_refuse(fault, "prompt", "asks for %zu replies, of at most %d; split the request",
                          count * order->best_of, SRV_MAX_REPLIES);
    order->prompts = cli_calloc(count, sizeof(srv_prompt));
    for (tandem_error err; order->prompt_count < count;) {
        size_t i = order->prompt_count++;
        if (!read_prompt(&order->prompts[i], is_list ? json_array_get(prompt, i) : prompt,
                         served->model, &err))
            return srv_blame(fault, &err, json, "prompt");
    }
    return true;
}

static bool ends_in(const tandem_prompt *prompt, const char *text)
{
    size_t end = prompt->text_len, length = strlen(text);
    while (end && (prompt->text[end - 1] == '\n' || prompt->text[end - 1] == ' '))
        end--;
    return end >= length && memcmp(prompt->text + end - length, text, length) == 0;
}

static bool read_chat(srv_request *order, const srv_served *served, srv_fault *fault)
{
    const json_t *json = order->json, *modalities = json_object_get(json, "modalities");
    order->has_logprobs = is_set(json, "logprobs");
    order->top_logprobs = count_of(order, "top_logprobs", 0);
    order->uses_functions = json_array_size(json_object_get(json, "functions")) > 0;
    if (order->top_logprobs && !order->has_logprobs)
        return srv_refuse(fault, "top_logprobs", "needs logprobs to be true");
    if (modalities &&
        (json_array_size(modalities) != 1 || !srv_is(json_array_get(modalities, 0), "text")))
        return srv_refuse(fault, "modalities", "must be [\"text\"] here");

    tandem_prompt prompt;
    if (!srv_conversation_render(served, order->json, &prompt, fault))
        return false;
    order->prompts = cli_calloc(order->prompt_count = 1, sizeof(srv_prompt));
    take_tokens(order->prompts, &prompt.tokens);
    order->rules.thinking = ends_in(&prompt, SRV_THINK) ? SRV_IS_THINKING
                            : served->can_think && !ends_in(&prompt, SRV_THINK_END)
                                ? SRV_MAY_THINK
                                : SRV_NO_THINKING;
    tandem_prompt_free(&prompt);
    return srv_shape_reply(order, served->form, fault);
}

static bool check_lengths(const srv_request *order, uint32_t context, srv_fault *fault)
{
    const char *param = order->is_chat ? "messages" : "prompt";
    for (const srv_prompt *p = order->prompts; p < order->prompts + order->prompt_count; p++) {
        if (p->count == 0)
            return srv_refuse(fault, param, "must have at least one token");
        if (p->count >= context) {
            srv_refuse(fault, param,
                       "came to %zu tokens, but the maximum context length is %u tokens, the reply "
                       "included; send less",
                       p->count, context);
            fault->code = "context_length_exceeded";
            return false;
        }
    }
    return true;
}

bool srv_request_read(srv_request *order, const srv_served *served, bool is_chat, cli_text body,
                      srv_fault *fault)
{
    *order = (srv_request){.is_chat = is_chat};
    order->json = srv_parse(body, is_chat ? srv_chat_fields : srv_completion_fields, fault);
    if (!order->json)
        return false;
    order->is_streamed = is_set(order->json, "stream");
    order->wants_usage = is_set(json_object_get(order->json, "stream_options"), "include_usage");
    order->n = order->best_of = count_of(order, "n", 1);
    if (!read_sampling(order, served, fault) ||
        !(is_chat ? read_chat : read_completion)(order, served, fault))
        return false;
    order->params.grammar = order->grammar;
    if (order->has_logprobs || order->best_of > order->n)
        order->params.logprobs = order->top_logprobs ? order->top_logprobs : 1;
    order->params.prompt_logprobs_from = order->echoes && order->has_logprobs;
    return check_lengths(order, served->context, fault);
}

void srv_request_free(srv_request *order)
{
    for (size_t i = 0; i < order->prompt_count; i++) {
        free(order->prompts[i].ids);
        free(order->prompts[i].text.data);
    }
    free(order->prompts);
    free(order->grammar);
    cli_sampling_free(&order->lists);
    json_decref(order->rules.openers);
    json_decref(order->json);
}

const char *srv_request_suspect(const srv_request *order)
{
    if (!order->grammar)
        return order->is_chat ? "messages" : "prompt";
    return json_object_get(order->json, "response_format") ? "response_format"
           : order->uses_functions                         ? "functions"
                                                           : "tools";
}
