/* What the threads of a server share. */
#ifndef TD_SERVER_SERVER_H
#define TD_SERVER_SERVER_H

#include <semaphore.h>

#include "server/access.h"
#include "server/connections.h"
#include "server/models.h"

typedef enum srv_state {
    SRV_LOADING, /* only the main thread may touch `models`, `ledger` and `store` */
    SRV_SERVING,
    SRV_DRAINING,
} srv_state;

typedef struct srv_server {
    _Atomic srv_state state;
    srv_models models;
    srv_ledger *ledger;
    srv_store *store; /* of responses; may be NULL */
    srv_connections *connections;
    srv_access access;
    srv_metrics metrics;
    sem_t readers; /* bodies that may be parsed and tokenized at once */
    uint64_t max_body_bytes;
    bool is_quiet;
} srv_server;

#endif
