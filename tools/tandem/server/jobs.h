/* Between the engine's one queue of events and the connections' threads. A job is the engine's
 * requests for one order: `best_of` replies to each prompt in turn. */
#ifndef TD_SERVER_JOBS_H
#define TD_SERVER_JOBS_H

#include "server/metrics.h"
#include "server/order.h"

typedef struct srv_jobs srv_jobs;
typedef struct srv_job srv_job;

/* A copy of an event and all that it points to, for free(). */
typedef struct srv_token {
    struct srv_token *next;
    size_t reply;
    tandem_event event;
} srv_token;

srv_jobs *srv_jobs_create(tandem_engine *engine, uint32_t max_queue, srv_metrics *metrics);
void srv_jobs_destroy(srv_jobs *jobs);

/* Hands events to their jobs for that long. One thread must keep calling it while there are jobs.
 */
void srv_jobs_pump(srv_jobs *jobs, int duration_ms);

/* Cancels every job, and refuses new ones. */
void srv_jobs_stop(srv_jobs *jobs);

/* Whether the engine still has events to give. */
bool srv_jobs_are_open(srv_jobs *jobs);

/* NULL after a fault, which is a 429 if the queue is full. */
srv_job *srv_job_start(srv_jobs *jobs, const srv_order *order, srv_fault *fault);

/* Some of what has come, oldest first; NULL if nothing came in time. */
srv_token *srv_job_take(srv_job *job, int timeout_ms);

/* Cancels what still runs, and waits for that. Takes NULL. */
void srv_job_destroy(srv_job *job);

#endif
