/* A request for text, from its body to the last of its response, in any protocol. */
#ifndef TD_SERVER_CORE_GENERATION_H
#define TD_SERVER_CORE_GENERATION_H

#include "server/core/protocol.h"
#include "server/core/relay.h"

typedef struct srv_generation srv_generation;

/* Reads the body and queues the request. NULL after a fault. The client must outlive it. */
srv_generation *srv_generation_start(const srv_protocol *protocol, const srv_served *served,
                                     srv_relay *relay, cli_text body, srv_client *client,
                                     srv_fault *fault);

/* Cancels what still runs. Takes NULL. */
void srv_generation_destroy(srv_generation *generation);

bool srv_generation_is_streamed(const srv_generation *generation);

/* Waits for the whole response and appends it. After a fault it has appended nothing. */
void srv_generation_finish(srv_generation *generation, cli_text *out, srv_fault *fault);

/* Waits for more server-sent events, and appends them. False if there will be none after these; a
 * fault is then the last. */
bool srv_generation_stream(srv_generation *generation, cli_text *out, srv_fault *fault);

srv_usage srv_generation_usage(const srv_generation *generation);

/* For a caller that drives the engine itself, as a batch does, and so needs no relay and never
 * waits. This reads the body and queues nothing; NULL after a fault. The caller submits the
 * srv_reply_params() of each of the request's replies, and passes on their events. */
srv_generation *srv_generation_read(const srv_protocol *protocol, const srv_served *served,
                                    cli_text body, srv_client *client, srv_fault *fault);
srv_request *srv_generation_request(srv_generation *generation);

/* Appends what the event makes ready: unless it is streamed, the whole response at the last. */
void srv_generation_take(srv_generation *generation, size_t reply_index, const tandem_event *event,
                         cli_text *out, srv_fault *fault);

#endif
