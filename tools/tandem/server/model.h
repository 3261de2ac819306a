/* One of a server's models. Its description and tokenizer stay open, while its weights come and go.
 * Nothing here locks: models.h says who may call what. */
#ifndef TD_SERVER_MODEL_H
#define TD_SERVER_MODEL_H

#include <pthread.h>

#include "server/core/relay.h"
#include "server/serve_flags.h"

typedef struct srv_model {
    json_t *name;
    srv_served served; /* without its `model` if that could not be opened */
    tandem_engine_params params;
    srv_latencies latencies;

    /* With an engine: a thread that hands its events to the connections. */
    srv_relay *relay;
    pthread_t pump;
    atomic_bool is_pumping;

    /* The lock of models.c guards the rest. */
    bool is_loaded;
    size_t users, waiters;
    double used_at;       /* when its last user left */
    tandem_error failure; /* of its latest load, or of its device since */
    double failed_at;
    uint64_t loads;
    srv_model_stats past; /* of the engines or embedders that are gone */
} srv_model;

/* False after saying why. Close it whatever the outcome. */
bool srv_model_open(srv_model *model, const char *operand, const srv_options *options);
void srv_model_close(srv_model *model);

tandem_status srv_model_load(srv_model *model, uint32_t max_queue, tandem_error *err);

/* It must have no users. */
void srv_model_unload(srv_model *model);

/* Its counters run through all its loads. */
srv_model_stats srv_model_stats_of(const srv_model *model);

#endif
