#include "server/completion.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/cli.h"
#include "server/choice.h"
#include "server/clock.h"
#include "server/values.h"

#define WATCH_MS 250
#define KEEP_ALIVE_SECONDS 10 /* so that proxies do not close a stream that waits in the queue */
#define MAX_HELD_LOGPROBS 250000U

struct srv_completion {
    const srv_served *served;
    srv_request order;
    const char *suspect;
    srv_subscription *subscription;
    srv_choice *choices;
    size_t count, open, held_logprobs;
    int socket;
    double watched;
    char id[40];
    json_int_t created;
};

srv_completion *srv_completion_start(const srv_served *served, srv_relay *relay, bool is_chat,
                                     cli_text body, int socket, srv_fault *fault)
{
    srv_completion *c = cli_calloc(1, sizeof(*c));
    *c = (srv_completion){.served = served, .socket = socket, .created = time(NULL)};
    if (srv_request_read(&c->order, served, is_chat, body, fault))
        c->subscription = srv_subscription_start(relay, &c->order, fault);
    if (!c->subscription) {
        srv_completion_destroy(c);
        return NULL;
    }
    /* The tree may be many times the size of the body, and the queue long. */
    c->suspect = srv_request_suspect(&c->order);
    json_object_clear(c->order.json);
    snprintf(c->id, sizeof(c->id), "%s-%016" PRIx64, is_chat ? "chatcmpl" : "cmpl", cli_random());
    c->count = c->open = c->order.prompt_count * c->order.best_of;
    c->choices = cli_calloc(c->count, sizeof(srv_choice));
    for (size_t i = 0; i < c->count; i++)
        c->choices[i] = srv_choice_start(&c->order, served->model, i);
    return c;
}

void srv_completion_destroy(srv_completion *completion)
{
    if (!completion)
        return;
    srv_subscription_destroy(completion->subscription);
    for (size_t i = 0; i < completion->count; i++)
        srv_choice_free(&completion->choices[i]);
    free(completion->choices);
    srv_request_free(&completion->order);
    free(completion);
}

bool srv_completion_is_streamed(const srv_completion *completion)
{
    return completion->order.is_streamed;
}

typedef struct usage {
    json_int_t prompt, cached, completion, reasoning;
} usage;

/* A prompt counts once, however many replies it has. */
static usage count_tokens(const srv_completion *c)
{
    usage u = {0};
    for (size_t i = 0; i < c->count; i++) {
        u.completion += (json_int_t)c->choices[i].tokens;
        u.reasoning += (json_int_t)c->choices[i].reasoning_tokens;
        if (i % c->order.best_of == 0) {
            u.prompt += (json_int_t)c->order.prompts[i / c->order.best_of].count;
            u.cached += (json_int_t)c->choices[i].cached_tokens;
        }
    }
    return u;
}

void srv_completion_describe(const srv_completion *completion, cli_text *out)
{
    usage u = count_tokens(completion);
    srv_print(out, ", %lld prompt tokens (%lld cached), %lld generated", u.prompt, u.cached,
              u.completion);
}

static json_t *usage_json(const srv_completion *c)
{
    usage u = count_tokens(c);
    return srv_pack("{sIsIsIs{sI}s{sI}}", "prompt_tokens", u.prompt, "completion_tokens",
                    u.completion, "total_tokens", u.prompt + u.completion, "prompt_tokens_details",
                    "cached_tokens", u.cached, "completion_tokens_details", "reasoning_tokens",
                    u.reasoning);
}

/* `totals` may be NULL. */
static json_t *envelope(const srv_completion *c, json_t *choices, json_t *totals)
{
    const char *kind = !c->order.is_chat      ? "text_completion"
                       : c->order.is_streamed ? "chat.completion.chunk"
                                              : "chat.completion";
    return srv_pack("{sssssIsssoso*}", "id", c->id, "object", kind, "created", c->created, "model",
                    c->served->name, "choices", choices, "usage", totals);
}

static void write_event(cli_text *out, json_t *data)
{
    cli_text_append(out, "data: ", 6);
    srv_write_json(out, data);
    cli_text_append(out, "\n\n", 2);
}

static bool take_token(srv_completion *c, const srv_token *token, cli_text *out, srv_fault *fault)
{
    const tandem_event *event = &token->event;
    if (event->finish == TANDEM_FINISH_ERROR)
        return srv_blame(fault, event->error, NULL, c->suspect);
    if (event->finish == TANDEM_FINISH_CANCELLED)
        return srv_fail(fault, 503, "shutting_down",
                        "the server shut down before the reply had ended");
    c->held_logprobs += c->order.has_logprobs && !out
                            ? (1 + event->prompt_logprob_count) * (1 + c->order.top_logprobs)
                            : 0;
    if (c->held_logprobs > MAX_HELD_LOGPROBS)
        return srv_refuse(fault, "logprobs",
                          "came to over %u items; ask for fewer, or for a stream",
                          MAX_HELD_LOGPROBS);

    srv_choice *choice = &c->choices[token->reply];
    srv_choice_add(choice, event);
    c->open -= event->finish != TANDEM_FINISH_NONE;
    json_t *news = out ? srv_choice_news(choice) : NULL;
    for (size_t i = 0; i < json_array_size(news); i++)
        write_event(out, envelope(c, srv_pack("[O]", json_array_get(news, i)),
                                  c->order.wants_usage && c->order.is_chat ? json_null() : NULL));
    json_decref(news);
    return true;
}

/* Waits a little, and takes what has come. `out` is NULL unless it is streamed. */
static bool take_tokens(srv_completion *c, cli_text *out, srv_fault *fault)
{
    bool is_well = true;
    for (srv_token *token = srv_subscription_take(c->subscription, WATCH_MS), *next; token;
         token = next) {
        next = token->next;
        is_well = is_well && take_token(c, token, out, fault);
        free(token);
    }
    double now = srv_seconds();
    if (!is_well || c->open == 0 || now < c->watched + WATCH_MS / 2e3)
        return is_well;
    c->watched = now;
    struct pollfd watch = {.fd = c->socket, .events = POLLRDHUP};
    return poll(&watch, 1, 0) <= 0 ||
           srv_fail(fault, SRV_CLIENT_LEFT, "client_left",
                    "the connection was closed before the reply had ended");
}

bool srv_completion_stream(srv_completion *completion, cli_text *out, srv_fault *fault)
{
    srv_completion *c = completion;
    size_t size = out->size;
    for (double end = srv_seconds() + KEEP_ALIVE_SECONDS; c->open && out->size == size;) {
        if (!take_tokens(c, out, fault)) {
            write_event(out, srv_fault_json(fault));
            return false;
        }
        if (out->size == size && srv_seconds() > end)
            srv_print(out, ":\n\n");
    }
    if (c->open)
        return true;
    if (c->order.wants_usage)
        write_event(out, envelope(c, srv_pack("[]"), usage_json(c)));
    srv_print(out, "data: [DONE]\n\n");
    return false;
}

static int by_mean_logprob(const void *a, const void *b)
{
    const srv_choice *x = a, *y = b;
    double order = y->logprob_sum * (double)x->tokens - x->logprob_sum * (double)y->tokens;
    return order != 0 ? (order > 0) - (order < 0) : (x->index > y->index) - (x->index < y->index);
}

json_t *srv_completion_finish(srv_completion *completion, srv_fault *fault)
{
    srv_completion *c = completion;
    while (c->open) {
        if (!take_tokens(c, NULL, fault))
            return NULL;
    }
    json_t *totals = usage_json(c), *list = srv_pack("[]");
    for (srv_choice *first = c->choices; first < c->choices + c->count; first += c->order.best_of) {
        if (c->order.best_of > c->order.n)
            qsort(first, c->order.best_of, sizeof(*first), by_mean_logprob);
        for (srv_choice *choice = first; choice < first + c->order.n; choice++) {
            choice->index = json_array_size(list);
            srv_append(list, srv_choice_whole(choice));
        }
    }
    return envelope(c, list, totals);
}
