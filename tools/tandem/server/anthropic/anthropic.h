/* Anthropic's Messages API: /v1/messages, whose body /v1/messages/count_tokens takes too. */
#ifndef TD_SERVER_ANTHROPIC_ANTHROPIC_H
#define TD_SERVER_ANTHROPIC_ANTHROPIC_H

#include "server/core/protocol.h"

extern const srv_protocol srv_anthropic;

#endif
