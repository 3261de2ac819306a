#include "server/conversation.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "server/values.h"

static json_t *as_tool(json_t *function)
{
    return srv_pack("{sssO}", "type", "function", "function", function);
}

static bool respell_functions(json_t *request, srv_fault *fault)
{
    json_t *functions = json_object_get(request, "functions"),
           *choice = json_object_get(request, "function_call");
    if (json_array_size(functions) == 0)
        return !json_is_object(choice) || srv_refuse(fault, "function_call", "needs functions");
    if (json_array_size(json_object_get(request, "tools")) ||
        json_object_get(request, "tool_choice"))
        return srv_refuse(fault, "functions",
                          "cannot go with tools or tool_choice; use only those");
    json_t *tools = srv_pack("[]");
    for (size_t i = 0; i < json_array_size(functions); i++)
        srv_append(tools, as_tool(json_array_get(functions, i)));
    srv_set(request, "tools", tools);
    srv_set(request, "parallel_tool_calls", json_false());
    if (choice)
        srv_set(request, "tool_choice",
                json_is_object(choice) ? as_tool(choice) : json_incref(choice));
    return true;
}

/* Some templates take only ids of their own kind, and a conversation may have begun elsewhere. */
static void fit_id(const srv_call_form *form, json_t *holder, const char *key)
{
    const char *given = json_string_value(json_object_get(holder, key));
    if (given && !(form && form->has_short_ids))
        return;
    uint64_t hash = 0xCBF29CE484222325U;
    bool fits = given && strlen(given) == 9;
    for (const char *c = given ? given : ""; *c; c++) {
        hash = (hash ^ (uint8_t)*c) * 0x100000001B3U;
        fits = fits && isalnum((uint8_t)*c);
    }
    char id[SRV_CALL_ID_SIZE];
    srv_call_id(form, hash, id);
    if (!fits)
        srv_set(holder, key, json_string(id));
}

static bool fit_message(const srv_served *served, json_t *message, size_t index, srv_fault *fault)
{
    json_t *old_call = json_object_get(message, "function_call"),
           *refusal = json_object_get(message, "refusal");
    if (old_call && !json_array_size(json_object_get(message, "tool_calls")))
        srv_set(message, "tool_calls", srv_pack("[o]", as_tool(old_call)));
    if (refusal && !json_object_get(message, "content"))
        srv_set(message, "content", json_incref(refusal));
    if (srv_is(json_object_get(message, "role"), "function")) {
        srv_set(message, "role", json_string("tool"));
        if (!json_object_get(message, "content"))
            srv_set(message, "content", json_string(""));
    }
    if (srv_is(json_object_get(message, "role"), "tool"))
        fit_id(served->form, message, "tool_call_id");

    const json_t *calls = json_object_get(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++)
        fit_id(served->form, json_array_get(calls, i), "id");
    if (json_array_size(calls) == 0 || served->shows_calls)
        return true;
    char path[64];
    snprintf(path, sizeof(path), "messages[%zu].tool_calls", index);
    return srv_refuse(
        fault, path,
        "have no place in the chat template; start the server with a --chat-template that has one");
}

static bool check_variables(const cli_template *template, json_t *request, srv_fault *fault)
{
    const json_t *effort = json_object_get(request, "reasoning_effort");
    if (effort && !tandem_chat_uses(template->chat, "reasoning_effort")) {
        bool thinks = !srv_is(effort, "none");
        if (thinks && !tandem_chat_uses(template->chat, "enable_thinking"))
            return srv_refuse(fault, "reasoning_effort",
                              "has no place in this model's chat template");
        if (!json_object_get(request, "enable_thinking") &&
            !json_object_get(json_object_get(request, "chat_template_kwargs"), "enable_thinking"))
            srv_set(request, "enable_thinking", json_boolean(thinks));
    }
    if (json_array_size(json_object_get(request, "documents")) &&
        !tandem_chat_uses(template->chat, "documents"))
        return srv_refuse(fault, "documents", "have no place in this model's chat template");
    if (cli_template_drops_tools(template, request))
        return srv_refuse(fault, json_object_get(request, "functions") ? "functions" : "tools",
                          "have no place in the chat template; start the server with a "
                          "--chat-template that has one");
    return true;
}

bool srv_conversation_render(const srv_served *served, json_t *request, tandem_prompt *out,
                             srv_fault *fault)
{
    if (!served->template.chat)
        return srv_refuse(fault, "messages",
                          "need a chat template, and this model has none that works; send a "
                          "prompt, or start the server with --chat-template");
    if (!respell_functions(request, fault) || !check_variables(&served->template, request, fault))
        return false;
    const json_t *messages = json_object_get(request, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (!fit_message(served, json_array_get(messages, i), i, fault))
            return false;
    }
    tandem_error err;
    return cli_template_render(&served->template, request, out, &err) ||
           srv_blame(fault, &err, request, "messages");
}
