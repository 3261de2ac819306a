#include "server/status.h"

#include <stdlib.h>

#include "common/cli.h"
#include "common/stats.h"
#include "server/choose.h"
#include "server/core/values.h"

static const char *status_of(srv_models *models, const srv_model *model)
{
    srv_model_stats stats = srv_models_stats(models, model);
    if (stats.is_loading)
        return "loading";
    if (stats.engine.failure)
        return "failed";
    if (stats.is_leaving)
        return "unloading";
    return stats.is_loaded ? "loaded" : "unloaded";
}

static json_t *describe(srv_models *models, const srv_model *model)
{
    static const char *const tasks[] = {[TANDEM_TASK_GENERATE] = "generate",
                                        [TANDEM_TASK_EMBED] = "embed",
                                        [TANDEM_TASK_RERANK] = "rerank"};
    const srv_served *served = &model->served;
    return srv_pack("{sssssIsssIssss}", "id", served->name, "object", "model", "created",
                    served->created, "owned_by", "tandem", "max_model_len",
                    (json_int_t)served->context, "task", tasks[served->task], "status",
                    status_of(models, model));
}

/* Nothing is known of one that could not be opened. */
json_t *srv_list_models(srv_models *models)
{
    json_t *list = srv_pack("[]");
    for (const srv_model *model = models->all; model < models->all + models->count; model++) {
        if (model->served.model)
            srv_append(list, describe(models, model));
    }
    return srv_pack("{ssso}", "object", "list", "data", list);
}

json_t *srv_get_model(srv_models *models, const char *name, srv_fault *fault)
{
    srv_model *model = srv_find_model(models, name, fault);
    return model && srv_models_check_final(models, model, fault) ? describe(models, model) : NULL;
}

static bool is_any_well(srv_models *models, srv_fault *fault)
{
    if (models->count == 1)
        return srv_models_check(models, models->all, fault);
    for (size_t i = 0; i < models->count; i++) {
        if (srv_models_check(models, &models->all[i], &(srv_fault){0}))
            return true;
    }
    return srv_fail(fault, 503, "model_failed", "every model has failed; the log says why");
}

json_t *srv_health(srv_models *models, const char *name, bool lists_models, srv_fault *fault)
{
    srv_model *named = name ? srv_choose_model(models, name, TANDEM_TASK_GENERATE, fault) : NULL;
    if (fault->status ||
        !(named ? srv_models_check(models, named, fault) : is_any_well(models, fault)))
        return NULL;
    json_t *each = lists_models && models->count > 1 ? srv_pack("{}") : NULL;
    for (const srv_model *model = models->all; each && model < models->all + models->count; model++)
        srv_set(each, model->served.name, srv_pack("s", status_of(models, model)));
    return srv_pack("{ssso*}", "status", "ok", "models", each);
}

void srv_write_metrics(srv_server *server, cli_text *out)
{
    srv_models *models = &server->models;
    srv_model_stats *each = cli_calloc(models->count, sizeof(*each));
    for (size_t i = 0; i < models->count; i++)
        each[i] = srv_models_stats(models, &models->all[i]);
    srv_metrics_write_models(each, models->count, out);
    srv_metrics_write_server(&server->metrics, srv_connections_open(server->connections),
                             models->hardware, out);
    free(each);
}

static json_t *stats_of(srv_models *models, const srv_model *model)
{
    srv_model_stats stats = srv_models_stats(models, model);
    stats.engine.device = stats.device;
    return cli_stats_json(&stats.engine, "measured");
}

json_t *srv_final_stats(srv_models *models)
{
    if (models->count == 1)
        return stats_of(models, models->all);
    json_t *each = srv_pack("{}");
    for (const srv_model *model = models->all; model < models->all + models->count; model++)
        srv_set(each, model->served.name, stats_of(models, model));
    return srv_pack("{ssso}", "timing", "measured", "models", each);
}
