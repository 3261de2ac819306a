/* The grammar of a chat reply: any reasoning, and then text, JSON or calls of tools. */
#ifndef TD_SERVER_SHAPE_H
#define TD_SERVER_SHAPE_H

#include "server/request.h"

/* Sets the order's grammar, if it needs one, and its rules for finding calls. `form` may be NULL.
 */
bool srv_shape_reply(srv_request *order, const srv_call_form *form, srv_fault *fault);

#endif
