/* The listening socket. */
#ifndef TD_SERVER_LISTEN_H
#define TD_SERVER_LISTEN_H

#include <stdbool.h>

typedef struct srv_listener {
    int socket;
    bool is_loopback;
    char url[128];
} srv_listener;

/* Port 0 is any that is free. It raises the limit on open files to allow for `sockets`. False after
 * saying why. */
bool srv_listen(const char *host, unsigned port, unsigned sockets, srv_listener *out);

#endif
