/* From the tools of a request to the functions that a model knows. */
#include <stdlib.h>
#include <string.h>

#include "server/core/values.h"
#include "server/responses/read.h"
#include "server/responses/tables.h"

/* Each of its tools repeats it, so a long one could make a short body a huge prompt. */
#define MAX_NAMESPACE_BYTES 256U

typedef srv_response_reader reader;

/* Where a tool stands. */
typedef struct place {
    const json_t *space;   /* the name of its namespace, or NULL */
    const json_t *preface; /* that namespace's description, until a tool has shown it */
    bool may_repeat;
} place;

json_t *srv_qualified_name(const json_t *space, json_t *name)
{
    cli_text head = srv_text_of(space), tail = srv_text_of(name);
    if (head.size == 0)
        return json_incref(name);
    const char *joint = head.data[head.size - 1] == '_' ? "" : "__";
    return srv_pack("s%++%", head.data, head.size, joint, tail.data, tail.size);
}

/* NULL if there is nothing to say. */
static json_t *describe(const json_t *tool, place *at)
{
    cli_text text = {0};
    srv_add_paragraph(&text, srv_text_of(at->preface));
    at->preface = NULL;
    srv_add_paragraph(&text, srv_text_of(json_object_get(tool, "description")));
    const json_t *format = json_object_get(tool, "format");
    cli_text grammar = srv_text_of(json_object_get(format, "definition"));
    if (grammar.size) {
        srv_print(&text,
                  "%sThe " SRV_CUSTOM_ARGUMENT " must follow this %s:", text.size ? "\n\n" : "",
                  srv_is(json_object_get(format, "syntax"), "regex") ? "regular expression"
                                                                     : "Lark grammar");
        srv_add_paragraph(&text, grammar);
    }
    json_t *description = text.size ? srv_take_text(&text) : NULL;
    free(text.data);
    return description;
}

/* A schema's pattern may match any part of a text, and a tool's must match the whole. */
static json_t *whole_pattern(cli_text regex)
{
    if (regex.data[0] == '^') {
        regex.data++;
        regex.size--;
    }
    size_t escapes = 0;
    while (escapes + 2 <= regex.size && regex.data[regex.size - 2 - escapes] == '\\')
        escapes++;
    if (regex.size && regex.data[regex.size - 1] == '$' && escapes % 2 == 0)
        regex.size--;
    return srv_pack("s+%+", "^(?:", regex.data, regex.size, ")$");
}

/* A Lark grammar is only shown to the model. */
static json_t *custom_schema(reader *r, const json_t *tool, const char *path)
{
    const json_t *format = json_object_get(tool, "format");
    const json_t *grammar = json_object_get(format, "definition");
    json_t *text = srv_pack("{ss}", "type", "string");
    if (grammar && srv_is(json_object_get(format, "syntax"), "regex"))
        srv_set(text, "pattern", whole_pattern(srv_text_of(grammar)));
    else if (grammar)
        srv_names_add(&r->client->ignored_fields, srv_path_of("%s.format", path).text);
    return srv_pack("{sss{so}s[s]sb}", "type", "object", "properties", SRV_CUSTOM_ARGUMENT, text,
                    "required", SRV_CUSTOM_ARGUMENT, "additionalProperties", false);
}

static bool add_function(reader *r, json_t *tool, json_t *name, const char *path, place *at)
{
    bool is_custom = srv_is(json_object_get(tool, "type"), "custom");
    if (is_custom || at->space)
        srv_set(r->options->callees, json_string_value(name),
                srv_pack("{sssOsO*}", "type", is_custom ? "custom_tool_call" : "function_call",
                         "name", json_object_get(tool, "name"), "namespace", at->space));

    json_t *description = describe(tool, at);
    json_t *schema =
        is_custom ? custom_schema(r, tool, path) : json_incref(json_object_get(tool, "parameters"));
    json_t *shown = srv_chat_tool(name, description, schema);
    json_decref(description);
    json_decref(schema);
    srv_append(r->tools, shown);
    if (!is_custom) { /* the response, which repeats the tool, must have these */
        srv_set_default(tool, "parameters", json_null());
        srv_set_default(tool, "strict", json_false());
    }
    return srv_chat_add_tool(&r->chat, json_object_get(shown, "function"),
                             is_custom || json_is_true(json_object_get(tool, "strict")), path,
                             is_custom ? "format" : "parameters", r->fault);
}

static bool read_function(reader *r, json_t *tool, const char *path, place *at)
{
    bool is_custom = srv_is(json_object_get(tool, "type"), "custom");
    if (!srv_check(tool, path, is_custom ? srv_custom_tool : srv_function_tool,
                   &r->client->ignored_fields, r->fault))
        return false;
    json_t *name = srv_qualified_name(at->space, json_object_get(tool, "name"));
    bool is_read = (at->may_repeat && json_object_get(r->chat.places, json_string_value(name))) ||
                   add_function(r, tool, name, path, at);
    json_decref(name);
    return is_read;
}

static bool is_function(const json_t *tool)
{
    const json_t *type = json_object_get(tool, "type");
    return srv_is(type, "function") || srv_is(type, "custom");
}

static bool read_namespace(reader *r, json_t *space, const char *path, bool may_repeat)
{
    if (!srv_check(space, path, srv_namespace_tool, &r->client->ignored_fields, r->fault))
        return false;
    place at = {json_object_get(space, "name"), json_object_get(space, "description"), may_repeat};
    if (json_string_length(at.space) > MAX_NAMESPACE_BYTES)
        return srv_refuse(r->fault, srv_path_of("%s.name", path).text, "must have up to %u bytes",
                          MAX_NAMESPACE_BYTES);
    const json_t *tools = json_object_get(space, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i);
        srv_path inner = srv_path_of("%s.tools[%zu]", path, i);
        if (!is_function(tool))
            return srv_refuse(r->fault, srv_path_of("%s.type", inner.text).text,
                              "must be function or custom");
        if (!read_function(r, tool, inner.text, &at))
            return false;
    }
    return true;
}

static bool is_omitted(const json_t *tool)
{
    return !is_function(tool) && !srv_is(json_object_get(tool, "type"), "namespace");
}

bool srv_response_read_tools(srv_response_reader *r, json_t *tools, const char *path,
                             bool may_repeat)
{
    size_t kept = 0;
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i);
        if (is_omitted(tool)) {
            srv_names_add(&r->client->omitted_tools,
                          json_string_value(json_object_get(tool, "type")));
            continue;
        }
        srv_path inner = srv_path_of("%s[%zu]", path, i);
        bool is_read = is_function(tool)
                           ? read_function(r, tool, inner.text, &(place){.may_repeat = may_repeat})
                           : read_namespace(r, tool, inner.text, may_repeat);
        if (!is_read)
            return false;
        json_array_set(tools, kept++, tool);
    }
    while (json_array_size(tools) > kept)
        json_array_remove(tools, json_array_size(tools) - 1);
    return true;
}

static bool allow(reader *r, const json_t *named)
{
    json_t *name =
        srv_qualified_name(json_object_get(named, "namespace"), json_object_get(named, "name"));
    bool is_allowed = srv_chat_allow(&r->chat, name, "tool_choice", r->fault);
    json_decref(name);
    return is_allowed;
}

bool srv_response_read_choice(srv_response_reader *r, const json_t *choice)
{
    srv_calling calling = srv_calling_of(choice);
    if (is_function(choice)) {
        calling = SRV_MUST_CALL;
        r->chat.shape.is_single_call = true;
        if (!allow(r, choice))
            return false;
    } else if (srv_is(json_object_get(choice, "type"), "allowed_tools")) {
        calling = srv_calling_of(json_object_get(choice, "mode"));
        const json_t *named = json_object_get(choice, "tools");
        for (size_t i = 0; i < json_array_size(named); i++) {
            if (!is_omitted(json_array_get(named, i)) && !allow(r, json_array_get(named, i)))
                return false;
        }
    } else if (json_is_object(choice)) {
        calling = SRV_MUST_CALL;
    }
    if (json_is_object(choice) && !r->chat.has_subset) {
        if (calling == SRV_MUST_CALL)
            return srv_refuse(r->fault, "tool_choice",
                              "demands a call, but of no tool that can run here");
        calling = SRV_MAY_NOT_CALL;
    }
    return srv_chat_choose(&r->chat, calling, "tool_choice", r->fault);
}
