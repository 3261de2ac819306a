/* Where connections come in.
 *
 * A connection normally gets a thread, since a reply may take minutes. When there is no thread to
 * be had, or no memory for one, it goes to the *overflow* instead. That is a single thread which
 * answers at once: health checks as usual, and everything else with a 503. */
#ifndef TD_SERVER_GATE_H
#define TD_SERVER_GATE_H

#include "server/server.h"

typedef struct srv_gate srv_gate;

/* Takes over the listening socket. NULL after saying why. */
srv_gate *srv_gate_open(srv_server *server, int listener, unsigned max_sockets);

/* Closes every connection, and waits for their threads. */
void srv_gate_close(srv_gate *gate);

#endif
