#include "server/choose.h"

#include <stdlib.h>
#include <string.h>

#include "server/core/values.h"

static const struct {
    const char *verb, *route;
} tasks[] = {
    [TANDEM_TASK_GENERATE] = {"generates text", "/v1/chat/completions"},
    [TANDEM_TASK_EMBED] = {"makes embeddings", "/v1/embeddings"},
    [TANDEM_TASK_RERANK] = {"reranks", "/v1/rerank"},
};

static bool does(const srv_model *model, tandem_task task)
{
    return model->served.model && model->served.task == task;
}

srv_model *srv_find_model(const srv_models *models, const char *name, srv_fault *fault)
{
    for (srv_model *model = models->all; model < models->all + models->count; model++) {
        if (strcmp(model->served.name, name) == 0)
            return model;
    }
    cli_text names = {0};
    for (size_t i = 0; i < models->count; i++)
        srv_print(&names, "%s%s", i ? ", " : "", models->all[i].served.name);
    if (models->count == 1)
        srv_refuse(fault, "model", "must be %s, which is the only one here", names.data);
    else
        srv_refuse(fault, "model", "must be one of %s", names.data);
    fault->status = 404;
    fault->code = "model_not_found";
    free(names.data);
    return NULL;
}

/* One that could not be opened may have been the one that is meant, so then none is assumed. */
static srv_model *only_one_for(const srv_models *models, tandem_task task, srv_fault *fault)
{
    srv_model *found = NULL;
    size_t count = 0;
    cli_text names = {0};
    for (srv_model *model = models->all; model < models->all + models->count; model++) {
        if (does(model, task) || !model->served.model) {
            srv_print(&names, "%s%s", count++ ? ", " : "", model->served.name);
            found = model;
        }
    }
    if (count == 0)
        srv_fail(fault, 404, "model_not_found", "none of this server's models %s",
                 tasks[task].verb);
    else if (count > 1)
        srv_refuse(fault, "model", "is required, and must be one of %s", names.data);
    free(names.data);
    return count == 1 ? found : NULL;
}

srv_model *srv_choose_model(const srv_models *models, const char *name, tandem_task task,
                            srv_fault *fault)
{
    if (models->count == 1)
        return models->all;
    return name ? srv_find_model(models, name, fault) : only_one_for(models, task, fault);
}

bool srv_check_task(const srv_model *model, tandem_task task, srv_fault *fault)
{
    const srv_served *served = &model->served;
    return does(model, task) ||
           srv_refuse(fault, "model", "must be one that %s, but %s %s; use %s for it",
                      tasks[task].verb, served->name, tasks[served->task].verb,
                      tasks[served->task].route);
}
