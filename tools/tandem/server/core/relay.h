/* Between the engine's one queue of events and the connections' threads. A subscription is the
 * engine's requests for one srv_request, one for each of its replies, and the tokens that they have
 * given. */
#ifndef TD_SERVER_CORE_RELAY_H
#define TD_SERVER_CORE_RELAY_H

#include "server/core/metrics.h"
#include "server/core/request.h"

typedef struct srv_relay srv_relay;
typedef struct srv_subscription srv_subscription;

/* A copy of an event and all that it points to, for free(). */
typedef struct srv_token {
    struct srv_token *next;
    size_t reply, bytes;
    tandem_event event;
} srv_token;

srv_relay *srv_relay_create(tandem_engine *engine, uint32_t max_queue, srv_latencies *latencies);
void srv_relay_destroy(srv_relay *relay);

/* Hands out events for that long. One thread must keep calling it while there are subscriptions. */
void srv_relay_pump(srv_relay *relay, int duration_ms);

/* Cancels every subscription, and refuses new ones. */
void srv_relay_stop(srv_relay *relay);

/* Whether the engine still has events to give. */
bool srv_relay_is_open(srv_relay *relay);

/* What the engine is given for one of a request's replies. It points into the request. */
tandem_request_params srv_reply_params(const srv_request *request, size_t index);

/* NULL after a fault, which is a 429 if the queue is full. Tokens that wait to be taken are charged
 * to the account. */
srv_subscription *srv_subscription_start(srv_relay *relay, const srv_request *request,
                                         srv_account *account, srv_fault *fault);

/* Some of what has come, oldest first; NULL if nothing came in time, or with a fault if too
 * much did. */
srv_token *srv_subscription_take(srv_subscription *subscription, int timeout_ms, srv_fault *fault);

/* Cancels what still runs, and waits for that. Takes NULL. */
void srv_subscription_destroy(srv_subscription *subscription);

#endif
