#include "server/listen.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/cli.h"

#define OTHER_FILES 256U /* of the model and the drivers */

unsigned srv_allow_sockets(unsigned wanted)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return wanted;
    rlim_t all = (rlim_t)wanted + OTHER_FILES;
    if (limit.rlim_cur < all) {
        struct rlimit raised = {all < limit.rlim_max ? all : limit.rlim_max, limit.rlim_max};
        if (setrlimit(RLIMIT_NOFILE, &raised) == 0)
            limit = raised;
    }
    if (limit.rlim_cur >= all)
        return wanted;
    unsigned files = (unsigned)limit.rlim_cur;
    return files > 2 * OTHER_FILES ? files - OTHER_FILES : files / 2;
}

/* -1 with errno. */
static int open_socket(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), on = 1;
    if (fd < 0 ||
        (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
         bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0))
        return fd;
    int why = errno;
    close(fd);
    errno = why;
    return -1;
}

static void describe(srv_listener *listener)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof(address);
    char host[80] = "", port[8] = "";
    if (getsockname(listener->socket, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV);
    listener->is_loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
    snprintf(listener->url, sizeof(listener->url),
             strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, port);
}

bool srv_listen(const char *host, unsigned port, srv_listener *out)
{
    char service[8];
    snprintf(service, sizeof(service), "%u", port);
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int failure = getaddrinfo(host, service, &hints, &found);
    if (failure)
        return !cli_fail(CLI_FAILED,
                         "--host %.100s: %s; give an address such as 127.0.0.1, 0.0.0.0 or ::1",
                         host, gai_strerror(failure));
    *out = (srv_listener){.socket = open_socket(found)};
    /* A port that is taken must not be had by way of another of the name's addresses. */
    for (const struct addrinfo *a = found->ai_next; a && out->socket < 0 && errno != EADDRINUSE;
         a = a->ai_next)
        out->socket = open_socket(a);
    if (out->socket < 0)
        cli_fail(CLI_FAILED, "cannot listen on %.100s port %u: %s; choose another --host or --port",
                 host, port, strerror(errno));
    else
        describe(out);
    freeaddrinfo(found);
    return out->socket >= 0;
}
