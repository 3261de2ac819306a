/* What a chat reply may be: any reasoning, and then text, JSON or calls of tools. */
#ifndef TD_SERVER_CORE_SHAPE_H
#define TD_SERVER_CORE_SHAPE_H

#include "server/core/request.h"

#define SRV_MAX_TOOLS 128

/* The pointers lead into the request's body. */
typedef struct srv_tool {
    const char *name;     /* 1 to 64 of SRV_NAME_CHARS, and no other tool's */
    json_t *schema;       /* of its arguments; NULL if it takes none */
    char schema_path[48]; /* where the body has that, for faults */
    bool is_strict;       /* the arguments must fit the schema, even where the call is optional */
    bool is_allowed;      /* in this reply */
} srv_tool;

typedef enum srv_calling {
    SRV_MAY_NOT_CALL,
    SRV_MAY_CALL,
    SRV_MUST_CALL,
} srv_calling;

typedef struct srv_shape {
    srv_tool tools[SRV_MAX_TOOLS];
    size_t tool_count;
    srv_calling calling;
    bool is_single_call;

    bool is_json;   /* an answer that is not a call must be JSON */
    json_t *schema; /* for that JSON; NULL for any object */
    const char *schema_path;
} srv_shape;

/* Sets the request's grammar, if it needs one, and its rules for finding calls. `form` may be NULL
 * only if the reply may not call. */
void srv_shape_reply(srv_request *request, const srv_shape *shape, const srv_call_form *form);

#endif
