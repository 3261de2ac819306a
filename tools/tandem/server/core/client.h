/* Who has sent a request, and what they are told of it beside the response. */
#ifndef TD_SERVER_CORE_CLIENT_H
#define TD_SERVER_CORE_CLIENT_H

#include "server/core/ledger.h"
#include "server/core/names.h"
#include "server/core/store.h"

#define SRV_IGNORED_FIELDS_HEADER "X-Tandem-Ignored-Fields"
#define SRV_OMITTED_TOOLS_HEADER "X-Tandem-Omitted-Tools"

/* Zero will do for a caller that drives the engine itself. */
typedef struct srv_client {
    int socket;        /* only watched, for a client that leaves; or -1 */
    size_t key_number; /* of its API key; 0 if the server asks for none */
    srv_account account;
    srv_store *store; /* NULL if nothing is kept */

    srv_names ignored_fields; /* that are unknown, or that the model is not held to or shown */
    srv_names omitted_tools;  /* the types of those that only a cloud can run */
} srv_client;

/* False, with a fault, once the client has closed its connection. */
bool srv_client_check(const srv_client *client, srv_fault *fault);

#endif
