/* The listening socket. */
#ifndef TD_SERVER_LISTEN_H
#define TD_SERVER_LISTEN_H

#include <stdbool.h>

typedef struct srv_listener {
    int socket;
    bool is_loopback;
    char url[128];
} srv_listener;

/* Raises the limit on open files as far as that many sockets need, and gives how many there may be.
 */
unsigned srv_allow_sockets(unsigned wanted);

/* Port 0 is any that is free. False after saying why. */
bool srv_listen(const char *host, unsigned port, srv_listener *out);

#endif
