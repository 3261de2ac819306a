#include "server/jobs.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "server/clock.h"

/* Far apart, so that the replies of seed s are not those of seed s + 1 in another order. */
#define SEED_STEP 0x9E3779B97F4A7C15U

/* Tokens at once: as JSON, those that a slow reader has left take many times the room. */
#define MOST_TAKEN 64U

typedef struct slot {
    srv_job *job;
    tandem_request_id id; /* 0 unless it is with the engine */
    double latest;        /* its start, or its latest token */
    bool has_token, has_ended;
} slot;

struct srv_job {
    srv_jobs *jobs;
    srv_job *next, **link;
    pthread_cond_t changed;
    srv_token *first, **last;
    size_t count, open, unsent;
    slot slots[];
};

struct srv_jobs {
    tandem_engine *engine;
    srv_metrics *metrics;
    uint32_t max_queue;
    pthread_mutex_t lock;
    size_t arriving; /* replies that have been let in, and are not yet with the engine */
    bool is_stopped;
    srv_job *first;
};

srv_jobs *srv_jobs_create(tandem_engine *engine, uint32_t max_queue, srv_metrics *metrics)
{
    srv_jobs *jobs = cli_calloc(1, sizeof(*jobs));
    *jobs = (srv_jobs){.engine = engine, .metrics = metrics, .max_queue = max_queue};
    pthread_mutex_init(&jobs->lock, NULL);
    return jobs;
}

void srv_jobs_destroy(srv_jobs *jobs)
{
    if (!jobs)
        return;
    pthread_mutex_destroy(&jobs->lock);
    free(jobs);
}

static const void *keep(char **at, const void *data, size_t size)
{
    *at += size;
    return size ? memcpy(*at - size, data, size) : NULL;
}

static srv_token *copy(const tandem_event *event)
{
    size_t error = event->error ? sizeof(tandem_error) : 0;
    size_t likeliest = event->logprob_count * sizeof(tandem_logprob);
    size_t scores = event->prompt_logprob_count * (sizeof(tandem_logprob) + likeliest);
    srv_token *token =
        cli_calloc(1, sizeof(*token) + error + likeliest + scores + event->text_len + 1);
    char *at = (char *)(token + 1);
    token->event = *event;
    token->event.error = keep(&at, event->error, error);
    token->event.logprobs = keep(&at, event->logprobs, likeliest);
    token->event.prompt_logprobs = keep(&at, event->prompt_logprobs, scores);
    token->event.text = keep(&at, event->text, event->text_len + 1);
    return token;
}

static void deliver(srv_jobs *jobs, const tandem_event *event, double now)
{
    slot *s = event->user;
    srv_job *job = s->job;
    srv_token *token = copy(event);
    token->reply = (size_t)(s - job->slots);
    if (event->token >= 0)
        srv_metrics_token(jobs->metrics, now - s->latest, !s->has_token);
    s->latest = now;
    s->has_token = true;

    pthread_mutex_lock(&jobs->lock);
    *job->last = token;
    job->last = &token->next;
    s->has_ended = event->finish != TANDEM_FINISH_NONE;
    job->open -= s->has_ended;
    pthread_cond_signal(&job->changed);
    pthread_mutex_unlock(&jobs->lock);
}

void srv_jobs_pump(srv_jobs *jobs, int duration_ms)
{
    for (double now = srv_seconds(), end = now + duration_ms / 1e3; now < end;) {
        const tandem_event *event;
        tandem_status status =
            tandem_engine_poll(jobs->engine, (int)ceil((end - now) * 1e3), &event, NULL);
        now = srv_seconds();
        if (status == TANDEM_E_NO_MEMORY)
            cli_out_of_memory();
        if (status == TANDEM_OK)
            deliver(jobs, event, now);
    }
}

/* Called locked. */
static void cancel(srv_job *job)
{
    for (const slot *s = job->slots; s < job->slots + job->count; s++) {
        if (s->id && !s->has_ended)
            tandem_engine_cancel(job->jobs->engine, s->id);
    }
}

void srv_jobs_stop(srv_jobs *jobs)
{
    pthread_mutex_lock(&jobs->lock);
    jobs->is_stopped = true;
    for (srv_job *job = jobs->first; job; job = job->next)
        cancel(job);
    pthread_mutex_unlock(&jobs->lock);
}

bool srv_jobs_are_open(srv_jobs *jobs)
{
    pthread_mutex_lock(&jobs->lock);
    const srv_job *job = jobs->first;
    while (job && job->open == 0)
        job = job->next;
    bool are_open = job || jobs->arriving;
    pthread_mutex_unlock(&jobs->lock);
    return are_open;
}

static srv_job *create(srv_jobs *jobs, size_t count)
{
    srv_job *job = cli_calloc(1, sizeof(*job) + count * sizeof(slot));
    job->jobs = jobs;
    job->count = job->open = job->unsent = count;
    job->last = &job->first;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&job->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);

    pthread_mutex_lock(&jobs->lock);
    job->link = &jobs->first;
    job->next = jobs->first;
    if (job->next)
        job->next->link = &job->next;
    jobs->first = job;
    pthread_mutex_unlock(&jobs->lock);
    return job;
}

static bool refuse_stopped(srv_fault *fault)
{
    return srv_fail(fault, 503, "shutting_down", "the server is shutting down");
}

/* A job that finds any room in the queue is let in whole. */
static bool admit(srv_jobs *jobs, size_t count, srv_fault *fault)
{
    tandem_stats stats = {.size = sizeof(stats)};
    pthread_mutex_lock(&jobs->lock);
    tandem_engine_stats(jobs->engine, &stats);
    size_t waiting = stats.waiting_requests + jobs->arriving;
    bool is_stopped = jobs->is_stopped, has_room = !is_stopped && waiting < jobs->max_queue;
    jobs->arriving += has_room ? count : 0;
    pthread_mutex_unlock(&jobs->lock);
    if (is_stopped)
        return refuse_stopped(fault);
    return has_room || srv_fail(fault, 429, "queue_full",
                                "%zu requests are waiting already; try again later", waiting);
}

/* Unlocked while the engine takes it, since a grammar may be slow to compile. */
static bool submit(srv_job *job, const srv_order *order, size_t index, srv_fault *fault)
{
    srv_jobs *jobs = job->jobs;
    slot *s = &job->slots[index];
    s->job = job;
    s->latest = srv_seconds();
    tandem_request_params params = order->params;
    params.prompt = order->prompts[index / order->best_of].ids;
    params.prompt_len = order->prompts[index / order->best_of].count;
    params.seed += index % order->best_of * SEED_STEP;
    params.user = s;
    tandem_request_id id;
    tandem_error err;
    if (tandem_engine_submit(jobs->engine, &params, &id, &err))
        return srv_blame(fault, &err, order->json, srv_order_suspect(order));

    pthread_mutex_lock(&jobs->lock);
    s->id = id;
    job->unsent--;
    jobs->arriving--;
    bool is_stopped = jobs->is_stopped;
    pthread_mutex_unlock(&jobs->lock);
    return !is_stopped || refuse_stopped(fault);
}

srv_job *srv_job_start(srv_jobs *jobs, const srv_order *order, srv_fault *fault)
{
    size_t count = order->prompt_count * order->best_of;
    if (!admit(jobs, count, fault))
        return NULL;
    srv_job *job = create(jobs, count);
    for (size_t i = 0; i < count; i++) {
        if (!submit(job, order, i, fault)) {
            srv_job_destroy(job);
            return NULL;
        }
    }
    return job;
}

srv_token *srv_job_take(srv_job *job, int timeout_ms)
{
    double end = srv_seconds() + timeout_ms / 1e3;
    struct timespec deadline = {(time_t)end, (long)((end - floor(end)) * 1e9)};
    pthread_mutex_lock(&job->jobs->lock);
    for (int late = 0; !job->first && !late;)
        late = pthread_cond_timedwait(&job->changed, &job->jobs->lock, &deadline);
    srv_token *tokens = job->first, **cut = &tokens;
    for (size_t i = 0; *cut && i < MOST_TAKEN; i++)
        cut = &(*cut)->next;
    job->first = *cut;
    *cut = NULL;
    job->last = job->first ? job->last : &job->first;
    pthread_mutex_unlock(&job->jobs->lock);
    return tokens;
}

void srv_job_destroy(srv_job *job)
{
    if (!job)
        return;
    pthread_mutex_lock(&job->jobs->lock);
    job->open -= job->unsent;
    job->jobs->arriving -= job->unsent;
    cancel(job);
    while (job->open)
        pthread_cond_wait(&job->changed, &job->jobs->lock);
    *job->link = job->next;
    if (job->next)
        job->next->link = job->link;
    pthread_mutex_unlock(&job->jobs->lock);

    for (srv_token *token = job->first, *next; token; token = next) {
        next = token->next;
        free(token);
    }
    pthread_cond_destroy(&job->changed);
    free(job);
}
