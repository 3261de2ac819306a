/* A message, whole or as a stream. One block is open at a time, and the next closes it:
 *
 *     message_start  (content_block_start  content_block_delta*  content_block_stop)*
 *     message_delta  message_stop */
#include "server/anthropic/anthropic.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "common/result.h"
#include "server/anthropic/read.h"
#include "server/core/body.h"
#include "server/core/values.h"

/* Clients keep only thinking that is signed, and send it back. Nothing here checks it. */
#define SIGNATURE "dGFuZGVt"

typedef struct kind {
    const char *type, *key;        /* of a block, and of its text there */
    const char *delta, *delta_key; /* the same for a delta */
} kind;

static const kind thinking = {"thinking", "thinking", "thinking_delta", "thinking"};
static const kind text = {"text", "text", "text_delta", "text"};
static const kind tool_use = {"tool_use", "input", "input_json_delta", "partial_json"};

typedef struct writer {
    const srv_request *request;
    const char *model;
    char id[32];

    const kind *kind; /* of the open block; NULL if there is none */
    json_int_t index; /* likewise */

    /* Unless it is streamed: the JSON of the blocks so far, of which the open one lacks its text;
     * and that text. */
    cli_text blocks, held;

    const char *stop_reason;
    json_t *stop_sequence;
} writer;

static void *open_writer(const srv_served *served, srv_client *client, cli_text body,
                         srv_request *request, srv_fault *fault)
{
    if (!srv_anthropic_read(served, client, body, request, fault))
        return NULL;
    writer *w = cli_calloc(1, sizeof(*w));
    *w = (writer){.request = request, .model = served->name};
    snprintf(w->id, sizeof(w->id), "msg_%016" PRIx64, cli_random());
    return w;
}

static void close_writer(void *state)
{
    writer *w = state;
    free(w->blocks.data);
    json_decref(w->stop_sequence);
    free(w->held.data);
    free(w);
}

/* The prompt is the sum of the first three. */
static json_t *usage_json(srv_usage u)
{
    return srv_pack("{sIsIsisI}", "input_tokens", u.prompt - u.cached_prompt,
                    "cache_read_input_tokens", u.cached_prompt, "cache_creation_input_tokens", 0,
                    "output_tokens", u.generated);
}

/* Without its content. */
static json_t *message_of(const writer *w, srv_usage usage)
{
    return srv_pack("{ssssssssss?sO?so}", "id", w->id, "type", "message", "role", "assistant",
                    "model", w->model, "stop_reason", w->stop_reason, "stop_sequence",
                    w->stop_sequence, "usage", usage_json(usage));
}

static void send_delta(const writer *w, json_t *delta, cli_text *out)
{
    srv_write_event(out, srv_pack("{sssIso}", "type", "content_block_delta", "index", w->index,
                                  "delta", delta));
}

/* A call that a limit has cut short has no input. */
static void drop_partial_input(writer *w)
{
    json_t *input = srv_json_load(w->held, NULL);
    if (!input)
        w->held.size = 0;
    json_decref(input);
}

/* An input is passed on as the model wrote it, since a tree holds neither every number nor a name
 * that is repeated. */
static void finish_whole_block(writer *w)
{
    if (w->kind == &thinking)
        srv_print(&w->blocks, ",\"signature\":\"" SIGNATURE "\"");
    srv_print(&w->blocks, ",\"%s\":", w->kind->key);
    if (w->kind == &tool_use)
        srv_print(&w->blocks, "%s", w->held.size ? w->held.data : "{}");
    else
        srv_write_exact(&w->blocks, srv_take_text(&w->held), JSON_ENCODE_ANY);
    srv_print(&w->blocks, "}");
    w->held.size = 0;
}

static void close_block(writer *w, cli_text *out)
{
    if (!w->kind)
        return;
    if (w->request->is_streamed) {
        if (w->kind == &thinking)
            send_delta(w, srv_pack("{ssss}", "type", "signature_delta", "signature", SIGNATURE),
                       out);
        srv_write_event(out, srv_pack("{sssI}", "type", "content_block_stop", "index", w->index));
    } else {
        finish_whole_block(w);
    }
    w->kind = NULL;
    w->index++;
}

static void open_block(writer *w, const kind *k, const srv_event *event, cli_text *out)
{
    close_block(w, out);
    w->kind = k;
    json_t *block = srv_pack("{ss}", "type", k->type);
    if (k == &tool_use) {
        srv_set(block, "id", json_string(event->call_id));
        srv_set(block, "name", json_stringn(event->text, event->length));
    }
    if (!w->request->is_streamed) {
        srv_print(&w->blocks, "%s{", w->index ? "," : "");
        srv_write_exact(&w->blocks, block, JSON_COMPACT | JSON_EMBED);
        return;
    }
    srv_set(block, k->key, k == &tool_use ? json_object() : json_string(""));
    if (k == &thinking)
        srv_set(block, "signature", json_string(""));
    srv_write_event(out, srv_pack("{sssIso}", "type", "content_block_start", "index", w->index,
                                  "content_block", block));
}

static void add_text(writer *w, const kind *k, const srv_event *event, cli_text *out)
{
    if (k != &tool_use && w->kind != k)
        open_block(w, k, event, out);
    if (w->request->is_streamed)
        send_delta(w,
                   srv_pack("{ssss%}", "type", k->delta, k->delta_key, event->text, event->length),
                   out);
    else
        cli_text_append(&w->held, event->text, event->length);
}

static const char *stop_reason(const writer *w, const srv_event *end)
{
    const srv_request *request = w->request;
    if (end->ending == SRV_ENDED_IN_CALLS)
        return "tool_use";
    if (end->ending == SRV_ENDED_TURN)
        return w->stop_sequence ? "stop_sequence" : "end_turn";
    bool is_at_limit = request->is_scoring || end->usage.generated == request->params.max_tokens;
    return is_at_limit ? "max_tokens" : "model_context_window_exceeded";
}

static void write_start(const writer *w, srv_usage usage, cli_text *out)
{
    json_t *message = message_of(w, usage);
    srv_set(message, "content", json_array());
    srv_write_event(out, srv_pack("{ssso}", "type", "message_start", "message", message));
}

static void write_end(const writer *w, srv_usage usage, cli_text *out)
{
    if (!w->request->is_streamed) {
        srv_print(out, "{");
        srv_write_exact(out, message_of(w, usage), JSON_COMPACT | JSON_EMBED);
        srv_print(out, ",\"content\":[%s]}", w->blocks.size ? w->blocks.data : "");
        return;
    }
    srv_write_event(out, srv_pack("{sss{sssO?}so}", "type", "message_delta", "delta", "stop_reason",
                                  w->stop_reason, "stop_sequence", w->stop_sequence, "usage",
                                  usage_json(usage)));
    srv_write_event(out, srv_pack("{ss}", "type", "message_stop"));
}

static void write_event(void *state, const srv_event *event, cli_text *out, srv_fault *fault)
{
    (void)fault;
    writer *w = state;
    switch (event->kind) {
    case SRV_EVENT_START:
        if (w->request->is_streamed)
            write_start(w, event->usage, out);
        break;
    case SRV_EVENT_REASONING:
        add_text(w, &thinking, event, out);
        break;
    case SRV_EVENT_TEXT:
        add_text(w, &text, event, out);
        break;
    case SRV_EVENT_CALL:
        open_block(w, &tool_use, event, out);
        break;
    case SRV_EVENT_ARGUMENTS:
        add_text(w, &tool_use, event, out);
        break;
    case SRV_EVENT_TOKEN:
        if (event->token->stop && !w->stop_sequence)
            w->stop_sequence = cli_json_text(event->token->stop);
        break;
    case SRV_EVENT_END:
        if (w->kind == &tool_use && event->ending == SRV_ENDED_AT_LIMIT)
            drop_partial_input(w);
        close_block(w, out);
        w->stop_reason = stop_reason(w, event);
        break;
    case SRV_EVENT_USAGE:
        write_end(w, event->usage, out);
        break;
    }
}

static void write_ping(void *state, cli_text *out)
{
    (void)state;
    srv_write_event(out, srv_pack("{ss}", "type", "ping"));
}

static const char *error_type(unsigned status)
{
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 413:
        return "request_too_large";
    case 429:
        return "rate_limit_error";
    case 503:
        return "overloaded_error";
    default:
        return status >= 500 ? "api_error" : "invalid_request_error";
    }
}

/* Anthropic's faults have no code. Agents know by these words that they must compact. */
static void write_fault(void *state, const srv_fault *fault, cli_text *out)
{
    bool is_too_long = fault->code && strcmp(fault->code, "context_length_exceeded") == 0;
    cli_text message = {0};
    srv_print(&message, "%s%s", is_too_long ? "prompt is too long: " : "", fault->message);
    json_t *error = srv_pack("{sss{ssso}}", "type", "error", "error", "type",
                             error_type(fault->status), "message", cli_json_text(message.data));
    free(message.data);
    if (state)
        srv_write_event(out, error);
    else
        srv_write_json(out, error);
}

const srv_protocol srv_anthropic = {
    .open = open_writer,
    .write = write_event,
    .write_wait = write_ping,
    .write_fault = write_fault,
    .close = close_writer,
};
