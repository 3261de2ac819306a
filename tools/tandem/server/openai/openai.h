/* OpenAI's two protocols for text: /v1/chat/completions and /v1/completions. */
#ifndef TD_SERVER_OPENAI_OPENAI_H
#define TD_SERVER_OPENAI_OPENAI_H

#include "server/core/protocol.h"

extern const srv_protocol srv_openai_chat, srv_openai_completions;

/* Routes that belong to no protocol give their faults in this shape too. */
void srv_openai_write_fault(const srv_fault *fault, bool is_in_stream, cli_text *out);

#endif
