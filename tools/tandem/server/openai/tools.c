/* OpenAI's tools, tool_choice and response_format, and the older spellings of the first two. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "server/core/shape.h"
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

/* The first of the tools with the name that `like` has; their number if there is none. */
static size_t find_tool(const json_t *tools, const json_t *like)
{
    size_t i = 0;
    while (i < json_array_size(tools) &&
           !json_equal(name_of(json_array_get(tools, i)), name_of(like)))
        i++;
    return i;
}

static bool read_tool(const json_t *tools, size_t index, bool uses_functions, srv_tool *out,
                      srv_fault *fault)
{
    const json_t *tool = json_array_get(tools, index),
                 *function = json_object_get(tool, "function");
    *out = (srv_tool){
        .name = json_string_value(name_of(tool)),
        .schema = json_object_get(function, "parameters"),
        .is_strict = json_is_true(json_object_get(function, "strict")),
    };
    char path[32], field[64];
    snprintf(path, sizeof(path), uses_functions ? "functions[%zu]" : "tools[%zu].function", index);
    snprintf(out->schema_path, sizeof(out->schema_path), "%s.parameters", path);

    snprintf(field, sizeof(field), "%s.name", path);
    size_t length = json_string_length(name_of(tool));
    if (length == 0 || strlen(out->name) != length)
        return srv_refuse(fault, field, "must not be empty, nor hold a NUL");
    if (find_tool(tools, tool) != index)
        return srv_refuse(fault, field, "is also an earlier tool's");

    snprintf(field, sizeof(field), "%s.type", out->schema_path);
    const json_t *type = json_object_get(out->schema, "type");
    return !type || srv_is(type, "object") || srv_refuse(fault, field, "must be object");
}

/* `choice` is a word, one function, or a subset of the tools with a word of its own. */
static bool read_choice(const json_t *tools, const json_t *choice, const char *field,
                        srv_shape *shape, srv_fault *fault)
{
    const json_t *subset = json_object_get(choice, "allowed_tools");
    const char *type = json_string_value(json_object_get(choice, "type"));
    if (json_is_object(choice) && (json_object_size(choice) != 2 || !json_object_get(choice, type)))
        return srv_refuse(fault, field, "must have just the field that its type names");

    bool names_one = json_object_get(choice, "function") != NULL;
    if (names_one || srv_is(choice, "required") ||
        srv_is(json_object_get(subset, "mode"), "required"))
        shape->calling = SRV_MUST_CALL;
    else if (shape->tool_count && !srv_is(choice, "none"))
        shape->calling = SRV_MAY_CALL;
    if (shape->calling == SRV_MUST_CALL && shape->tool_count == 0)
        return srv_refuse(fault, field, "needs tools");
    if (names_one)
        shape->is_single_call = true;

    if (!json_is_object(choice)) {
        for (size_t i = 0; i < shape->tool_count; i++)
            shape->tools[i].is_allowed = true;
        return true;
    }
    const json_t *named = json_object_get(subset, "tools");
    size_t count = named ? json_array_size(named) : 1;
    for (size_t i = 0; i < count; i++) {
        size_t tool = find_tool(tools, named ? json_array_get(named, i) : choice);
        if (tool == shape->tool_count)
            return srv_refuse(fault, field, "names a function that is not among those given");
        shape->tools[tool].is_allowed = true;
    }
    return true;
}

static bool read_format(const json_t *format, srv_shape *shape, srv_fault *fault)
{
    const json_t *type = json_object_get(format, "type"),
                 *details = json_object_get(format, "json_schema");
    if (srv_is(type, "json_schema") != (details != NULL))
        return srv_refuse(fault, "response_format.json_schema",
                          "must be given just where the type is json_schema");
    shape->is_json = type && !srv_is(type, "text");
    shape->schema = json_object_get(details, "schema");
    shape->is_strict = json_is_true(json_object_get(details, "strict"));
    shape->schema_path = "response_format.json_schema.schema";
    return true;
}

bool srv_openai_read_shape(srv_request *request, const srv_served *served, bool uses_functions,
                           srv_fault *fault)
{
    const json_t *body = request->body, *tools = json_object_get(body, "tools");
    srv_shape shape = {
        .tools = cli_calloc(json_array_size(tools), sizeof(srv_tool)),
        .tool_count = json_array_size(tools),
        .tools_field = uses_functions ? "functions" : "tools",
        .is_single_call = json_is_false(json_object_get(body, "parallel_tool_calls")),
    };
    bool is_read = true;
    for (size_t i = 0; is_read && i < shape.tool_count; i++)
        is_read = read_tool(tools, i, uses_functions, &shape.tools[i], fault);
    is_read = is_read &&
              read_choice(tools, json_object_get(body, "tool_choice"),
                          uses_functions ? "function_call" : "tool_choice", &shape, fault) &&
              read_format(json_object_get(body, "response_format"), &shape, fault) &&
              srv_shape_reply(request, &shape, served, fault);
    free(shape.tools);
    return is_read;
}
