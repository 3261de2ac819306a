#include "server/connections.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "common/cli.h"
#include "server/core/clock.h"

#define IDLE_SECONDS 1.0 /* after which a connection may be displaced */
#define SLOW_UPLOAD_SECONDS 10.0
#define FIRST_THREADS 4U

struct srv_connection {
    srv_connection *next, **link;
    int socket;
    srv_phase phase;
    double since;
    bool is_shut;
};

struct srv_connections {
    size_t most;
    double idle_seconds;
    pthread_mutex_t lock;
    srv_connection *first;
    size_t open; /* those that have not been shut down */
    size_t served, threads, most_threads;
};

srv_connections *srv_connections_create(size_t most, double idle_seconds)
{
    srv_connections *all = cli_calloc(1, sizeof(*all));
    *all = (srv_connections){.most = most,

                             .idle_seconds = idle_seconds,
                             .most_threads = FIRST_THREADS};
    pthread_mutex_init(&all->lock, NULL);
    return all;
}

void srv_connections_destroy(srv_connections *all)
{
    pthread_mutex_destroy(&all->lock);
    free(all);
}

static bool is_served(srv_phase phase)
{
    return phase == SRV_WORKING || phase == SRV_SENDING;
}

/* Called locked, as is the next. */
static void shut(srv_connections *all, srv_connection *c)
{
    if (c->is_shut)
        return;
    shutdown(c->socket, SHUT_RDWR);
    c->is_shut = true;
    all->open--;
}

static bool shut_oldest(srv_connections *all, srv_phase phase, double least_seconds)
{
    srv_connection *oldest = NULL;
    for (srv_connection *c = all->first; c; c = c->next) {
        if (!c->is_shut && c->phase == phase && (!oldest || c->since <= oldest->since))
            oldest = c;
    }
    if (!oldest || srv_seconds() - oldest->since < least_seconds)
        return false;
    shut(all, oldest);
    return true;
}

void srv_connections_limit_threads(srv_connections *all, size_t most)
{
    pthread_mutex_lock(&all->lock);
    all->most_threads = most;
    pthread_mutex_unlock(&all->lock);
}

bool srv_connections_have_thread(srv_connections *all)
{
    pthread_mutex_lock(&all->lock);
    bool has_thread = all->threads < all->most_threads;
    pthread_mutex_unlock(&all->lock);
    return has_thread;
}

void srv_connections_displace_idle(srv_connections *all)
{
    pthread_mutex_lock(&all->lock);
    if (!shut_oldest(all, SRV_AWAITING, IDLE_SECONDS))
        shut_oldest(all, SRV_RECEIVING, SLOW_UPLOAD_SECONDS);
    pthread_mutex_unlock(&all->lock);
}

void srv_connections_displace_upload(srv_connections *all)
{
    pthread_mutex_lock(&all->lock);
    shut_oldest(all, SRV_RECEIVING, SLOW_UPLOAD_SECONDS);
    pthread_mutex_unlock(&all->lock);
}

srv_connection *srv_connection_add(srv_connections *all, int socket)
{
    srv_connection *c = cli_calloc(1, sizeof(*c));
    pthread_mutex_lock(&all->lock);
    if (all->open >= all->most + SRV_SPARE_CONNECTIONS && !shut_oldest(all, SRV_AWAITING, 0))
        shut_oldest(all, SRV_RECEIVING, 0);
    *c = (srv_connection){
        .next = all->first, .link = &all->first, .socket = socket, .since = srv_seconds()};
    if (c->next)
        c->next->link = &c->next;
    all->first = c;
    all->open++;
    all->threads++;
    pthread_mutex_unlock(&all->lock);
    return c;
}

void srv_connection_remove(srv_connections *all, srv_connection *connection)
{
    pthread_mutex_lock(&all->lock);
    all->threads--;
    if (!connection->is_shut)
        all->open--;
    if (is_served(connection->phase))
        all->served--;
    *connection->link = connection->next;
    if (connection->next)
        connection->next->link = connection->link;
    pthread_mutex_unlock(&all->lock);
    free(connection);
}

bool srv_connection_enter(srv_connections *all, srv_connection *connection, srv_phase phase)
{
    if (!connection)
        return true;
    pthread_mutex_lock(&all->lock);
    if (is_served(connection->phase))
        all->served--;
    if (is_served(phase))
        all->served++;
    connection->phase = phase;
    connection->since = srv_seconds();
    bool has_room = all->served <= all->most;
    pthread_mutex_unlock(&all->lock);
    return has_room;
}

void srv_connections_sweep(srv_connections *all)
{
    double limit = srv_seconds() - all->idle_seconds;
    pthread_mutex_lock(&all->lock);
    for (srv_connection *c = all->first; c; c = c->next) {
        if (c->phase != SRV_WORKING && c->since < limit)
            shut(all, c);
    }
    pthread_mutex_unlock(&all->lock);
}

static size_t read_count(srv_connections *all, const size_t *count)
{
    pthread_mutex_lock(&all->lock);
    size_t value = *count;
    pthread_mutex_unlock(&all->lock);
    return value;
}

size_t srv_connections_open(srv_connections *all)
{
    return read_count(all, &all->open);
}

size_t srv_connections_served(srv_connections *all)
{
    return read_count(all, &all->served);
}
