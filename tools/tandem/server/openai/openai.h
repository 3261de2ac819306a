/* OpenAI's two protocols for text: /v1/chat/completions and /v1/completions. */
#ifndef TD_SERVER_OPENAI_OPENAI_H
#define TD_SERVER_OPENAI_OPENAI_H

#include "server/core/protocol.h"

extern const srv_protocol srv_openai_chat, srv_openai_completions;

#endif
