#include "server/models.h"

#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "common/wording.h"
#include "server/core/clock.h"
#include "server/limits.h"
#include "server/log.h"

#define TICK_SECONDS 0.1 /* how soon a failure, an idle model or a client that has left is seen */

/* For this long after a model has failed, its requests are refused without another load. */
#define RETRY_SECONDS 5.0

typedef struct srv_waiter {
    struct srv_waiter *next;
    srv_model *model;
    srv_fault *fault;
    bool is_answered; /* with the fault, or else it holds the model */
} srv_waiter;

void srv_models_init(srv_models *models, size_t count, uint32_t max_queue, double idle_seconds)
{
    *models = (srv_models){.all = cli_calloc(count, sizeof(srv_model)),
                           .count = count,
                           .max_queue = max_queue,
                           .idle_seconds = idle_seconds};
    for (size_t i = 0; i < count; i++)
        models->all[i].past.engine = srv_no_stats;
    pthread_mutex_init(&models->lock, NULL);
    srv_condition_init(&models->changed);
}

void srv_models_destroy(srv_models *models)
{
    srv_models_stop(models);
    if (models->has_keeper)
        pthread_join(models->keeper, NULL);
    for (size_t i = 0; i < models->count; i++)
        srv_model_unload(&models->all[i]);
    tandem_hardware_destroy(models->hardware);
    for (size_t i = 0; i < models->count; i++)
        srv_model_close(&models->all[i]);
    pthread_cond_destroy(&models->changed);
    pthread_mutex_destroy(&models->lock);
    free(models->all);
}

/* From here to srv_models_make_room(), all are called locked. */
static void wait_a_tick(srv_models *models)
{
    struct timespec deadline = srv_deadline(TICK_SECONDS);
    pthread_cond_timedwait(&models->changed, &models->lock, &deadline);
}

void srv_models_note_failure(srv_model *model, const tandem_error *why)
{
    model->failure = *why;
    model->failed_at = srv_seconds();
}

static void notice_lost_device(srv_models *models, srv_model *model)
{
    if (!model->is_loaded || model->failure.status || !srv_model_stats_of(model).engine.failure)
        return;
    srv_models_note_failure(model, &(tandem_error){TANDEM_E_DEVICE_LOST, "a device has failed"});
    models->has_lost_device = true;
    if (models->count == 1)
        srv_log("a device has failed; every request fails until the server is restarted");
    else
        srv_log("a device has failed under %s, which a later request will load again",
                model->served.name);
}

static bool is_final(const srv_models *models, const srv_model *model)
{
    return !model->served.model || (models->count == 1 && models->has_lost_device);
}

static bool refuse_failed(const srv_models *models, const srv_model *model, srv_fault *fault)
{
    if (models->count == 1 && models->has_lost_device)
        return srv_fail(fault, 503, "engine_failed",
                        "a device has failed; the server must be restarted");
    return srv_fail(fault, 503, "model_failed", "%s cannot be served%s; the server's log says why",
                    model->served.name, is_final(models, model) ? "" : " at present");
}

static bool takes_requests(const srv_models *models, const srv_model *model)
{
    return model->is_loaded && !model->failure.status && model != models->leaving;
}

static void remove_waiter(srv_models *models, const srv_waiter *waiter)
{
    srv_waiter **link = &models->waiters;
    while (*link != waiter)
        link = &(*link)->next;
    *link = waiter->next;
    waiter->model->waiters--;
}

/* They hold it from this moment, so it cannot give way before they have woken. */
static void answer_waiters(srv_models *models, srv_model *model)
{
    for (srv_waiter *waiter = models->waiters; waiter; waiter = waiter->next) {
        if (waiter->model != model)
            continue;
        remove_waiter(models, waiter);
        waiter->is_answered = true;
        if (model->failure.status)
            refuse_failed(models, model, waiter->fault);
        else
            model->users++;
    }
    pthread_cond_broadcast(&models->changed);
}

/* It unlocks meanwhile, as does the next. */
static void unload(srv_models *models, srv_model *model, const char *why)
{
    model->past = srv_model_stats_of(model);
    model->is_loaded = false;
    pthread_mutex_unlock(&models->lock);
    srv_model_unload(model);
    srv_log("unloaded %s, %s", model->served.name, why);
    pthread_mutex_lock(&models->lock);
}

static tandem_status load(srv_models *models, srv_model *model, tandem_error *err)
{
    models->loading = model;
    models->gives_up = false;
    pthread_mutex_unlock(&models->lock);
    tandem_status status = srv_model_load(model, models->max_queue, err);
    pthread_mutex_lock(&models->lock);
    models->loading = NULL;
    if (status)
        return status;
    model->is_loaded = true;
    model->failure.status = TANDEM_OK;
    model->used_at = srv_seconds();
    model->loads++;
    return TANDEM_OK;
}

static void load_for_waiters(srv_models *models, srv_model *model)
{
    double began = srv_seconds();
    tandem_error err;
    tandem_status status = load(models, model, &err);
    if (models->is_stopped || (status && models->gives_up))
        return;
    if (status) {
        srv_log("%s cannot be loaded: %s", model->served.name, cli_with_flags(err.message).text);
        srv_models_note_failure(model, &err);
    } else {
        srv_log("loaded %s on %s in %.2f s", model->served.name, srv_model_stats_of(model).device,
                srv_seconds() - began);
    }
    answer_waiters(models, model);
}

/* Whether there was anything to do. */
static bool tend(srv_models *models)
{
    for (srv_model *model = models->all; model < models->all + models->count; model++) {
        notice_lost_device(models, model);
        bool is_stale =
            models->idle_seconds > 0 && srv_seconds() > model->used_at + models->idle_seconds;
        if (model->is_loaded && !model->users && (model->failure.status || is_stale)) {
            unload(models, model, model->failure.status ? "which has failed" : "which was idle");
            return true;
        }
    }
    for (const srv_waiter *waiter = models->waiters; waiter; waiter = waiter->next) {
        if (!waiter->model->is_loaded) {
            load_for_waiters(models, waiter->model);
            return true;
        }
    }
    return false;
}

/* One that nobody holds, if there is any. NULL if none is loaded. */
static srv_model *least_recently_used(srv_models *models)
{
    srv_model *least = NULL;
    for (srv_model *model = models->all; model < models->all + models->count; model++) {
        if (!model->is_loaded)
            continue;
        bool is_idle = model->users == 0;
        if (!least || (is_idle == (least->users == 0) ? model->used_at < least->used_at : is_idle))
            least = model;
    }
    return least;
}

bool srv_models_make_room(void *user)
{
    srv_models *models = user;
    pthread_mutex_lock(&models->lock);
    srv_model *least = least_recently_used(models);
    models->leaving = least;
    while (least && least->users && models->loading->waiters && !models->is_stopped) {
        wait_a_tick(models);
        least = least_recently_used(models);
    }
    srv_model *marked = models->leaving;
    models->leaving = NULL;
    if (!models->loading->waiters)
        models->gives_up = true;
    bool frees = least && srv_models_is_load_wanted(models, 0);
    if (marked && (marked != least || !frees))
        answer_waiters(models, marked);
    if (frees)
        unload(models, least, "to make room");
    pthread_mutex_unlock(&models->lock);
    return frees;
}

bool srv_models_is_load_wanted(void *user, double loaded)
{
    (void)loaded;
    const srv_models *models = user;
    return !models->is_stopped && !models->gives_up;
}

static void *keep(void *argument)
{
    srv_models *models = argument;
    pthread_mutex_lock(&models->lock);
    while (!models->is_stopped) {
        if (!tend(models))
            wait_a_tick(models);
    }
    pthread_mutex_unlock(&models->lock);
    return NULL;
}

tandem_status srv_models_load_now(srv_models *models, srv_model *model, tandem_error *err)
{
    pthread_mutex_lock(&models->lock);
    tandem_status status = load(models, model, err);
    pthread_mutex_unlock(&models->lock);
    return status;
}

bool srv_models_start(srv_models *models)
{
    bool loads = models->count > 1 || models->idle_seconds > 0;
    models->has_keeper = srv_start_thread(
        &models->keeper, loads ? SRV_LOADING_STACK_BYTES : SRV_SMALL_STACK_BYTES, keep, models);
    return models->has_keeper ||
           !cli_fail(CLI_FAILED, "cannot start a thread; check the limits on them");
}

void srv_models_stop(srv_models *models)
{
    pthread_mutex_lock(&models->lock);
    models->is_stopped = true;
    for (srv_model *model = models->all; model < models->all + models->count; model++) {
        notice_lost_device(models, model);
        if (model->is_loaded && model->relay)
            srv_relay_stop(model->relay);
    }
    pthread_cond_broadcast(&models->changed);
    pthread_mutex_unlock(&models->lock);
}

bool srv_models_are_busy(srv_models *models)
{
    bool are_busy = false;
    pthread_mutex_lock(&models->lock);
    for (const srv_model *model = models->all; model < models->all + models->count; model++)
        are_busy |= model->is_loaded && model->relay && srv_relay_is_open(model->relay);
    pthread_mutex_unlock(&models->lock);
    return are_busy;
}

/* Called locked. */
static void wait_for_load(srv_models *models, srv_model *model, const srv_client *client,
                          srv_fault *fault)
{
    srv_waiter waiter = {.model = model, .fault = fault}, **last = &models->waiters;
    while (*last)
        last = &(*last)->next;
    *last = &waiter;
    model->waiters++;
    pthread_cond_broadcast(&models->changed);
    while (!waiter.is_answered && !models->is_stopped && srv_client_check(client, fault))
        wait_a_tick(models);
    if (waiter.is_answered)
        return;
    remove_waiter(models, &waiter);
    if (!fault->status)
        srv_fail_shutting_down(fault);
}

bool srv_models_hold(srv_models *models, srv_model *model, const srv_client *client,
                     srv_fault *fault)
{
    pthread_mutex_lock(&models->lock);
    notice_lost_device(models, model);

    /* An engine's relay limits its queue. All who hold an embedder wait their turns in it. */
    size_t waiting = model->waiters;
    if (model->served.task != TANDEM_TASK_GENERATE && model->users)
        waiting += model->users - 1;
    if (models->is_stopped)
        srv_fail_shutting_down(fault);
    else if (model->failure.status &&
             (is_final(models, model) || srv_seconds() < model->failed_at + RETRY_SECONDS))
        refuse_failed(models, model, fault);
    else if (waiting >= models->max_queue)
        srv_fail_queue_full(fault, waiting);
    else if (takes_requests(models, model))
        model->users++;
    else
        wait_for_load(models, model, client, fault);
    pthread_mutex_unlock(&models->lock);
    return !fault->status;
}

void srv_models_release(srv_models *models, srv_model *model)
{
    pthread_mutex_lock(&models->lock);
    model->used_at = srv_seconds();
    if (--model->users == 0 && models->leaving)
        pthread_cond_broadcast(&models->changed);
    pthread_mutex_unlock(&models->lock);
}

static bool check(srv_models *models, srv_model *model, bool only_final, srv_fault *fault)
{
    pthread_mutex_lock(&models->lock);
    notice_lost_device(models, model);
    bool is_well = !model->failure.status || (only_final && !is_final(models, model)) ||
                   refuse_failed(models, model, fault);
    pthread_mutex_unlock(&models->lock);
    return is_well;
}

bool srv_models_check(srv_models *models, srv_model *model, srv_fault *fault)
{
    return check(models, model, false, fault);
}

bool srv_models_check_final(srv_models *models, srv_model *model, srv_fault *fault)
{
    return check(models, model, true, fault);
}

srv_model_stats srv_models_stats(srv_models *models, const srv_model *model)
{
    pthread_mutex_lock(&models->lock);
    srv_model_stats stats = srv_model_stats_of(model);
    stats.is_loading = model == models->loading;
    stats.is_leaving = model == models->leaving;
    pthread_mutex_unlock(&models->lock);
    return stats;
}

uint64_t srv_models_grammar_bytes(void *user)
{
    srv_models *models = user;
    uint64_t bytes = 0;
    for (size_t i = 0; i < models->count; i++)
        bytes += srv_models_stats(models, &models->all[i]).engine.grammar_bytes;
    return bytes;
}
