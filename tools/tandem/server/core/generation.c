/* Turns the engine's tokens into the events of protocol.h. It runs on the connection's thread. */
#include "server/core/generation.h"

#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "server/core/clock.h"

#define WATCH_MS 250          /* how soon a client that has left is noticed */
#define KEEP_ALIVE_SECONDS 10 /* so that proxies do not close a stream that waits in the queue */

/* A whole response is gathered, made a tree of JSON, and written out, in buffers that double. */
#define COPIES_OF_TEXT 6U
#define BYTES_PER_CALL 256U
#define BYTES_PER_LOGPROB 1024U

typedef struct reply {
    uint32_t reasoning_tokens;
    bool has_started, has_called;
} reply;

struct srv_generation {
    const srv_protocol *protocol;
    srv_request request;
    void *writer;
    srv_subscription *subscription;

    reply *replies;
    size_t reply_count, open_replies;
    srv_usage usage;

    srv_client *client; /* NULL unless it goes through the relay */
    double watched;     /* when the socket was last looked at */
};

srv_generation *srv_generation_read(const srv_protocol *protocol, const srv_served *served,
                                    cli_text body, srv_client *client, srv_fault *fault)
{
    srv_generation *g = cli_calloc(1, sizeof(*g));
    g->protocol = protocol;
    srv_request *request = &g->request;
    g->writer = protocol->open(served, client, body, request, fault);
    if (!g->writer || !srv_request_check_lengths(request, served->context, fault)) {
        srv_generation_destroy(g);
        return NULL;
    }
    srv_request_set_salt(request, 0);
    g->reply_count = g->open_replies = request->prompt_count * request->replies_per_prompt;
    g->replies = cli_calloc(g->reply_count, sizeof(reply));
    for (size_t i = 0; i < request->prompt_count; i++)
        g->usage.prompt += (json_int_t)request->prompts[i].count;
    return g;
}

srv_generation *srv_generation_start(const srv_protocol *protocol, const srv_served *served,
                                     srv_relay *relay, cli_text body, srv_client *client,
                                     srv_fault *fault)
{
    srv_generation *g = srv_generation_read(protocol, served, body, client, fault);
    if (!g)
        return NULL;
    srv_request *request = &g->request;
    g->client = client;
    srv_request_set_salt(request, client->key_number);
    if (srv_account_take(&client->account, srv_request_bytes(request, served->context), fault))
        g->subscription = srv_subscription_start(relay, request, &client->account, fault);
    if (!g->subscription) {
        srv_generation_destroy(g);
        return NULL;
    }

    /* The tree may be many times the size of the body, and the queue long. */
    json_object_clear(g->request.body);
    return g;
}

srv_request *srv_generation_request(srv_generation *generation)
{
    return &generation->request;
}

void srv_generation_destroy(srv_generation *generation)
{
    if (!generation)
        return;
    srv_subscription_destroy(generation->subscription);
    if (generation->writer)
        generation->protocol->close(generation->writer);
    free(generation->replies);
    srv_request_free(&generation->request);
    free(generation);
}

bool srv_generation_is_streamed(const srv_generation *generation)
{
    return generation->request.is_streamed;
}

srv_usage srv_generation_usage(const srv_generation *generation)
{
    return generation->usage;
}

/* Where the events of one reply go. After a fault, further events are dropped. */
typedef struct outlet {
    srv_generation *generation;
    size_t reply;
    cli_text *out;
    srv_fault *fault;
} outlet;

static void emit(const outlet *to, srv_event event)
{
    event.reply = to->reply;
    event.usage = to->generation->usage;
    if (!to->fault->status)
        to->generation->protocol->write(to->generation->writer, &event, to->out, to->fault);
}

static void emit_if_any(const outlet *to, srv_event event)
{
    if (event.length)
        emit(to, event);
}

static void emit_call(const outlet *to, const tandem_call_delta *call)
{
    if (call->name) {
        char id[SRV_CALL_ID_SIZE];
        srv_call_id(to->generation->request.has_short_ids, cli_random(), id);
        emit(to, (srv_event){.kind = SRV_EVENT_CALL,
                             .text = call->name,
                             .length = strlen(call->name),
                             .call = call->index,
                             .call_id = id});
    }
    emit_if_any(to, (srv_event){.kind = SRV_EVENT_ARGUMENTS,
                                .text = call->arguments,
                                .length = call->arguments_len,
                                .call = call->index});
}

static void emit_token(const outlet *to, reply *r, const tandem_event *token)
{
    srv_generation *g = to->generation;
    g->usage.generated++;
    g->usage.reasoning += token->reasoning_tokens - r->reasoning_tokens;
    r->reasoning_tokens = token->reasoning_tokens;
    r->has_called |= token->call_count > 0;

    emit_if_any(to, (srv_event){.kind = SRV_EVENT_REASONING,
                                .text = token->reasoning,
                                .length = token->reasoning_len});
    size_t call = 0;
    if (token->call_count && !token->calls[0].name)
        emit_call(to, &token->calls[call++]);
    emit_if_any(
        to, (srv_event){.kind = SRV_EVENT_TEXT, .text = token->text, .length = token->text_len});
    for (; call < token->call_count; call++)
        emit_call(to, &token->calls[call]);
    emit(to, (srv_event){.kind = SRV_EVENT_TOKEN, .token = token});
}

static srv_ending ending_of(const srv_generation *g, const reply *r, tandem_finish finish)
{
    if (g->request.is_scoring || finish == TANDEM_FINISH_LENGTH)
        return SRV_ENDED_AT_LIMIT;
    return r->has_called ? SRV_ENDED_IN_CALLS : SRV_ENDED_TURN;
}

/* What a token adds to a response that is not streamed, until that has been sent. */
static uint64_t gathered_bytes(const srv_generation *g, const reply *r, size_t index,
                               const tandem_event *token)
{
    uint64_t text_bytes = token->text_len + token->reasoning_len;
    for (size_t i = 0; i < token->call_count; i++)
        text_bytes += token->calls[i].arguments_len + (token->calls[i].name ? BYTES_PER_CALL : 0);
    if (!r->has_started) /* the prompt may be echoed */
        text_bytes += g->request.prompts[index / g->request.replies_per_prompt].text.size;
    uint64_t logprobs =
        token->logprob_count ? (1 + token->prompt_logprob_count) * (1 + token->logprob_count) : 0;
    return text_bytes * COPIES_OF_TEXT + logprobs * BYTES_PER_LOGPROB;
}

static void take_token(const outlet *to, const tandem_event *token)
{
    srv_generation *g = to->generation;
    reply *r = &g->replies[to->reply];
    if (token->finish == TANDEM_FINISH_ERROR) {
        srv_blame(to->fault, token->error, NULL, srv_request_suspect(&g->request));
        return;
    }
    if (token->finish == TANDEM_FINISH_CANCELLED) {
        srv_fail(to->fault, 503, "shutting_down",
                 "the server shut down before the reply had ended");
        return;
    }

    if (g->client && !g->request.is_streamed &&
        !srv_account_take_for_reply(&g->client->account, gathered_bytes(g, r, to->reply, token),
                                    to->fault))
        return;

    if (!r->has_started) {
        r->has_started = true;
        if (to->reply % g->request.replies_per_prompt == 0)
            g->usage.cached_prompt += (json_int_t)token->reused_prompt_tokens;
        emit(to, (srv_event){.kind = SRV_EVENT_START, .token = token});
    }
    if (!g->request.is_scoring)
        emit_token(to, r, token);
    if (token->finish == TANDEM_FINISH_NONE)
        return;
    emit(to, (srv_event){.kind = SRV_EVENT_END, .ending = ending_of(g, r, token->finish)});
    if (--g->open_replies == 0)
        emit(to, (srv_event){.kind = SRV_EVENT_USAGE});
}

void srv_generation_take(srv_generation *generation, size_t reply_index, const tandem_event *event,
                         cli_text *out, srv_fault *fault)
{
    take_token(&(outlet){generation, reply_index, out, fault}, event);
}

static void watch_client(srv_generation *g, srv_fault *fault)
{
    double now = srv_seconds();
    if (now < g->watched + WATCH_MS / 2e3)
        return;
    g->watched = now;
    srv_client_check(g->client, fault);
}

/* Waits a little, and takes what has come. */
static void take_tokens(srv_generation *g, cli_text *out, srv_fault *fault)
{
    srv_token *token = srv_subscription_take(g->subscription, WATCH_MS, fault);
    while (token) {
        srv_token *next = token->next;
        if (!fault->status)
            srv_generation_take(g, token->reply, &token->event, out, fault);
        free(token);
        token = next;
    }
    if (!fault->status && g->open_replies)
        watch_client(g, fault);
}

bool srv_generation_stream(srv_generation *generation, cli_text *out, srv_fault *fault)
{
    size_t size_before = out->size;
    double keep_alive_at = srv_seconds() + KEEP_ALIVE_SECONDS;
    while (generation->open_replies && out->size == size_before) {
        take_tokens(generation, out, fault);
        if (fault->status) {
            generation->protocol->write_fault(generation->writer, fault, out);
            return false;
        }
        if (out->size == size_before && srv_seconds() > keep_alive_at)
            generation->protocol->write_wait(generation->writer, out);
    }
    return generation->open_replies > 0;
}

void srv_generation_finish(srv_generation *generation, cli_text *out, srv_fault *fault)
{
    while (generation->open_replies && !fault->status)
        take_tokens(generation, out, fault);
}
