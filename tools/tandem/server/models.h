/* A server's models, and which of them are loaded.
 *
 * A request *holds* its model while it needs the weights. One thread, the *keeper*, loads the
 * models that requests wait for, in the order in which they came, and unloads those that have
 * failed or been idle too long. When a load needs room, the least recently used model that nobody
 * holds gives way. If all are held, the least recently used takes no more requests until its own
 * have ended. Every load serves those that waited for it, so each request gets its turn.
 *
 * Once the keeper has started, any thread may call. */
#ifndef TD_SERVER_MODELS_H
#define TD_SERVER_MODELS_H

#include "server/model.h"

typedef struct srv_models {
    srv_model *all;
    size_t count;
    tandem_hardware *hardware; /* NULL for a single model */
    uint32_t max_queue;
    double idle_seconds; /* after which a model is unloaded; 0: never */
    atomic_bool is_stopped;
    atomic_bool gives_up; /* the load under way, since nobody waits for it any longer */

    pthread_t keeper;
    bool has_keeper;
    pthread_mutex_t lock; /* guards the rest, and the end of each srv_model */
    pthread_cond_t changed;
    struct srv_waiter *waiters; /* oldest first */
    srv_model *loading, *leaving;
    bool has_lost_device;
} srv_models;

/* Has room for `count` models, which the caller names and opens. */
void srv_models_init(srv_models *models, size_t count, uint32_t max_queue, double idle_seconds);

/* Nobody may hold or wait. */
void srv_models_destroy(srv_models *models);

/* For a tandem_hardware, and for the parameters of the keeper's loads. `user` is the models. */
tandem_make_room_fn srv_models_make_room;
tandem_progress_fn srv_models_is_load_wanted;

/* Before the keeper starts: loads a model on this thread, or notes why it cannot be served. */
tandem_status srv_models_load_now(srv_models *models, srv_model *model, tandem_error *err);
void srv_models_note_failure(srv_model *model, const tandem_error *why);

/* Starts the keeper. False after saying why. */
bool srv_models_start(srv_models *models);

/* Cancels every request and any load, and refuses new ones. */
void srv_models_stop(srv_models *models);

/* Whether an engine still has events to give. */
bool srv_models_are_busy(srv_models *models);

/* Waits until the model is loaded, and keeps it so until it is released. False after a fault, which
 * may be that the client has left. */
bool srv_models_hold(srv_models *models, srv_model *model, const srv_client *client,
                     srv_fault *fault);
void srv_models_release(srv_models *models, srv_model *model);

/* False, with the fault that a request would get, if the model has failed. */
bool srv_models_check(srv_models *models, srv_model *model, srv_fault *fault);

/* The same, only if the failure is for good. A single model's lost device is, so that whatever
 * watches the server starts another. */
bool srv_models_check_final(srv_models *models, srv_model *model, srv_fault *fault);

srv_model_stats srv_models_stats(srv_models *models, const srv_model *model);

/* Of all the engines. `user` is the models. */
uint64_t srv_models_grammar_bytes(void *user);

#endif
