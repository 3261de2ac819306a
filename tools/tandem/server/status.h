/* What a server says of its models: /v1/models, /health, /metrics and --stats. */
#ifndef TD_SERVER_STATUS_H
#define TD_SERVER_STATUS_H

#include "server/server.h"

json_t *srv_list_models(srv_models *models);

/* These give NULL after a fault. */
json_t *srv_get_model(srv_models *models, const char *name, srv_fault *fault);

/* Of the named model; or with NULL of the server, which is well while any model is. */
json_t *srv_health(srv_models *models, const char *name, bool lists_models, srv_fault *fault);

void srv_write_metrics(srv_server *server, cli_text *out);

/* A single model's statistics, or else those of each under "models". */
json_t *srv_final_stats(srv_models *models);

#endif
