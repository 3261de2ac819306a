#include "server/gate.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "common/cli.h"
#include "server/http.h"
#include "server/limits.h"

#define HEADER_BYTES ((size_t)64 << 10)
#define OVERFLOW_HEADER_BYTES ((size_t)8 << 10)
#define OVERFLOW_TIMEOUT_SECONDS 5U
#define RETRY_MS 10

struct srv_gate {
    srv_server *server;
    int listener;
    pthread_t acceptor;
    bool has_acceptor;
    atomic_bool is_closing;
    struct MHD_Daemon *threaded, *overflow;
    sem_t counted; /* posted once the threaded daemon has listed a new connection */
};

static void send_to_overflow(srv_gate *gate, int socket)
{
    struct sockaddr_storage address = {0};
    srv_connections_displace_idle(gate->server->connections);
    MHD_add_connection(gate->overflow, socket, (struct sockaddr *)&address, sizeof(address));
}

/* If libmicrohttpd cannot start a connection's thread, it says that the connection has ended and
 * closes the socket. Any other it has shut down by then, so that sending on it fails. */
static void rescue_if_unserved(srv_gate *gate, int socket)
{
    if (gate->is_closing || send(socket, "", 0, MSG_NOSIGNAL | MSG_DONTWAIT) != 0)
        return;
    int copy = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    if (copy >= 0)
        send_to_overflow(gate, copy);
}

static void on_connection(void *user, struct MHD_Connection *c, void **state,
                          enum MHD_ConnectionNotificationCode what)
{
    srv_gate *gate = user;
    int socket = MHD_get_connection_info(c, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    if (what == MHD_CONNECTION_NOTIFY_STARTED) {
        *state = srv_connection_add(gate->server->connections, socket);
        sem_post(&gate->counted);
    } else {
        srv_connection_remove(gate->server->connections, *state);
        rescue_if_unserved(gate, socket);
    }
}

/* It waits until the connection is counted, or a burst would pass the limit on threads. */
static void send_to_thread(srv_gate *gate, int socket, const struct sockaddr *address,
                           socklen_t size)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    if (MHD_add_connection(gate->threaded, socket, address, size) == MHD_YES)
        sem_timedwait(&gate->counted, &deadline);
}

static void *accept_connections(void *user)
{
    srv_gate *gate = user;
    while (!gate->is_closing) {
        struct sockaddr_storage address;
        socklen_t size = sizeof(address);
        int socket = accept4(gate->listener, (struct sockaddr *)&address, &size,
                             SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (socket >= 0 && srv_connections_have_thread(gate->server->connections)) {
            send_to_thread(gate, socket, (struct sockaddr *)&address, size);
        } else if (socket >= 0) {
            send_to_overflow(gate, socket);
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = gate->listener, .events = POLLIN}, 1, -1);
        } else { /* out of descriptors: the client waits in the kernel's queue until one is free */
            srv_connections_displace_idle(gate->server->connections);
            poll(NULL, 0, RETRY_MS);
        }
    }
    return NULL;
}

static bool start(srv_gate *gate, unsigned max_sockets)
{
    unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | MHD_USE_NO_LISTEN_SOCKET;
    /* clang-format off */
    gate->overflow = MHD_start_daemon(
        flags, 0, NULL, NULL, srv_http_on_request, gate->server,
        MHD_OPTION_CONNECTION_LIMIT, max_sockets,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, OVERFLOW_HEADER_BYTES,
        MHD_OPTION_CONNECTION_TIMEOUT, OVERFLOW_TIMEOUT_SECONDS,
        MHD_OPTION_THREAD_STACK_SIZE, SRV_SMALL_STACK_BYTES,
        MHD_OPTION_NOTIFY_COMPLETED, srv_http_on_request_end, gate->server,
        MHD_OPTION_END);
    gate->threaded = MHD_start_daemon(
        flags | MHD_USE_THREAD_PER_CONNECTION, 0, NULL, NULL, srv_http_on_request, gate->server,
        MHD_OPTION_CONNECTION_LIMIT, max_sockets,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, HEADER_BYTES,
        MHD_OPTION_THREAD_STACK_SIZE, SRV_STACK_BYTES,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, gate,
        MHD_OPTION_NOTIFY_COMPLETED, srv_http_on_request_end, gate->server,
        MHD_OPTION_END);
    /* clang-format on */
    if (!gate->overflow || !gate->threaded)
        return false;
    gate->has_acceptor =
        srv_start_thread(&gate->acceptor, SRV_SMALL_STACK_BYTES, accept_connections, gate);
    return gate->has_acceptor;
}

srv_gate *srv_gate_open(srv_server *server, int listener, unsigned max_sockets)
{
    srv_gate *gate = cli_calloc(1, sizeof(*gate));
    *gate = (srv_gate){.server = server, .listener = listener};
    sem_init(&gate->counted, 0, 0);
    if (start(gate, max_sockets))
        return gate;
    cli_fail(CLI_FAILED, "cannot start the HTTP server; check the limits on threads and files");
    srv_gate_close(gate);
    return NULL;
}

void srv_gate_close(srv_gate *gate)
{
    gate->is_closing = true;
    shutdown(gate->listener, SHUT_RDWR); /* wakes the acceptor */
    if (gate->has_acceptor)
        pthread_join(gate->acceptor, NULL);
    close(gate->listener);
    MHD_stop_daemon(gate->threaded);
    MHD_stop_daemon(gate->overflow);
    sem_destroy(&gate->counted);
    free(gate);
}
