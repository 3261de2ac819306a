/* From a chat request to its prompt, refusing what the template would drop. */
#ifndef TD_SERVER_CONVERSATION_H
#define TD_SERVER_CONVERSATION_H

#include "server/fault.h"
#include "server/served.h"

/* `request` has passed its table. It is left with "functions" respelled as "tools". */
bool srv_conversation_render(const srv_served *served, json_t *request, tandem_prompt *out,
                             srv_fault *fault);

#endif
