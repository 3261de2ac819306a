#include "server/anthropic/read.h"

#include <string.h>

#include "server/anthropic/tables.h"
#include "server/core/chat.h"
#include "server/core/settings.h"
#include "server/core/transcript.h"
#include "server/core/values.h"

typedef struct reader {
    srv_client *client;
    srv_fault *fault;
    srv_transcript transcript;
    srv_chat chat;
} reader;

static bool check(reader *r, json_t *object, const char *path, const srv_field *table)
{
    return srv_check(object, path, table, &r->client->ignored_fields, r->fault);
}

static bool is_a(const json_t *object, const char *type)
{
    return srv_is(json_object_get(object, "type"), type);
}

static void say(reader *r, const json_t *object, const char *key)
{
    srv_transcript_say(&r->transcript, srv_text_of(json_object_get(object, key)));
}

/* A text, or a list of blocks of text. */
static void say_all(reader *r, const json_t *content)
{
    srv_transcript_say(&r->transcript, srv_text_of(content));
    for (size_t i = 0; i < json_array_size(content); i++)
        say(r, json_array_get(content, i), "text");
}

/* Whether the block is a document of plain text, or of blocks of that. */
static bool is_text_document(const json_t *block)
{
    const json_t *source = json_object_get(block, "source");
    const json_t *content = json_object_get(source, "content");
    for (size_t i = 0; i < json_array_size(content); i++) {
        if (!is_a(json_array_get(content, i), "text"))
            return false;
    }
    return is_a(block, "document") && (is_a(source, "text") || is_a(source, "content"));
}

/* A block that adds to the text of a message or of a result. */
static bool read_content(reader *r, json_t *block, const char *path, bool is_result)
{
    if (is_a(block, "text")) {
        if (!check(r, block, path, srv_text_block))
            return false;
        say(r, block, "text");
    } else if (is_a(block, "search_result")) {
        if (!check(r, block, path, srv_search_result_block))
            return false;
        say(r, block, "title");
        say(r, block, "source");
        say_all(r, json_object_get(block, "content"));
    } else if (is_a(block, "tool_reference")) {
        if (!check(r, block, path, srv_tool_reference_block))
            return false;
        say(r, block, "tool_name");
    } else if (is_text_document(block)) {
        const json_t *source = json_object_get(block, "source");
        say(r, block, "title");
        say(r, block, "context");
        say_all(r, json_object_get(source, is_a(source, "text") ? "data" : "content"));
    } else if (is_result) {
        srv_transcript_leave_out(&r->transcript);
        srv_names_add(&r->client->ignored_fields, path);
    } else {
        return srv_refuse(r->fault, srv_path_of("%s.type", path).text,
                          "is not supported; the model reads only text");
    }
    return true;
}

/* Templates have no other place to say that a call has failed. */
static bool read_result(reader *r, json_t *block, const char *path)
{
    static char failure[] = "Error:";
    if (!check(r, block, path, srv_tool_result_block))
        return false;
    srv_transcript_result(&r->transcript, json_object_get(block, "tool_use_id"));
    if (json_is_true(json_object_get(block, "is_error")))
        srv_transcript_say(&r->transcript, (cli_text){failure, strlen(failure)});
    say(r, block, "content");
    const json_t *content = json_object_get(block, "content");
    for (size_t i = 0; i < json_array_size(content); i++) {
        if (!read_content(r, json_array_get(content, i),
                          srv_path_of("%s.content[%zu]", path, i).text, true))
            return false;
    }
    return true;
}

static bool read_block(reader *r, json_t *block, const char *role, const char *path)
{
    const char *type = json_string_value(json_object_get(block, "type"));
    if (is_a(block, "tool_result"))
        return read_result(r, block, path);
    if (is_a(block, "tool_use")) {
        if (!check(r, block, path, srv_tool_use_block))
            return false;
        srv_transcript_call(&r->transcript, json_object_get(block, "id"),
                            json_object_get(block, "name"), json_object_get(block, "input"));
    } else if (is_a(block, "thinking")) {
        if (!check(r, block, path, srv_thinking_block))
            return false;
        srv_transcript_think(&r->transcript, srv_text_of(json_object_get(block, "thinking")));
    } else if (strstr(type, "_tool_use") || strstr(type, "_tool_result")) {
        srv_names_add(&r->client->omitted_tools, type); /* the conversation began elsewhere */
    } else if (!is_a(block, "redacted_thinking")) {
        srv_transcript_turn(&r->transcript, role);
        return read_content(r, block, path, false);
    }
    return true;
}

static bool read_messages(reader *r, const json_t *body)
{
    const json_t *system = json_object_get(body, "system");
    if (json_string_length(system) || json_array_size(system)) {
        srv_transcript_turn(&r->transcript, "system");
        say_all(r, system);
    }
    const json_t *messages = json_object_get(body, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        const json_t *content = json_object_get(message, "content");
        const char *role = json_string_value(json_object_get(message, "role"));
        if (json_array_size(content) == 0) {
            srv_transcript_turn(&r->transcript, role);
            say(r, message, "content");
        }
        for (size_t b = 0; b < json_array_size(content); b++) {
            if (!read_block(r, json_array_get(content, b), role,
                            srv_path_of("messages[%zu].content[%zu]", i, b).text))
                return false;
        }
    }
    return true;
}

/* A last message of the assistant's is the start of the reply. */
static void read_prefill(json_t *body, json_t *messages)
{
    size_t last = json_array_size(messages) - 1;
    const json_t *message = json_array_get(messages, last);
    if (!srv_is(json_object_get(message, "role"), "assistant") ||
        json_object_get(message, "tool_calls"))
        return;
    if (json_string_length(json_object_get(message, "content")) == 0) {
        json_array_remove(messages, last);
        return;
    }
    srv_set(body, "continue_final_message", json_true());
    srv_set(body, "add_generation_prompt", json_false());
}

/* A tool with a type of Anthropic's has no schema: its models know it, and its servers run most. */
static bool read_tools(reader *r, const json_t *tools, json_t *shown)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i);
        const char *type = json_string_value(json_object_get(tool, "type"));
        if (type && !is_a(tool, "custom") && !json_object_get(tool, "input_schema")) {
            srv_names_add(&r->client->omitted_tools, type);
            continue;
        }
        srv_path path = srv_path_of("tools[%zu]", i);
        if (!check(r, tool, path.text, srv_client_tool))
            return false;
        json_t *own =
            srv_chat_tool(json_object_get(tool, "name"), json_object_get(tool, "description"),
                          json_object_get(tool, "input_schema"));
        srv_append(shown, own);
        if (!srv_chat_add_tool(&r->chat, json_object_get(own, "function"),
                               json_is_true(json_object_get(tool, "strict")), path.text,
                               "input_schema", r->fault))
            return false;
    }
    return true;
}

static bool read_choice(reader *r, const json_t *choice)
{
    r->chat.shape.is_single_call =
        json_is_true(json_object_get(choice, "disable_parallel_tool_use"));
    if (!is_a(choice, "tool"))
        return srv_chat_choose(&r->chat, srv_calling_of(json_object_get(choice, "type")),
                               "tool_choice", r->fault);
    r->chat.shape.is_single_call = true;
    return srv_chat_allow(&r->chat, json_object_get(choice, "name"), "tool_choice", r->fault) &&
           srv_chat_choose(&r->chat, SRV_MUST_CALL, "tool_choice", r->fault);
}

bool srv_anthropic_read(const srv_served *served, srv_client *client, cli_text text,
                        srv_request *request, srv_fault *fault)
{
    if (!srv_settings_read(request, served, text, srv_message_fields, client, fault))
        return false;
    json_t *body = request->body, *tools = srv_pack("[]");
    if (json_array_size(json_object_get(body, "mcp_servers")))
        srv_names_add(&client->omitted_tools, "mcp_servers");
    reader r = {.client = client, .fault = fault, .chat.shape.tools_field = "tools"};
    bool is_read = read_messages(&r, body) &&
                   read_tools(&r, json_object_get(body, "tools"), tools) &&
                   read_choice(&r, json_object_get(body, "tool_choice"));

    /* The body becomes a chat. */
    json_t *messages = srv_transcript_finish(&r.transcript);
    srv_set(body, "messages", messages);
    srv_set(body, "tools", tools);
    if (json_array_size(tools) == 0)
        json_object_del(body, "tools");
    json_object_del(body, "system");
    srv_set_default(body, "reasoning_effort",
                    json_object_get(json_object_get(body, "output_config"), "effort"));
    read_prefill(body, messages);
    request->prompt_field = "messages";
    is_read = is_read && srv_chat_finish(&r.chat, request, served, fault);
    srv_chat_free(&r.chat);
    return is_read;
}
