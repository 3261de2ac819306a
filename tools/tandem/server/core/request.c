#include "server/core/request.h"

#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "server/core/values.h"

/* In the engine: a reply's own state, and for each token that it may reach an id, a share of a page
 * table and a count for the penalties. */
#define REPLY_BYTES 4096U
#define RULES_BYTES 32768U
#define BREAKER_BYTES 8192U /* for DRY's */
#define BYTES_PER_STOP 40U
#define BYTES_PER_POSITION 5U
#define TALLY_BYTES_PER_POSITION 8U

void srv_request_reserve(srv_request *request, size_t prompt_count)
{
    request->prompts = cli_calloc(prompt_count, sizeof(srv_prompt));
}

static void copy_tokens(srv_prompt *prompt, const tandem_tokens *tokens)
{
    prompt->count = tokens->count;
    prompt->ids = cli_calloc(tokens->count, sizeof(int32_t));
    if (tokens->count)
        memcpy(prompt->ids, tokens->ids, tokens->count * sizeof(int32_t));
}

bool srv_request_add_text(srv_request *request, const srv_served *served, const char *text,
                          size_t length, srv_fault *fault)
{
    srv_prompt *prompt = &request->prompts[request->prompt_count++];
    cli_text_append(&prompt->text, text, length);
    tandem_tokens tokens;
    tandem_error err;
    if (tandem_model_tokenize(served->model, text, length, 0, &tokens, &err))
        return srv_blame(fault, &err, request->body, request->prompt_field);
    copy_tokens(prompt, &tokens);
    tandem_tokens_free(&tokens);
    return true;
}

bool srv_request_add_ids(srv_request *request, const srv_served *served, int32_t *ids, size_t count,
                         srv_fault *fault)
{
    srv_prompt *prompt = &request->prompts[request->prompt_count++];
    prompt->ids = ids;
    prompt->count = count;
    tandem_text text;
    tandem_error err;
    if (tandem_model_detokenize(served->model, ids, count, TANDEM_TOKENIZE_NO_SPECIAL, &text, &err))
        return srv_blame(fault, &err, request->body, request->prompt_field);
    cli_text_append(&prompt->text, text.text, text.text_len);
    tandem_text_free(&text);
    return true;
}

/* Of the last message's content, if the reply is to go on from it. */
static size_t continued_length(const json_t *conversation)
{
    if (!json_is_true(json_object_get(conversation, "continue_final_message")))
        return 0;
    const json_t *messages = json_object_get(conversation, "messages");
    const json_t *content =
        json_object_get(json_array_get(messages, json_array_size(messages) - 1), "content");
    size_t length = json_string_length(content);
    for (size_t i = 0; i < json_array_size(content); i++)
        length += json_string_length(json_object_get(json_array_get(content, i), "text"));
    return length;
}

bool srv_request_add_conversation(srv_request *request, const srv_served *served,
                                  json_t *conversation, const char *tools_field, srv_fault *fault)
{
    if (!srv_conversation_render(served, conversation, tools_field, &request->rendered, fault))
        return false;
    copy_tokens(&request->prompts[request->prompt_count++], &request->rendered.tokens);
    request->continued_len = continued_length(conversation);
    request->prompts[request->prompt_count - 1].shared_count =
        srv_conversation_shared_len(served, conversation, &request->rendered.tokens);
    return true;
}

bool srv_request_check_lengths(const srv_request *request, uint32_t context, srv_fault *fault)
{
    for (size_t i = 0; i < request->prompt_count; i++) {
        size_t count = request->prompts[i].count;
        if (count == 0)
            return srv_refuse(fault, request->prompt_field, "must have at least one token");
        if (count >= context) {
            srv_refuse(fault, request->prompt_field,
                       "came to %zu tokens, but the maximum context length is %u tokens, the reply "
                       "included; send less",
                       count, context);
            fault->code = "context_length_exceeded";
            return false;
        }
    }
    return true;
}

void srv_request_set_salt(srv_request *request, size_t key_number)
{
    if (key_number == 0 && !request->cache_salt)
        return;
    request->prefix_salt.size = 0;
    srv_print(&request->prefix_salt, "%zu:%s", key_number,
              request->cache_salt ? request->cache_salt : "");
    request->params.prefix_salt = request->prefix_salt.data;
}

static const char *grammar_of(const srv_request *request)
{
    return request->rules ? tandem_reply_rules_grammar(request->rules) : request->grammar;
}

/* A reply has a copy of each, and may hold back as much text as the longest. */
static uint64_t stop_bytes(const tandem_request_params *p)
{
    uint64_t bytes = 0, longest = 0;
    for (size_t i = 0; i < p->stop_count; i++) {
        uint64_t length = strlen(p->stop[i]);
        bytes += length + BYTES_PER_STOP;
        longest = length > longest ? length : longest;
    }
    return bytes + longest;
}

uint64_t srv_request_bytes(const srv_request *request, uint32_t context)
{
    const tandem_request_params *p = &request->params;
    bool has_penalties = (p->repetition_penalty != 0 && p->repetition_penalty != 1) ||
                         p->presence_penalty != 0 || p->frequency_penalty != 0 ||
                         p->dry_multiplier != 0;
    uint64_t per_position = BYTES_PER_POSITION + (has_penalties ? TALLY_BYTES_PER_POSITION : 0);
    uint64_t fixed = REPLY_BYTES + request->prefix_salt.size + stop_bytes(p);
    uint64_t bytes = request->rules ? RULES_BYTES : 0;
    if (grammar_of(request)) /* rules may keep its schemas again */
        bytes += 2 * strlen(grammar_of(request));
    for (size_t i = 0; i < request->prompt_count; i++) {
        const srv_prompt *prompt = &request->prompts[i];
        uint64_t length = prompt->count + p->max_tokens;
        if (p->max_tokens == 0 || length > context)
            length = context;
        uint64_t each = fixed + length * per_position +
                        (p->logit_bias_count + 2 * p->stop_token_count) * sizeof(tandem_logit_bias);
        if (p->dry_multiplier != 0)
            each += BREAKER_BYTES;
        if (p->prompt_logprobs_from) /* in the request, and again in its first event */
            each += 2 * prompt->count * (1 + p->logprobs) * sizeof(tandem_logprob);
        bytes += prompt->count * sizeof(int32_t) + 2 * prompt->text.size +
                 request->replies_per_prompt * each;
    }
    return bytes;
}

const char *srv_request_suspect(const srv_request *request)
{
    return grammar_of(request) ? request->grammar_field : request->prompt_field;
}

void srv_request_free(srv_request *request)
{
    for (size_t i = 0; i < request->prompt_count; i++) {
        free(request->prompts[i].ids);
        free(request->prompts[i].text.data);
    }
    free(request->prompts);
    free(request->grammar);
    free(request->prefix_salt.data);
    cli_sampling_free(&request->lists);
    tandem_reply_rules_destroy(request->rules);
    tandem_prompt_free(&request->rendered);
    json_decref(request->body);
}
