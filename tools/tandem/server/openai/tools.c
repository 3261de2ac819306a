/* OpenAI's tools and tool_choice, and their older spellings. */
#include "server/core/chat.h"
#include "server/core/values.h"
#include "server/openai/read.h"

static json_t *as_tool(json_t *function)
{
    return srv_pack("{sssO}", "type", "function", "function", function);
}

static bool respell_functions(json_t *body, srv_fault *fault)
{
    json_t *functions = json_object_get(body, "functions"),
           *choice = json_object_get(body, "function_call");
    if (json_array_size(functions) == 0)
        return !json_is_object(choice) || srv_refuse(fault, "function_call", "needs functions");
    if (json_array_size(json_object_get(body, "tools")) || json_object_get(body, "tool_choice"))
        return srv_refuse(fault, "functions",
                          "cannot go with tools or tool_choice; use only those");
    json_t *tools = srv_pack("[]");
    for (size_t i = 0; i < json_array_size(functions); i++)
        srv_append(tools, as_tool(json_array_get(functions, i)));
    srv_set(body, "tools", tools);
    srv_set(body, "parallel_tool_calls", json_false());
    if (choice)
        srv_set(body, "tool_choice",
                json_is_object(choice) ? as_tool(choice) : json_incref(choice));
    return true;
}

static void respell_message(json_t *message)
{
    json_t *call = json_object_get(message, "function_call"),
           *refusal = json_object_get(message, "refusal");
    if (call && !json_array_size(json_object_get(message, "tool_calls")))
        srv_set(message, "tool_calls", srv_pack("[o]", as_tool(call)));
    if (refusal && !json_object_get(message, "content"))
        srv_set(message, "content", json_incref(refusal));
    if (srv_is(json_object_get(message, "role"), "function")) {
        srv_set(message, "role", json_string("tool"));
        if (!json_object_get(message, "content"))
            srv_set(message, "content", json_string(""));
    }
}

bool srv_openai_respell(json_t *body, srv_fault *fault)
{
    const json_t *messages = json_object_get(body, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++)
        respell_message(json_array_get(messages, i));
    return respell_functions(body, fault);
}

static const json_t *name_of(const json_t *tool)
{
    return json_object_get(json_object_get(tool, "function"), "name");
}

/* `choice` is a word, one function, or a subset of the tools with a word of its own. */
static bool read_choice(srv_chat *chat, const json_t *choice, const char *field, srv_fault *fault)
{
    const char *type = json_string_value(json_object_get(choice, "type"));
    if (json_is_object(choice) && (json_object_size(choice) != 2 || !json_object_get(choice, type)))
        return srv_refuse(fault, field, "must have just the field that its type names");
    if (json_object_get(choice, "function")) {
        chat->shape.is_single_call = true;
        return srv_chat_allow(chat, name_of(choice), field, fault) &&
               srv_chat_choose(chat, SRV_MUST_CALL, field, fault);
    }
    const json_t *subset = json_object_get(choice, "allowed_tools");
    const json_t *named = json_object_get(subset, "tools");
    for (size_t i = 0; i < json_array_size(named); i++) {
        if (!srv_chat_allow(chat, name_of(json_array_get(named, i)), field, fault))
            return false;
    }
    return srv_chat_choose(chat, srv_calling_of(subset ? json_object_get(subset, "mode") : choice),
                           field, fault);
}

static bool add_tools(srv_chat *chat, const json_t *tools, bool uses_functions, srv_fault *fault)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *function = json_object_get(json_array_get(tools, i), "function");
        srv_path path = srv_path_of(uses_functions ? "functions[%zu]" : "tools[%zu].function", i);
        if (!srv_chat_add_tool(chat, function, json_is_true(json_object_get(function, "strict")),
                               path.text, "parameters", fault))
            return false;
    }
    return true;
}

bool srv_openai_read_chat(srv_request *request, const srv_served *served, bool uses_functions,
                          srv_fault *fault)
{
    const json_t *body = request->body;
    srv_chat chat = {
        .shape.tools_field = uses_functions ? "functions" : "tools",
        .shape.is_single_call = json_is_false(json_object_get(body, "parallel_tool_calls")),
    };
    bool is_read = add_tools(&chat, json_object_get(body, "tools"), uses_functions, fault) &&
                   read_choice(&chat, json_object_get(body, "tool_choice"),
                               uses_functions ? "function_call" : "tool_choice", fault) &&
                   srv_chat_finish(&chat, request, served, fault);
    srv_chat_free(&chat);
    return is_read;
}
