/* A request to /v1/chat/completions or /v1/completions, from its body to the last of its reply. */
#ifndef TD_SERVER_COMPLETION_H
#define TD_SERVER_COMPLETION_H

#include "server/relay.h"

typedef struct srv_completion srv_completion;

/* NULL after a fault. `socket` is only watched, for a client that leaves. */
srv_completion *srv_completion_start(const srv_served *served, srv_relay *relay, bool is_chat,
                                     cli_text body, int socket, srv_fault *fault);
void srv_completion_destroy(srv_completion *completion);

bool srv_completion_is_streamed(const srv_completion *completion);

/* Waits for the whole reply. NULL after a fault. */
json_t *srv_completion_finish(srv_completion *completion, srv_fault *fault);

/* Waits for more server-sent events, and appends them. False if there will be none after these; a
 * fault is then the last. */
bool srv_completion_stream(srv_completion *completion, cli_text *out, srv_fault *fault);

/* Its counts of tokens, for the log. */
void srv_completion_describe(const srv_completion *completion, cli_text *out);

#endif
