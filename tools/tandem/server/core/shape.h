/* What a chat reply may be: any reasoning, and then text, JSON or calls of tools. */
#ifndef TD_SERVER_CORE_SHAPE_H
#define TD_SERVER_CORE_SHAPE_H

#include "server/core/request.h"

/* The pointers lead into the request's body. */
typedef struct srv_tool {
    const char *name;     /* not empty, and no other tool's */
    json_t *schema;       /* of its arguments; NULL if it takes none */
    char schema_path[48]; /* where the body has that, for faults */
    bool is_strict;       /* its schema is enforced or refused; else enforced as far as it can be */
    bool is_allowed;      /* in this reply */
} srv_tool;

typedef enum srv_calling {
    SRV_MAY_NOT_CALL,
    SRV_MAY_CALL,
    SRV_MUST_CALL,
} srv_calling;

typedef struct srv_shape {
    srv_tool *tools;
    size_t tool_count;
    const char *tools_field; /* what the body calls them, for faults */
    srv_calling calling;
    bool is_single_call;

    bool is_json;   /* an answer that is not a call must be JSON */
    json_t *schema; /* for that JSON; NULL for any object */
    const char *schema_path;
    bool is_strict; /* that schema is enforced or refused; else enforced as far as it can be */
    json_t *answer; /* a part of a grammar for such an answer, in place of JSON; or NULL */
} srv_shape;

/* The grammar of an answer that is not a call, as docs/grammars.md has it. NULL for free text. */
json_t *srv_shape_answer(const srv_shape *shape);

/* Gives a request that has its conversation the rules of its replies. */
bool srv_shape_reply(srv_request *request, const srv_shape *shape, const srv_served *served,
                     srv_fault *fault);

#endif
