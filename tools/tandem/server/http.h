/* HTTP, through libmicrohttpd, with a thread for each connection. */
#ifndef TD_SERVER_HTTP_H
#define TD_SERVER_HTTP_H

#include "server/server.h"

typedef struct MHD_Daemon srv_http;

/* Takes over the listening socket. NULL after saying why. */
srv_http *srv_http_start(srv_server *server, int socket, unsigned max_sockets);

/* Waits for the connections' threads, so no job may be left. */
void srv_http_stop(srv_http *http);

#endif
