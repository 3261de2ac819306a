/* From a conversation to its prompt, refusing what the template would drop. */
#ifndef TD_SERVER_CORE_CONVERSATION_H
#define TD_SERVER_CORE_CONVERSATION_H

#include "server/core/fault.h"
#include "server/core/served.h"

/* `conversation` has "messages", "tools" and the rest as chat templates take them (docs/chat.md),
 * and may be changed. `tools_field` is what the client called the tools, for faults. */
bool srv_conversation_render(const srv_served *served, json_t *conversation,
                             const char *tools_field, tandem_prompt *out, srv_fault *fault);

/* How many of the `rendered` tokens come before anything that the user has said, if the
 * conversation has only just begun, and has instructions or tools; otherwise 0. */
size_t srv_conversation_shared_len(const srv_served *served, json_t *conversation,
                                   const tandem_tokens *rendered);

#define SRV_CALL_ID_SIZE 32

/* A short id is nine letters or digits, as some templates demand. */
void srv_call_id(bool is_short, uint64_t bits, char id[SRV_CALL_ID_SIZE]);

#endif
