#include "server/openai/lookups.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/result.h"
#include "server/core/chat.h"
#include "server/core/conversation.h"
#include "server/core/settings.h"
#include "server/core/values.h"
#include "server/openai/read.h"
#include "server/openai/tables.h"

/* What templates know by that name, or null. */
static json_t *special_token(const tandem_model *model, const char *name)
{
    static const char request[] = "{\"messages\":[{\"role\":\"user\",\"content\":\"\"}]}";
    char source[32];
    snprintf(source, sizeof(source), "{{ %s }}", name);
    tandem_chat *chat = NULL;
    tandem_prompt prompt = {0};
    if (!tandem_chat_create(model, name, source, strlen(source), &chat, NULL))
        tandem_chat_render(chat, request, strlen(request), &prompt, NULL);
    json_t *token = prompt.text_len ? cli_json_text(prompt.text) : json_null();
    tandem_prompt_free(&prompt);
    tandem_chat_destroy(chat);
    return token;
}

json_t *srv_tokenizer_info(const srv_served *served)
{
    const tandem_chat *chat = served->template.chat;
    size_t length;
    return srv_pack("{sososo?sI}", "bos_token", special_token(served->model, "bos_token"),
                    "eos_token", special_token(served->model, "eos_token"), "chat_template",
                    chat ? cli_json_text(tandem_chat_source(chat, &length)) : NULL,
                    "model_max_length", (json_int_t)served->context);
}

static bool tokenize(const srv_served *served, json_t *request, tandem_prompt *out,
                     srv_fault *fault)
{
    static const char *const for_chat[] = {"messages", "tools", "chat_template_kwargs",
                                           "add_generation_prompt"};
    const json_t *text = json_object_get(request, "prompt"),
                 *marks = json_object_get(request, "add_special_tokens");
    if (!text && !json_object_get(request, "messages"))
        return srv_refuse(fault, "prompt", "or messages is required");
    if (!text && marks)
        return srv_refuse(fault, "add_special_tokens", "goes with prompt, not with messages");
    if (!text) {
        srv_chat_tidy(json_object_get(request, "messages"));
        return srv_openai_respell(request, fault) &&
               srv_conversation_render(served, request, "tools", out, fault);
    }
    for (size_t i = 0; i < sizeof(for_chat) / sizeof(for_chat[0]); i++) {
        if (json_object_get(request, for_chat[i]))
            return srv_refuse(fault, for_chat[i], "cannot go with prompt");
    }
    tandem_error err;
    return !tandem_model_tokenize(served->model, json_string_value(text), json_string_length(text),
                                  json_is_false(marks) ? TANDEM_TOKENIZE_NO_BOS : 0, &out->tokens,
                                  &err) ||
           srv_blame(fault, &err, NULL, "prompt");
}

void srv_tokenize(const srv_served *served, srv_names *ignored, cli_text body, cli_text *out,
                  srv_fault *fault)
{
    json_t *request = srv_parse(body, srv_tokenize_fields, ignored, fault);
    if (request)
        srv_settings_respell(request);
    tandem_prompt prompt = {0};
    if (request && tokenize(served, request, &prompt, fault)) {
        srv_print(out, "{\"count\":%zu,\"max_model_len\":%u,\"tokens\":[", prompt.tokens.count,
                  served->context);
        for (size_t i = 0; i < prompt.tokens.count; i++)
            srv_print(out, i ? ",%d" : "%d", prompt.tokens.ids[i]);
        srv_print(out, "]}");
    }
    tandem_prompt_free(&prompt);
    json_decref(request);
}

json_t *srv_detokenize(const srv_served *served, srv_names *ignored, cli_text body,
                       srv_fault *fault)
{
    json_t *request = srv_parse(body, srv_detokenize_fields, ignored, fault), *reply = NULL;
    if (!request)
        return NULL;
    const json_t *list = json_object_get(request, "tokens");
    unsigned flags = json_is_true(json_object_get(request, "skip_special_tokens"))
                         ? TANDEM_TOKENIZE_NO_SPECIAL
                         : 0;
    int32_t *ids = cli_read_ids(list);
    tandem_text text = {0};
    tandem_error err;
    if (!ids)
        srv_refuse(fault, "tokens", "must be a list of token ids");
    else if (tandem_model_detokenize(served->model, ids, json_array_size(list), flags, &text, &err))
        srv_blame(fault, &err, NULL, "tokens");
    else
        reply = srv_pack("{ss%}", "prompt", text.text, text.text_len);
    tandem_text_free(&text);
    free(ids);
    json_decref(request);
    return reply;
}
