#include "server/core/protocol.h"

size_t srv_protocol_count(const srv_protocol *protocol, const srv_served *served,
                          srv_client *client, cli_text body, srv_fault *fault)
{
    srv_request request = {0};
    void *writer = protocol->open(served, client, body, &request, fault);
    size_t count = writer ? request.prompts[0].count : 0;
    if (writer)
        protocol->close(writer);
    srv_request_free(&request);
    return count;
}
