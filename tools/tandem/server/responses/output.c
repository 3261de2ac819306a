#include "server/responses/output.h"

#include <stdlib.h>

#include "common/cli.h"
#include "server/core/scores.h"
#include "server/core/values.h"
#include "server/responses/records.h"

typedef struct srv_item_kind {
    const char *type, *id_prefix;
    const char *events; /* X in output.h */
    const char *key;    /* of its text, in X.done and in the item or its part */
    const char *part;   /* that part's type, or NULL */
} kind;

static const kind reasoning = {"reasoning", "rs", "reasoning_text", "text", "reasoning_text"};
static const kind message = {"message", "msg", "output_text", "text", "output_text"};
static const kind function = {"function_call", "fc", "function_call_arguments", "arguments", NULL};
static const kind custom = {"custom_tool_call", "ctc", "custom_tool_call_input", "input", NULL};

void srv_output_free(srv_output *output)
{
    json_decref(output->items);
    json_decref(output->item);
    json_decref(output->scores);
    free(output->text.data);
    free(output->custom.held.data);
}

/* An event of the open item, called response.SUBJECT.VERB. Takes over `members`. */
static void send_event(srv_output *o, const char *subject, const char *verb, json_t *members,
                       cli_text *out)
{
    if (!o->is_streamed) {
        json_decref(members);
        return;
    }
    json_t *event =
        srv_pack("{ss+++sIsI}", "type", "response.", subject, ".", verb, "sequence_number",
                 o->sequence++, "output_index", (json_int_t)json_array_size(o->items));
    if (!json_object_get(members, "item")) {
        srv_set(event, "item_id", json_incref(json_object_get(o->item, "id")));
        if (o->kind->part)
            srv_set(event, "content_index", json_integer(0));
    }
    if (json_object_update_new(event, members) != 0)
        cli_out_of_memory();
    srv_write_event(out, event);
}

static json_t *scores_from(const srv_output *o, size_t first)
{
    json_t *list = srv_pack("[]");
    for (size_t i = first; i < json_array_size(o->scores); i++)
        srv_append(list, json_incref(json_array_get(o->scores, i)));
    return list;
}

static json_t *text_from(const srv_output *o, size_t first)
{
    return srv_pack("s%", o->text.size ? o->text.data + first : "", o->text.size - first);
}

/* Takes over the text and the scores, of which only a message has any. */
static json_t *part_of(const srv_output *o, json_t *text, json_t *scores)
{
    return srv_pack("{sssoso*so*}", "type", o->kind->part, "text", text, "annotations",
                    scores ? srv_pack("[]") : NULL, "logprobs", scores);
}

static void send_delta(srv_output *o, cli_text *out)
{
    if (!o->is_streamed || !o->kind || o->sent_bytes == o->text.size)
        return;
    send_event(o, o->kind->events, "delta",
               srv_pack("{soso*}", "delta", text_from(o, o->sent_bytes), "logprobs",
                        o->kind == &message ? scores_from(o, o->sent_scores) : NULL),
               out);
    o->sent_bytes = o->text.size;
    o->sent_scores = json_array_size(o->scores);
}

static void close_item(srv_output *o, const char *status, cli_text *out)
{
    if (!o->kind)
        return;
    send_delta(o, out);
    json_t *text = text_from(o, 0), *scores = o->kind == &message ? scores_from(o, 0) : NULL;
    send_event(o, o->kind->events, "done",
               srv_pack("{sOsO*sO*}", o->kind->key, text, "logprobs", scores, "name",
                        o->kind == &function ? json_object_get(o->item, "name") : NULL),
               out);
    if (o->kind == &reasoning && o->options->has_encrypted_content)
        srv_set(o->item, "encrypted_content",
                srv_pack("s+%", SRV_PLAIN_REASONING, o->text.data, o->text.size));
    if (o->kind->part) {
        json_t *part = part_of(o, text, scores);
        srv_append(json_object_get(o->item, "content"), part);
        send_event(o, "content_part", "done", srv_pack("{sO}", "part", part), out);
    } else {
        srv_set(o->item, o->kind->key, text);
    }
    srv_set(o->item, "status", json_string(status));
    send_event(o, "output_item", "done", srv_pack("{sO}", "item", o->item), out);

    srv_append(o->items, o->item);
    o->item = NULL;
    o->kind = NULL;
    o->text.size = o->sent_bytes = o->sent_scores = 0;
    json_array_clear(o->scores);
}

/* Takes over `members`, which are what the kind has besides its text. */
static void open_item(srv_output *o, const kind *k, json_t *members, cli_text *out)
{
    close_item(o, "completed", out);
    o->kind = k;
    o->has_answer = o->has_answer || k != &reasoning;
    o->item =
        srv_pack("{sossss}", "id", srv_item_id(o->id, k->id_prefix, json_array_size(o->items)),
                 "type", k->type, "status", "in_progress");
    if (json_object_update_new(o->item, members) != 0)
        cli_out_of_memory();
    srv_set(o->item, k->part ? "content" : k->key, k->part ? json_array() : json_string(""));
    send_event(o, "output_item", "added", srv_pack("{sO}", "item", o->item), out);
    if (k->part)
        send_event(o, "content_part", "added",
                   srv_pack("{so}", "part",
                            part_of(o, json_string(""), k == &message ? srv_pack("[]") : NULL)),
                   out);
    if (k != &message) /* the tokens that were held back have turned out to be its marker */
        json_array_clear(o->scores);
}

static void open_message(srv_output *o, cli_text *out)
{
    if (o->kind != &message)
        open_item(o, &message, srv_pack("{ss}", "role", "assistant"), out);
}

static void open_call(srv_output *o, const srv_event *event, cli_text *out)
{
    json_t *members =
        srv_pack("{ssss%}", "call_id", event->call_id, "name", event->text, event->length);
    json_t *callee = json_object_getn(o->options->callees, event->text, event->length);
    if (callee && json_object_update(members, callee) != 0)
        cli_out_of_memory();
    open_item(o, srv_is(json_object_get(callee, "type"), custom.type) ? &custom : &function,
              members, out);
    o->custom.held.size = 0;
    o->custom.has_begun = false;
}

/* A token belongs to the message if one is open, or if nothing is and its text is held back. */
static void add_score(srv_output *o, const tandem_event *token)
{
    if (!o->options->has_logprobs || (o->kind && o->kind != &message) ||
        !srv_is_scored(o->model, token))
        return;
    if (!o->scores)
        o->scores = srv_pack("[]");
    size_t count = o->options->top_logprobs;
    srv_append(o->scores,
               srv_score_entry(o->model, (tandem_logprob){token->token, token->logprob},
                               token->logprobs,
                               count < token->logprob_count ? count : token->logprob_count));
}

void srv_output_add(srv_output *o, const srv_event *event, cli_text *out)
{
    switch (event->kind) {
    case SRV_EVENT_REASONING:
        if (o->kind != &reasoning)
            open_item(o, &reasoning, srv_pack("{s[]}", "summary"), out);
        cli_text_append(&o->text, event->text, event->length);
        break;
    case SRV_EVENT_TEXT:
        open_message(o, out);
        cli_text_append(&o->text, event->text, event->length);
        break;
    case SRV_EVENT_CALL:
        open_call(o, event, out);
        break;
    case SRV_EVENT_ARGUMENTS:
        if (o->kind == &custom)
            srv_custom_input_push(&o->custom, (cli_text){(char *)event->text, event->length},
                                  &o->text);
        else
            cli_text_append(&o->text, event->text, event->length);
        break;
    case SRV_EVENT_TOKEN:
        add_score(o, event->token);
        send_delta(o, out);
        break;
    case SRV_EVENT_END:
        if (!o->has_answer && event->ending != SRV_ENDED_AT_LIMIT) /* clients wait for one */
            open_message(o, out);
        close_item(o, event->ending == SRV_ENDED_AT_LIMIT ? "incomplete" : "completed", out);
        break;
    case SRV_EVENT_START:
    case SRV_EVENT_USAGE:
        break;
    }
}
