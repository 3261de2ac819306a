#include "server/core/client.h"

#include <poll.h>

bool srv_client_check(const srv_client *client, srv_fault *fault)
{
    struct pollfd watch = {.fd = client->socket, .events = POLLRDHUP};
    return poll(&watch, 1, 0) <= 0 ||
           srv_fail(fault, SRV_CLIENT_LEFT, "client_left",
                    "the connection was closed before the reply had ended");
}
