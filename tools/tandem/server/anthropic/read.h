/* Reading a request for a message. */
#ifndef TD_SERVER_ANTHROPIC_READ_H
#define TD_SERVER_ANTHROPIC_READ_H

#include "server/core/request.h"

/* Fills a zeroed request. Free it after a fault too. */
bool srv_anthropic_read(const srv_served *served, srv_client *client, cli_text body,
                        srv_request *request, srv_fault *fault);

#endif
