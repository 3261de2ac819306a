#include "server/core/relay.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "server/core/clock.h"

/* Far apart, so that the replies of seed s are not those of seed s + 1 in another order. */
#define SEED_STEP 0x9E3779B97F4A7C15U

/* Tokens at once: as JSON, those that a slow reader has left take many times the room. */
#define MOST_TAKEN 64U

typedef struct reply_state {
    srv_subscription *subscription;
    tandem_request_id id; /* 0 unless it is with the engine */
    double latest;        /* its start, or its latest token */
    bool has_token, has_ended;
} reply_state;

struct srv_subscription {
    srv_relay *relay;
    srv_subscription *next, **link;
    pthread_cond_t changed;
    srv_token *first, **last;
    srv_account *account;
    srv_fault overrun; /* set once the account has refused a token; all are then dropped */
    size_t count, open, unsent;
    reply_state replies[];
};

struct srv_relay {
    tandem_engine *engine;
    srv_latencies *latencies;
    uint32_t max_queue;
    pthread_mutex_t lock;
    size_t arriving; /* replies that have been let in, and are not yet with the engine */
    bool is_stopped;
    srv_subscription *first;
};

srv_relay *srv_relay_create(tandem_engine *engine, uint32_t max_queue, srv_latencies *latencies)
{
    srv_relay *relay = cli_calloc(1, sizeof(*relay));
    *relay = (srv_relay){.engine = engine, .latencies = latencies, .max_queue = max_queue};
    pthread_mutex_init(&relay->lock, NULL);
    return relay;
}

void srv_relay_destroy(srv_relay *relay)
{
    if (!relay)
        return;
    pthread_mutex_destroy(&relay->lock);
    free(relay);
}

static const void *keep(char **at, const void *data, size_t size)
{
    *at += size;
    return size ? memcpy(*at - size, data, size) : NULL;
}

/* With its NUL; 0 for NULL. */
static size_t string_bytes(const char *text)
{
    return text ? strlen(text) + 1 : 0;
}

static srv_token *copy(const tandem_event *event)
{
    size_t error = event->error ? sizeof(tandem_error) : 0;
    size_t likeliest = event->logprob_count * sizeof(tandem_logprob);
    size_t scores = event->prompt_logprob_count * (sizeof(tandem_logprob) + likeliest);
    size_t calls = event->call_count * sizeof(tandem_call_delta);
    size_t bytes = sizeof(srv_token) + calls + error + likeliest + scores + event->text_len + 1 +
                   event->reasoning_len + 1 + string_bytes(event->stop);
    for (size_t i = 0; i < event->call_count; i++)
        bytes += string_bytes(event->calls[i].name) + event->calls[i].arguments_len + 1;
    srv_token *token = cli_calloc(1, bytes);
    token->bytes = bytes;
    char *at = (char *)(token + 1);
    token->event = *event;
    tandem_call_delta *call = (tandem_call_delta *)at;
    token->event.calls = keep(&at, event->calls, calls);
    token->event.error = keep(&at, event->error, error);
    token->event.logprobs = keep(&at, event->logprobs, likeliest);
    token->event.prompt_logprobs = keep(&at, event->prompt_logprobs, scores);
    token->event.text = keep(&at, event->text, event->text_len + 1);
    token->event.reasoning = keep(&at, event->reasoning, event->reasoning_len + 1);
    token->event.stop = keep(&at, event->stop, string_bytes(event->stop));
    for (size_t i = 0; i < event->call_count; i++, call++) {
        call->name = keep(&at, call->name, string_bytes(call->name));
        call->arguments = keep(&at, call->arguments, call->arguments_len + 1);
    }
    return token;
}

/* Called locked, as are the next two. */
static void cancel(srv_subscription *subscription)
{
    for (const reply_state *s = subscription->replies;
         s < subscription->replies + subscription->count; s++) {
        if (s->id && !s->has_ended)
            tandem_engine_cancel(subscription->relay->engine, s->id);
    }
}

static void drop_tokens(srv_subscription *subscription)
{
    for (srv_token *token = subscription->first, *next; token; token = next) {
        next = token->next;
        srv_account_give_for_reply(subscription->account, token->bytes);
        free(token);
    }
    subscription->first = NULL;
    subscription->last = &subscription->first;
}

static void enqueue(srv_subscription *subscription, srv_token *token)
{
    if (subscription->overrun.status) {
        free(token);
    } else if (srv_account_take_for_reply(subscription->account, token->bytes,
                                          &subscription->overrun)) {
        *subscription->last = token;
        subscription->last = &token->next;
    } else {
        free(token);
        drop_tokens(subscription);
        cancel(subscription);
    }
}

static void deliver(srv_relay *relay, const tandem_event *event, double now)
{
    reply_state *s = event->user;
    srv_subscription *subscription = s->subscription;
    srv_token *token = copy(event);
    token->reply = (size_t)(s - subscription->replies);
    if (event->token >= 0)
        srv_metrics_token(relay->latencies, now - s->latest, !s->has_token);
    s->latest = now;
    s->has_token = true;

    pthread_mutex_lock(&relay->lock);
    s->has_ended = event->finish != TANDEM_FINISH_NONE;
    enqueue(subscription, token);
    if (s->has_ended)
        subscription->open--;
    pthread_cond_signal(&subscription->changed);
    pthread_mutex_unlock(&relay->lock);
}

void srv_relay_pump(srv_relay *relay, int duration_ms)
{
    for (double now = srv_seconds(), end = now + duration_ms / 1e3; now < end;) {
        const tandem_event *event;
        tandem_status status =
            tandem_engine_poll(relay->engine, (int)ceil((end - now) * 1e3), &event, NULL);
        now = srv_seconds();
        if (status == TANDEM_E_NO_MEMORY)
            cli_out_of_memory();
        if (status == TANDEM_OK)
            deliver(relay, event, now);
    }
}

void srv_relay_stop(srv_relay *relay)
{
    pthread_mutex_lock(&relay->lock);
    relay->is_stopped = true;
    for (srv_subscription *subscription = relay->first; subscription;
         subscription = subscription->next)
        cancel(subscription);
    pthread_mutex_unlock(&relay->lock);
}

bool srv_relay_is_open(srv_relay *relay)
{
    pthread_mutex_lock(&relay->lock);
    const srv_subscription *subscription = relay->first;
    while (subscription && subscription->open == 0)
        subscription = subscription->next;
    bool are_open = subscription || relay->arriving;
    pthread_mutex_unlock(&relay->lock);
    return are_open;
}

static srv_subscription *create(srv_relay *relay, size_t count)
{
    srv_subscription *subscription =
        cli_calloc(1, sizeof(*subscription) + count * sizeof(reply_state));
    subscription->relay = relay;
    subscription->count = subscription->open = subscription->unsent = count;
    subscription->last = &subscription->first;
    srv_condition_init(&subscription->changed);

    pthread_mutex_lock(&relay->lock);
    subscription->link = &relay->first;
    subscription->next = relay->first;
    if (subscription->next)
        subscription->next->link = &subscription->next;
    relay->first = subscription;
    pthread_mutex_unlock(&relay->lock);
    return subscription;
}

/* A request that finds any room in the queue is let in whole. */
static bool admit(srv_relay *relay, size_t count, srv_fault *fault)
{
    tandem_stats stats = {.size = sizeof(stats)};
    pthread_mutex_lock(&relay->lock);
    tandem_engine_stats(relay->engine, &stats);
    size_t waiting = stats.waiting_requests + relay->arriving;
    bool is_stopped = relay->is_stopped, has_room = !is_stopped && waiting < relay->max_queue;
    if (has_room)
        relay->arriving += count;
    pthread_mutex_unlock(&relay->lock);
    if (is_stopped)
        return srv_fail_shutting_down(fault);
    return has_room || srv_fail_queue_full(fault, waiting);
}

tandem_request_params srv_reply_params(const srv_request *request, size_t index)
{
    tandem_request_params params = request->params;
    const srv_prompt *prompt = &request->prompts[index / request->replies_per_prompt];
    params.prompt = prompt->ids;
    params.prompt_len = prompt->count;
    params.shared_prompt_len = prompt->shared_count;
    params.seed += index % request->replies_per_prompt * SEED_STEP;
    params.grammar = request->grammar;
    params.reply_rules = request->rules;
    return params;
}

/* Unlocked while the engine takes it, since a grammar may be slow to compile. */
static bool submit(srv_subscription *subscription, const srv_request *request, size_t index,
                   srv_fault *fault)
{
    srv_relay *relay = subscription->relay;
    reply_state *s = &subscription->replies[index];
    s->subscription = subscription;
    s->latest = srv_seconds();
    tandem_request_params params = srv_reply_params(request, index);
    params.user = s;
    if (subscription->count > 1)
        params.cohort = (uintptr_t)subscription;
    tandem_request_id id;
    tandem_error err;
    if (tandem_engine_submit(relay->engine, &params, &id, &err))
        return srv_blame(fault, &err, request->body, srv_request_suspect(request));

    pthread_mutex_lock(&relay->lock);
    s->id = id;
    subscription->unsent--;
    relay->arriving--;
    bool is_stopped = relay->is_stopped;
    pthread_mutex_unlock(&relay->lock);
    return !is_stopped || srv_fail_shutting_down(fault);
}

srv_subscription *srv_subscription_start(srv_relay *relay, const srv_request *request,
                                         srv_account *account, srv_fault *fault)
{
    size_t count = request->prompt_count * request->replies_per_prompt;
    if (!admit(relay, count, fault))
        return NULL;
    srv_subscription *subscription = create(relay, count);
    subscription->account = account;
    for (size_t i = 0; i < count; i++) {
        if (!submit(subscription, request, i, fault)) {
            srv_subscription_destroy(subscription);
            return NULL;
        }
    }
    return subscription;
}

srv_token *srv_subscription_take(srv_subscription *subscription, int timeout_ms, srv_fault *fault)
{
    struct timespec deadline = srv_deadline(timeout_ms / 1e3);
    pthread_mutex_lock(&subscription->relay->lock);
    for (int late = 0; !subscription->first && !late;)
        late =
            pthread_cond_timedwait(&subscription->changed, &subscription->relay->lock, &deadline);
    srv_token *tokens = subscription->first, **cut = &tokens;
    for (size_t i = 0; *cut && i < MOST_TAKEN; i++) {
        srv_account_give_for_reply(subscription->account, (*cut)->bytes);
        cut = &(*cut)->next;
    }
    if (subscription->overrun.status)
        *fault = subscription->overrun;
    subscription->first = *cut;
    *cut = NULL;
    if (!subscription->first)
        subscription->last = &subscription->first;
    pthread_mutex_unlock(&subscription->relay->lock);
    return tokens;
}

void srv_subscription_destroy(srv_subscription *subscription)
{
    if (!subscription)
        return;
    pthread_mutex_lock(&subscription->relay->lock);
    subscription->open -= subscription->unsent;
    subscription->relay->arriving -= subscription->unsent;
    cancel(subscription);
    while (subscription->open)
        pthread_cond_wait(&subscription->changed, &subscription->relay->lock);
    *subscription->link = subscription->next;
    if (subscription->next)
        subscription->next->link = subscription->link;
    drop_tokens(subscription);
    pthread_mutex_unlock(&subscription->relay->lock);

    pthread_cond_destroy(&subscription->changed);
    free(subscription);
}
