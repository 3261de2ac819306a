#include "server/core/chat.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "server/core/body.h"
#include "server/core/format.h"
#include "server/core/values.h"

#define BILLING_LINE "x-anthropic-billing-header:"

void srv_chat_free(srv_chat *chat)
{
    free(chat->shape.tools);
    json_decref(chat->places);
}

json_t *srv_chat_tool(json_t *name, json_t *description, json_t *schema)
{
    return srv_pack("{sss{sOsO*sO*}}", "type", "function", "function", "name", name, "description",
                    description, "parameters", schema);
}

static bool is_printable(cli_text name)
{
    for (size_t i = 0; i < name.size; i++) {
        if ((unsigned char)name.data[i] < ' ' || name.data[i] == '\x7F')
            return false;
    }
    return name.size > 0;
}

bool srv_chat_add_tool(srv_chat *chat, const json_t *function, bool is_strict, const char *path,
                       const char *schema_key, srv_fault *fault)
{
    cli_text name = srv_text_of(json_object_get(function, "name"));
    if (!is_printable(name))
        return srv_refuse(fault, srv_path_of("%s.name", path).text,
                          "must not be empty, nor have control characters");
    if (json_object_get(chat->places, name.data))
        return srv_refuse(fault, srv_path_of("%s.name", path).text, "is also an earlier tool's");
    json_t *schema = json_object_get(function, "parameters");
    const json_t *type = json_object_get(schema, "type");
    if (type && !srv_is(type, "object"))
        return srv_refuse(fault, srv_path_of("%s.%s.type", path, schema_key).text,
                          "must be object");

    srv_shape *shape = &chat->shape;
    size_t index = shape->tool_count++;
    if ((index & (index - 1)) == 0) /* the list doubles */
        shape->tools = cli_realloc(shape->tools, (index ? 2 * index : 1) * sizeof(srv_tool));
    srv_tool *tool = &shape->tools[index];
    *tool = (srv_tool){.name = name.data, .schema = schema, .is_strict = is_strict};
    snprintf(tool->schema_path, sizeof(tool->schema_path), "%s.%s", path, schema_key);
    if (!chat->places)
        chat->places = srv_pack("{}");
    srv_set(chat->places, name.data, json_integer((json_int_t)index));
    return true;
}

bool srv_chat_allow(srv_chat *chat, const json_t *name, const char *field, srv_fault *fault)
{
    cli_text text = srv_text_of(name);
    const json_t *place = json_object_getn(chat->places, text.data, text.size);
    if (!place)
        return srv_refuse(fault, field, "names a function that is not among those given");
    chat->shape.tools[json_integer_value(place)].is_allowed = true;
    chat->has_subset = true;
    return true;
}

srv_calling srv_calling_of(const json_t *word)
{
    if (srv_is(word, "required") || srv_is(word, "any"))
        return SRV_MUST_CALL;
    return srv_is(word, "none") ? SRV_MAY_NOT_CALL : SRV_MAY_CALL;
}

bool srv_chat_choose(srv_chat *chat, srv_calling calling, const char *field, srv_fault *fault)
{
    srv_shape *shape = &chat->shape;
    if (calling == SRV_MUST_CALL && shape->tool_count == 0)
        return srv_refuse(fault, field, "needs tools");
    shape->calling = shape->tool_count ? calling : SRV_MAY_NOT_CALL;
    for (size_t i = 0; i < shape->tool_count && !chat->has_subset; i++)
        shape->tools[i].is_allowed = true;
    return true;
}

/* The line is its name and then pairs, as in " cc_version=2.1; cch=a5145;". Where a proxy has
 * joined the parts of a prompt, the next follows on the same line. */
static size_t billing_bytes(const char *text)
{
    if (strncmp(text, BILLING_LINE, strlen(BILLING_LINE)) != 0)
        return 0;
    const char *end = text + strlen(BILLING_LINE);
    for (;;) {
        const char *key = end + strspn(end, " ");
        const char *sign = key + strspn(key, "abcdefghijklmnopqrstuvwxyz0123456789_-");
        if (sign == key || *sign != '=')
            return (size_t)(key - text) + strspn(key, "\r\n");
        end = sign + strcspn(sign, "; \r\n");
        end += strspn(end, ";");
    }
}

static void drop_billing_line(json_t *messages)
{
    json_t *first = json_array_get(messages, 0);
    const json_t *role = json_object_get(first, "role");
    json_t *part = json_array_get(json_object_get(first, "content"), 0);
    const char *key = part ? "text" : "content";
    json_t *holder = part ? part : first;
    cli_text text = srv_text_of(json_object_get(holder, key));
    size_t length = billing_bytes(text.data);
    if (length == 0 || !(srv_is(role, "system") || srv_is(role, "developer")))
        return;
    if (length == text.size && json_array_size(json_object_get(first, "content")) <= 1)
        json_array_remove(messages, 0);
    else
        srv_set(holder, key, srv_pack("s%", text.data + length, text.size - length));
}

static void mend_arguments(json_t *function)
{
    cli_text arguments = srv_text_of(json_object_get(function, "arguments")), copy = {0};
    cli_text_append(&copy, arguments.data, arguments.size);
    if (srv_json_mend(&copy))
        srv_set(function, "arguments", srv_take_text(&copy));
    free(copy.data);
}

void srv_chat_tidy(json_t *messages)
{
    drop_billing_line(messages);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *calls = json_object_get(json_array_get(messages, i), "tool_calls");
        for (size_t c = 0; c < json_array_size(calls); c++)
            mend_arguments(json_object_get(json_array_get(calls, c), "function"));
    }
}

bool srv_chat_finish(srv_chat *chat, srv_request *request, const srv_served *served,
                     srv_fault *fault)
{
    srv_shape *shape = &chat->shape;
    request->grammar_field = shape->tools_field;
    srv_chat_tidy(json_object_get(request->body, "messages"));
    srv_request_reserve(request, 1);
    if (srv_request_add_conversation(request, served, request->body, shape->tools_field, fault))
        return srv_format_read(request, shape, fault) &&
               srv_shape_reply(request, shape, served, fault);

    /* A client that sent no "messages" knows nothing of them. */
    if (strncmp(fault->param, "messages", strlen("messages")) == 0 &&
        strcmp(request->prompt_field, "messages") != 0)
        snprintf(fault->param, sizeof(fault->param), "%s", request->prompt_field);
    return false;
}
