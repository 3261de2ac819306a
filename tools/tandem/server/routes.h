/* What each path answers, apart from how HTTP carries it. */
#ifndef TD_SERVER_ROUTES_H
#define TD_SERVER_ROUTES_H

#include "server/core/generation.h"
#include "server/openai/passages.h"
#include "server/page.h"
#include "server/server.h"

/* One request and its response. */
typedef struct srv_exchange {
    srv_server *server;
    const struct srv_route *route; /* NULL if the path is unknown */
    const char *operand;           /* what the path has after the route's */
    const char *query_model;       /* the value of ?model=, or NULL */
    bool is_trusted;               /* it has a key, or uses a name that the server answers to */
    bool is_deletion;              /* its method is DELETE */
    srv_connection *connection;    /* NULL in the overflow */
    srv_client client;
    cli_text body;
    srv_model *model; /* once it is chosen */
    bool holds_model;
    srv_passages *passages; /* while they are computed */

    srv_fault fault;
    const char *content_type;
    cli_text reply;
    srv_file file;              /* the reply, unless it is empty */
    cli_text security_policy;   /* of a page */
    srv_generation *generation; /* if it is streamed, it has the reply */
    bool has_usage;
    srv_usage usage; /* once the model is done with */
} srv_exchange;

typedef struct srv_route {
    const char *methods; /* with ", " between them */
    const char *path;    /* one that ends in * takes any rest */
    void (*answer)(srv_exchange *exchange);
    const srv_protocol *protocol; /* that its bodies are in, if any */
    tandem_task task;             /* of the model that a request gets if it names none */
    bool is_open;       /* it needs no key, is never refused for load, and is not logged */
    bool tells_nothing; /* of the model or its use, so that it may be asked for under any name */
} srv_route;

const srv_route *srv_route_find(const char *path, const char **operand);

/* These return false with a fault. The first is for a path that has no route. */
bool srv_route_refuse(const char *path, srv_fault *fault);
bool srv_route_has_loaded(srv_exchange *exchange);

void srv_exchange_drop_body(srv_exchange *exchange);

/* Cancels what still runs, notes the usage, and releases the model. */
void srv_exchange_drop_model(srv_exchange *exchange);

/* Fills the reply or the fault. It may take as long as the model does. */
void srv_route_answer(srv_exchange *exchange);

/* Appends the fault to the reply, in the shape of the route's protocol. */
void srv_route_write_fault(srv_exchange *exchange);

#endif
