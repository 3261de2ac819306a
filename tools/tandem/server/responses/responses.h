/* OpenAI's Responses API: /v1/responses, and the routes under it. */
#ifndef TD_SERVER_RESPONSES_RESPONSES_H
#define TD_SERVER_RESPONSES_RESPONSES_H

#include "server/core/protocol.h"

extern const srv_protocol srv_responses;

/* For a response that is stored under the client's key. They append the reply. */
void srv_responses_get(const srv_client *client, const char *id, cli_text *out, srv_fault *fault);
void srv_responses_delete(const srv_client *client, const char *id, cli_text *out,
                          srv_fault *fault);

#endif
