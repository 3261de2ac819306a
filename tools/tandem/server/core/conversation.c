#include "server/core/conversation.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "server/core/values.h"

void srv_call_id(bool is_short, uint64_t bits, char id[SRV_CALL_ID_SIZE])
{
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    id = stpcpy(id, is_short ? "" : "call_");
    for (int i = 0; i < (is_short ? 9 : 11); i++, bits /= sizeof(digits) - 1)
        *id++ = digits[bits % (sizeof(digits) - 1)];
    *id = '\0';
}

/* Some templates take only ids of their own kind, and a conversation may have begun elsewhere. */
static void fit_id(bool is_short, json_t *holder, const char *key)
{
    const char *given = json_string_value(json_object_get(holder, key));
    if (given && !is_short)
        return;
    uint64_t hash = 0xCBF29CE484222325U;
    bool fits = given && strlen(given) == 9;
    for (const char *c = given ? given : ""; *c; c++) {
        hash = (hash ^ (uint8_t)*c) * 0x100000001B3U;
        fits = fits && isalnum((uint8_t)*c);
    }
    char id[SRV_CALL_ID_SIZE];
    srv_call_id(is_short, hash, id);
    if (!fits)
        srv_set(holder, key, json_string(id));
}

static bool fit_message(const srv_served *served, json_t *message, size_t index, srv_fault *fault)
{
    unsigned features = tandem_syntax_features(served->template.syntax);
    bool has_short_ids = features & TANDEM_SYNTAX_SHORT_IDS;
    if (srv_is(json_object_get(message, "role"), "tool"))
        fit_id(has_short_ids, message, "tool_call_id");

    const json_t *calls = json_object_get(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++)
        fit_id(has_short_ids, json_array_get(calls, i), "id");
    if (json_array_size(calls) == 0 || (features & TANDEM_SYNTAX_SHOWS_CALLS))
        return true;
    char path[64];
    snprintf(path, sizeof(path), "messages[%zu].tool_calls", index);
    return srv_refuse(
        fault, path,
        "have no place in the chat template; start the server with a --chat-template that has one");
}

static bool check_variables(const cli_template *template, json_t *conversation,
                            const char *tools_field, srv_fault *fault)
{
    const json_t *effort = json_object_get(conversation, "reasoning_effort");
    const json_t *variables = json_object_get(conversation, "chat_template_kwargs");
    if (effort && !tandem_chat_uses(template->chat, "reasoning_effort") &&
        !json_object_get(conversation, "enable_thinking") &&
        !json_object_get(variables, "enable_thinking"))
        srv_set(conversation, "enable_thinking", json_boolean(!srv_is(effort, "none")));
    if (json_array_size(json_object_get(conversation, "documents")) &&
        !tandem_chat_uses(template->chat, "documents"))
        return srv_refuse(fault, "documents", "have no place in this model's chat template");
    if (cli_template_drops_tools(template, conversation))
        return srv_refuse(fault, tools_field,
                          "have no place in the chat template; start the server with a "
                          "--chat-template that has one");
    return true;
}

bool srv_conversation_render(const srv_served *served, json_t *conversation,
                             const char *tools_field, tandem_prompt *out, srv_fault *fault)
{
    if (!served->template.chat)
        return srv_refuse(fault, "messages",
                          "need a chat template, and this model has none that works; send a "
                          "prompt, or start the server with --chat-template");
    if (!check_variables(&served->template, conversation, tools_field, fault))
        return false;
    const json_t *messages = json_object_get(conversation, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (!fit_message(served, json_array_get(messages, i), i, fault))
            return false;
    }
    tandem_error err;
    return cli_template_render(&served->template, conversation, out, &err) ||
           srv_blame(fault, &err, conversation, "messages");
}

/* Templates put the instructions in different places, so the end is found by rendering other words
 * of the user's. */
size_t srv_conversation_shared_len(const srv_served *served, json_t *conversation,
                                   const tandem_tokens *rendered)
{
    const json_t *messages = json_object_get(conversation, "messages");
    json_t *opening = srv_pack("[]");
    bool has_user = false, has_reply = false;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        has_user = has_user || srv_is(json_object_get(message, "role"), "user");
        has_reply = has_reply || srv_is(json_object_get(message, "role"), "assistant");
        if (!has_user)
            srv_append(opening, json_incref(message));
    }
    bool has_start =
        json_array_size(opening) > 0 || json_array_size(json_object_get(conversation, "tools")) > 0;
    srv_append(opening, srv_pack("{ssss}", "role", "user", "content", "~"));
    json_t *other = json_copy(conversation);
    srv_set(other, "messages", opening);

    size_t count = 0;
    tandem_prompt prompt = {0};
    tandem_error unused;
    if (has_start && !has_reply &&
        cli_template_render(&served->template, other, &prompt, &unused)) {
        while (count < prompt.tokens.count && count < rendered->count &&
               prompt.tokens.ids[count] == rendered->ids[count])
            count++;
    }
    tandem_prompt_free(&prompt);
    json_decref(other);
    return count;
}
