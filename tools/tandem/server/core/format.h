/* The format of an answer, in the many fields that servers have for it. */
#ifndef TD_SERVER_CORE_FORMAT_H
#define TD_SERVER_CORE_FORMAT_H

#include "server/core/shape.h"

/* Sets the shape's format and the request's `grammar_field` from its checked body, which may ask
 * for one format at most. What the shape points to is added to the body. */
bool srv_format_read(srv_request *request, srv_shape *shape, srv_fault *fault);

#endif
