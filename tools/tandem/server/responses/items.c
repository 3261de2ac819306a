/* From the items of a request, and those that it refers to in the store, to messages. */
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "server/core/body.h"
#include "server/core/values.h"
#include "server/responses/read.h"
#include "server/responses/records.h"
#include "server/responses/tables.h"

/* Many times any context. It keeps a short body from referring to a long item over and over. */
#define MAX_RECALLED_BYTES (32U << 20)

typedef srv_response_reader reader;

static bool has_text(const json_t *part)
{
    const json_t *type = json_object_get(part, "type");
    return srv_is(type, "input_text") || srv_is(type, "output_text") || srv_is(type, "text") ||
           srv_is(type, "refusal");
}

/* `content` is a text or a list of parts. */
static bool say(reader *r, const json_t *content, const char *path, bool is_result)
{
    srv_transcript_say(&r->transcript, srv_text_of(content));
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        const char *key = srv_is(json_object_get(part, "type"), "refusal") ? "refusal" : "text";
        if (has_text(part) && !json_object_get(part, key))
            return srv_refuse(r->fault, srv_path_of("%s[%zu].%s", path, i, key).text,
                              "is required");
        if (has_text(part)) {
            srv_transcript_say(&r->transcript, srv_text_of(json_object_get(part, key)));
        } else if (is_result) {
            srv_transcript_leave_out(&r->transcript);
            srv_names_add(&r->client->ignored_fields, srv_path_of("%s[]", path).text);
        } else {
            return srv_refuse(r->fault, srv_path_of("%s[%zu].type", path, i).text,
                              "must be input_text or output_text; the model reads only text");
        }
    }
    return true;
}

static bool read_message(reader *r, json_t *item, const char *path)
{
    srv_transcript_turn(&r->transcript, json_string_value(json_object_get(item, "role")));
    return say(r, json_object_get(item, "content"), srv_path_of("%s.content", path).text, false);
}

/* The reasoning itself is better than its summary. */
static bool read_reasoning(reader *r, json_t *item, const char *path)
{
    (void)path;
    const json_t *parts = json_object_get(item, "content");
    cli_text sealed = srv_text_of(json_object_get(item, "encrypted_content"));
    size_t mark = strlen(SRV_PLAIN_REASONING);
    if (json_array_size(parts) == 0 && strncmp(sealed.data, SRV_PLAIN_REASONING, mark) == 0) {
        srv_transcript_think(&r->transcript, (cli_text){sealed.data + mark, sealed.size - mark});
        return true;
    }
    if (json_array_size(parts) == 0)
        parts = json_object_get(item, "summary");
    for (size_t i = 0; i < json_array_size(parts); i++)
        srv_transcript_think(&r->transcript,
                             srv_text_of(json_object_get(json_array_get(parts, i), "text")));
    return true;
}

/* Takes over the arguments. */
static void add_call(reader *r, const json_t *item, json_t *arguments)
{
    json_t *name =
        srv_qualified_name(json_object_get(item, "namespace"), json_object_get(item, "name"));
    srv_transcript_call(&r->transcript, json_object_get(item, "call_id"), name, arguments);
    json_decref(name);
    json_decref(arguments);
}

static bool read_function_call(reader *r, json_t *item, const char *path)
{
    (void)path;
    json_t *arguments = json_object_get(item, "arguments");
    add_call(r, item,
             !arguments || srv_is(arguments, "") ? srv_pack("{}") : json_incref(arguments));
    return true;
}

static bool read_custom_call(reader *r, json_t *item, const char *path)
{
    (void)path;
    add_call(r, item, srv_pack("{sO}", SRV_CUSTOM_ARGUMENT, json_object_get(item, "input")));
    return true;
}

static bool read_output(reader *r, json_t *item, const char *path)
{
    srv_transcript_result(&r->transcript, json_object_get(item, "call_id"));
    return say(r, json_object_get(item, "output"), srv_path_of("%s.output", path).text, true);
}

static bool read_more_tools(reader *r, json_t *item, const char *path)
{
    return srv_response_read_tools(r, json_object_get(item, "tools"),
                                   srv_path_of("%s.tools", path).text, true);
}

static const struct {
    const char *type;
    const srv_field *table;
    bool (*read)(reader *r, json_t *item, const char *path);
} kinds[] = {
    {"message", srv_message_item, read_message},
    {"reasoning", srv_reasoning_item, read_reasoning},
    {"function_call", srv_function_call_item, read_function_call},
    {"function_call_output", srv_output_item, read_output},
    {"custom_tool_call", srv_custom_call_item, read_custom_call},
    {"custom_tool_call_output", srv_output_item, read_output},
    {"additional_tools", srv_tools_item, read_more_tools},
};

/* Such as web_search_call, from a conversation that began elsewhere. */
static bool is_of_hosted_tool(const char *type)
{
    return strstr(type, "_call") || strstr(type, "_output") || strncmp(type, "mcp_", 4) == 0;
}

static bool read_item(reader *r, json_t *item, const char *path)
{
    if (r->options->is_stored) {
        if (r->options->inputs.size)
            srv_print(&r->options->inputs, ",");
        srv_write_exact(&r->options->inputs, json_incref(item), JSON_COMPACT);
    }
    const json_t *given = json_object_get(item, "type");
    const char *type = given ? json_string_value(given) : "message";
    for (size_t i = 0; i < sizeof(kinds) / sizeof(kinds[0]); i++) {
        if (strcmp(type, kinds[i].type) == 0)
            return srv_check(item, path, kinds[i].table, &r->client->ignored_fields, r->fault) &&
                   kinds[i].read(r, item, path);
    }
    if (!is_of_hosted_tool(type))
        return srv_refuse(r->fault, srv_path_of("%s.type", path).text,
                          "is not supported; send messages, reasoning, calls and their outputs");
    srv_names_add(&r->client->omitted_tools, type);
    return true;
}

/* Frees the text. NULL after a fault. */
static json_t *load_recalled(reader *r, cli_text text, const char *path)
{
    json_t *json = NULL;
    uint64_t bytes = srv_reading_bytes(text);
    r->recalled_bytes += text.size;
    if (r->recalled_bytes > MAX_RECALLED_BYTES) {
        srv_refuse(r->fault, path, "brings the stored items to over %u MiB; send less",
                   MAX_RECALLED_BYTES >> 20);
    } else if (srv_account_take(&r->client->account, bytes, r->fault)) {
        r->borrowed_bytes += bytes;
        json = srv_json_load(text, NULL);
        if (!json)
            cli_out_of_memory();
    }
    free(text.data);
    return json;
}

static bool read_reference(reader *r, json_t *reference, const char *path)
{
    if (!srv_check(reference, path, srv_reference_item, &r->client->ignored_fields, r->fault))
        return false;
    srv_path id_path = srv_path_of("%s.id", path);
    cli_text text = {0};
    if (!srv_record_item(r->client, json_string_value(json_object_get(reference, "id")), &text))
        return srv_refuse(r->fault, id_path.text,
                          "is of no item that is stored; send the item itself");
    json_t *item = load_recalled(r, text, id_path.text);
    bool is_read = item && read_item(r, item, path);
    json_decref(item);
    return is_read;
}

static bool read_previous(reader *r, const char *id)
{
    cli_text text = {0};
    if (!srv_record_conversation(r->client, id, &text)) {
        srv_refuse(r->fault, "previous_response_id",
                   "was not found: the server keeps the latest responses, in memory; send the "
                   "whole conversation");
        r->fault->code = "previous_response_not_found";
        return false;
    }
    json_t *items = load_recalled(r, text, "previous_response_id");
    bool is_read = items != NULL;
    for (size_t i = 0; is_read && i < json_array_size(items); i++)
        is_read = read_item(r, json_array_get(items, i), "previous_response_id");
    json_decref(items);
    return is_read;
}

static bool is_reference(const json_t *item)
{
    const json_t *type = json_object_get(item, "type");
    if (type)
        return srv_is(type, "item_reference");
    return json_object_get(item, "id") && !json_object_get(item, "role");
}

bool srv_response_read_items(srv_response_reader *r, json_t *body)
{
    const char *previous = json_string_value(json_object_get(body, "previous_response_id"));
    if (previous && !read_previous(r, previous))
        return false;
    json_t *input = json_object_get(body, "input");
    if (json_is_string(input)) {
        input = srv_pack("[{sssO}]", "role", "user", "content", input);
        srv_set(body, "input", input);
    }
    for (size_t i = 0; i < json_array_size(input); i++) {
        json_t *item = json_array_get(input, i);
        srv_path path = srv_path_of("input[%zu]", i);
        if (!(is_reference(item) ? read_reference : read_item)(r, item, path.text))
            return false;
    }
    return true;
}
