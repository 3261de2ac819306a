#include "server/responses/read.h"

#include <math.h>
#include <stdlib.h>

#include "common/cli.h"
#include "server/core/conversation.h"
#include "server/core/settings.h"
#include "server/core/values.h"
#include "server/responses/tables.h"

/* The echo is in the first two events of a stream, in its last, and in the record. */
#define COPIES_OF_ECHO 4U
#define COPIES_OF_INPUTS 2U
#define BYTES_PER_CALLEE 1024U

/* With "truncation", at least this share of the context is kept for the reply. */
#define REPLY_SHARE 8U

void srv_response_options_free(srv_response_options *options)
{
    free(options->echo.data);
    free(options->inputs.data);
    json_decref(options->callees);
}

static bool read_options(srv_request *request, const srv_client *client,
                         srv_response_options *options, srv_fault *fault)
{
    const json_t *body = request->body, *wanted = json_object_get(body, "include");
    options->is_stored = client->store && !json_is_false(json_object_get(body, "store"));
    options->top_logprobs = (uint32_t)json_number_value(json_object_get(body, "top_logprobs"));
    options->has_logprobs = options->top_logprobs > 0;
    for (size_t i = 0; i < json_array_size(wanted); i++) {
        const json_t *name = json_array_get(wanted, i);
        if (!json_is_string(name))
            return srv_refuse(fault, "include", "must be a list of strings");
        if (srv_is(name, "message.output_text.logprobs"))
            options->has_logprobs = true;
        if (srv_is(name, "reasoning.encrypted_content"))
            options->has_encrypted_content = true;
    }
    if (options->has_logprobs)
        request->params.logprobs = options->top_logprobs ? options->top_logprobs : 1;
    return true;
}

/* The number that a float stands for: 0.7, not 0.699999988. */
static double decimal(float value)
{
    return round((double)value * 1e6) / 1e6;
}

static void write_echo(const srv_request *request, srv_response_options *options)
{
    static const char defaults[] =
        "{\"instructions\": null, \"previous_response_id\": null, \"max_output_tokens\": null,"
        " \"metadata\": {}, \"tools\": [], \"tool_choice\": \"auto\", \"parallel_tool_calls\": "
        "true,"
        " \"text\": {\"format\": {\"type\": \"text\"}}, \"truncation\": \"disabled\","
        " \"top_logprobs\": 0, \"background\": false}";
    json_t *echo = json_loads(defaults, 0, NULL);
    if (json_object_update_existing(echo, request->body) != 0)
        cli_out_of_memory();
    const tandem_request_params *p = &request->params;
    srv_set(echo, "temperature", json_real(decimal(p->temperature)));
    srv_set(echo, "top_p", json_real(p->top_p > 0 ? decimal(p->top_p) : 1));
    srv_set(echo, "store", json_boolean(options->is_stored));
    srv_set(echo, "reasoning",
            srv_pack("{sO?sn}", "effort", json_object_get(request->body, "reasoning_effort"),
                     "summary"));
    srv_write_exact(&options->echo, echo, JSON_COMPACT | JSON_EMBED);
}

static bool is_from(const json_t *messages, size_t index, const char *role)
{
    return srv_is(json_object_get(json_array_get(messages, index), "role"), role);
}

/* Drops the oldest quarter to half of the messages, up to a user's, and keeps the system prompt.
 * Their number is a power of two, so the cut and the cached prefix stay for many turns. False if
 * only one turn is left. */
static bool drop_old_turns(json_t *body)
{
    const json_t *messages = json_object_get(body, "messages");
    size_t first = is_from(messages, 0, "system") ? 1 : 0, count = json_array_size(messages);
    size_t cut = first, half = 1;
    while (4 * half <= count - first)
        half *= 2;
    for (size_t i = first + 1; i < count && cut < first + half; i++) {
        if (is_from(messages, i, "user"))
            cut = i;
    }
    if (cut == first)
        return false;
    json_t *kept = srv_pack("[]");
    for (size_t i = 0; i < count; i++) {
        if (i < first || i >= cut)
            srv_append(kept, json_incref(json_array_get(messages, i)));
    }
    srv_set(body, "messages", kept);
    return true;
}

/* A conversation that does not render is left for srv_chat_finish() to refuse. */
static bool is_too_long(const srv_request *request, const srv_served *served)
{
    uint32_t reply = served->context / REPLY_SHARE, limit = request->params.max_tokens;
    tandem_prompt prompt = {0};
    srv_conversation_render(served, request->body, "tools", &prompt, &(srv_fault){0});
    size_t count = prompt.tokens.count;
    tandem_prompt_free(&prompt);
    return count + (limit && limit < reply ? limit : reply) > served->context;
}

static bool read_conversation(srv_response_reader *r, json_t *body)
{
    const json_t *instructions = json_object_get(body, "instructions");
    if (json_string_length(instructions)) {
        srv_transcript_turn(&r->transcript, "system");
        srv_transcript_say(&r->transcript, srv_text_of(instructions));
    }
    return srv_response_read_tools(r, json_object_get(body, "tools"), "tools", false) &&
           srv_response_read_items(r, body) &&
           srv_response_read_choice(r, json_object_get(body, "tool_choice"));
}

/* Makes the body a chat. */
static bool read_chat(srv_response_reader *r, srv_request *request, const srv_served *served)
{
    json_t *body = request->body;
    bool is_read = read_conversation(r, body);
    json_t *messages = srv_transcript_finish(&r->transcript);
    srv_set(body, "messages", messages);
    if (!is_read)
        return false;
    if (json_array_size(messages) == 0)
        return srv_refuse(r->fault, "input", "must have a message");
    write_echo(request, r->options);
    srv_set(body, "input", json_true()); /* a fault's path may start with it */
    json_object_del(body, "instructions");
    json_object_del(body, "tools");
    if (json_array_size(r->tools))
        srv_set(body, "tools", json_incref(r->tools));

    bool may_truncate = srv_is(json_object_get(body, "truncation"), "auto");
    while (may_truncate && is_too_long(request, served))
        may_truncate = drop_old_turns(body);
    request->prompt_field = "input";
    return srv_chat_finish(&r->chat, request, served, r->fault);
}

bool srv_response_read(const srv_served *served, srv_client *client, cli_text body,
                       srv_request *request, srv_response_options *options, srv_fault *fault)
{
    if (!srv_settings_read(request, served, body, srv_response_fields, client, fault) ||
        !read_options(request, client, options, fault))
        return false;
    options->callees = srv_pack("{}");
    srv_response_reader reader = {
        .client = client,
        .options = options,
        .fault = fault,
        .chat.shape.tools_field = "tools",
        .chat.shape.is_single_call =
            json_is_false(json_object_get(request->body, "parallel_tool_calls")),
        .tools = srv_pack("[]"),
    };
    bool is_read = read_chat(&reader, request, served);
    srv_chat_free(&reader.chat);
    json_decref(reader.tools);
    srv_account_give(&client->account, reader.borrowed_bytes);
    return is_read && srv_account_take(&client->account,
                                       COPIES_OF_ECHO * options->echo.size +
                                           COPIES_OF_INPUTS * options->inputs.size +
                                           BYTES_PER_CALLEE * json_object_size(options->callees),
                                       fault);
}
