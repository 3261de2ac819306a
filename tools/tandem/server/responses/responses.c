/* The response around its output: whole, or in the events that begin and end a stream. */
#include "server/responses/responses.h"

#include <stdlib.h>
#include <time.h>

#include "common/cli.h"
#include "common/result.h"
#include "server/core/values.h"
#include "server/responses/output.h"
#include "server/responses/records.h"

/* A stream ends with the whole output: in an item's three last events, in its own, and in the
 * record. */
#define COPIES_OF_TEXT 10U
#define BYTES_PER_LOGPROB 2048U
#define BYTES_PER_ITEM 2048U

typedef struct writer {
    srv_client *client;
    srv_response_options options;
    srv_output output;
    const char *model;
    json_int_t created;
    bool is_cut_short;
} writer;

static void close_writer(void *state)
{
    writer *w = state;
    srv_output_free(&w->output);
    srv_response_options_free(&w->options);
    free(w);
}

static void *open_writer(const srv_served *served, srv_client *client, cli_text body,
                         srv_request *request, srv_fault *fault)
{
    writer *w = cli_calloc(1, sizeof(*w));
    *w = (writer){.client = client, .model = served->name, .created = time(NULL)};
    if (!srv_response_read(served, client, body, request, &w->options, fault)) {
        close_writer(w);
        return NULL;
    }
    w->output = (srv_output){
        .options = &w->options,
        .model = served->model,
        .id = srv_record_id_create(client),
        .is_streamed = request->is_streamed,
        .items = srv_pack("[]"),
    };
    return w;
}

/* Without the echo. */
static json_t *response_of(const writer *w, const char *status)
{
    return srv_pack("{sosssIsssssnsnsO}", "id", srv_response_id(w->output.id), "object", "response",
                    "created_at", w->created, "model", w->model, "status", status, "error",
                    "incomplete_details", "output", w->output.items);
}

static void write_response(const writer *w, json_t *response, cli_text *out)
{
    srv_print(out, "{");
    srv_write_exact(out, response, JSON_COMPACT | JSON_EMBED | JSON_REAL_PRECISION(8));
    srv_print(out, ",%s}", w->options.echo.data);
}

static void send_text(writer *w, const char *verb, cli_text response, cli_text *out)
{
    srv_print(out,
              "event: response.%s\ndata: {\"type\":\"response.%s\",\"sequence_number\":%lld,"
              "\"response\":%s}\n\n",
              verb, verb, w->output.sequence++, response.data);
}

static void send_response(writer *w, const char *verb, json_t *response, cli_text *out)
{
    cli_text text = {0};
    write_response(w, response, &text);
    send_text(w, verb, text, out);
    free(text.data);
}

/* Clients time a stream by its events, and pass over comments. So this is also what it sends while
 * a long prompt is read. */
static void write_progress(void *state, cli_text *out)
{
    writer *w = state;
    if (w->output.sequence == 0)
        send_response(w, "created", response_of(w, "in_progress"), out);
    send_response(w, "in_progress", response_of(w, "in_progress"), out);
}

static json_t *usage_json(srv_usage u)
{
    return srv_pack("{sIs{sIsi}sIs{sI}sI}", "input_tokens", u.prompt, "input_tokens_details",
                    "cached_tokens", u.cached_prompt, "cache_write_tokens", 0, "output_tokens",
                    u.generated, "output_tokens_details", "reasoning_tokens", u.reasoning,
                    "total_tokens", u.prompt + u.generated);
}

static void write_end(writer *w, srv_usage usage, cli_text *out)
{
    const char *status = w->is_cut_short ? "incomplete" : "completed";
    json_t *response = response_of(w, status);
    if (w->is_cut_short)
        srv_set(response, "incomplete_details", srv_pack("{ss}", "reason", "max_output_tokens"));
    else
        srv_set(response, "completed_at", json_integer(time(NULL)));
    srv_set(response, "usage", usage_json(usage));

    cli_text text = {0};
    write_response(w, response, &text);
    if (w->options.is_stored)
        srv_record_put(w->client, w->output.id, text, w->options.inputs, w->output.items);
    if (w->output.is_streamed)
        send_text(w, status, text, out);
    else
        cli_text_append(out, text.data, text.size);
    free(text.data);
}

static uint64_t gathered_bytes(const srv_event *event)
{
    if (event->kind == SRV_EVENT_TOKEN && event->token->logprob_count)
        return (uint64_t)(1 + event->token->logprob_count) * BYTES_PER_LOGPROB;
    return event->length * COPIES_OF_TEXT + (event->kind == SRV_EVENT_CALL ? BYTES_PER_ITEM : 0);
}

static void write_event(void *state, const srv_event *event, cli_text *out, srv_fault *fault)
{
    writer *w = state;
    if (w->output.is_streamed && /* any other has been charged for */
        !srv_account_take_for_reply(&w->client->account, gathered_bytes(event), fault))
        return;
    if (w->output.is_streamed && w->output.sequence == 0)
        write_progress(w, out);
    srv_output_add(&w->output, event, out);
    if (event->kind == SRV_EVENT_END)
        w->is_cut_short = event->ending == SRV_ENDED_AT_LIMIT;
    if (event->kind == SRV_EVENT_USAGE)
        write_end(w, event->usage, out);
}

/* The specification has the fault's members in the event. OpenAI's SDK raises only if they are
 * under "error", and Codex reads only the failed response. */
static void write_fault(void *state, const srv_fault *fault, cli_text *out)
{
    writer *w = state;
    json_t *event = srv_fault_json(fault);
    if (!w) {
        srv_write_json(out, event);
        return;
    }
    if (w->output.sequence == 0)
        write_progress(w, out);
    if (json_object_update(event, json_object_get(event, "error")) != 0)
        cli_out_of_memory();
    srv_set(event, "type", json_string("error"));
    srv_set(event, "sequence_number", json_integer(w->output.sequence++));
    srv_write_event(out, event);

    json_t *response = response_of(w, "failed");
    srv_set(response, "error",
            srv_pack("{ssso}", "code", fault->status >= 500 ? "server_error" : "invalid_prompt",
                     "message", cli_json_text(fault->message)));
    send_response(w, "failed", response, out);
}

const srv_protocol srv_responses = {
    .open = open_writer,
    .write = write_event,
    .write_wait = write_progress,
    .write_fault = write_fault,
    .close = close_writer,
};
