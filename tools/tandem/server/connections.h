/* Keeps clients that do nothing from taking the room of those that have work. Any thread
 * may call. */
#ifndef TD_SERVER_CONNECTIONS_H
#define TD_SERVER_CONNECTIONS_H

#include <stdbool.h>
#include <stddef.h>

/* Beyond the most that are served, so that health checks and refusals get through. */
#define SRV_SPARE_CONNECTIONS 32U

typedef struct srv_connections srv_connections;
typedef struct srv_connection srv_connection;

/* Whose turn it is. */
typedef enum srv_phase {
    SRV_AWAITING,  /* the client's, to send a request's head */
    SRV_RECEIVING, /* the client's, to send its body */
    SRV_WORKING,   /* the server's */
    SRV_SENDING,   /* the client's, to read */
} srv_phase;

srv_connections *srv_connections_create(size_t most, double idle_seconds);
void srv_connections_destroy(srv_connections *all);

/* Each connection has a thread until it is removed. At first there may be a few. */
void srv_connections_limit_threads(srv_connections *all, size_t most);
bool srv_connections_have_thread(srv_connections *all);

/* These shut down one connection whose client is not using what it holds, if there is any. The
 * first is for when threads or descriptors have run out, and takes one that has been idle for a
 * second. Failing that it does as the second, which takes one that has been sending a body for ten.
 */
void srv_connections_displace_idle(srv_connections *all);
void srv_connections_displace_upload(srv_connections *all);

/* If there is no room, it shuts down the one that has been awaited longest. The socket must stay
 * open until the connection is removed. */
srv_connection *srv_connection_add(srv_connections *all, int socket);
void srv_connection_remove(srv_connections *all, srv_connection *connection);

/* False if more than the most are now being served. Takes NULL. */
bool srv_connection_enter(srv_connections *all, srv_connection *connection, srv_phase phase);

/* Shuts down those whose turn has lasted too long. */
void srv_connections_sweep(srv_connections *all);

size_t srv_connections_open(srv_connections *all);
size_t srv_connections_served(srv_connections *all);

#endif
