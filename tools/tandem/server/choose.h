/* Which model a request is for. */
#ifndef TD_SERVER_CHOOSE_H
#define TD_SERVER_CHOOSE_H

#include "server/models.h"

/* The model of just that name, or NULL with a 404. */
srv_model *srv_find_model(const srv_models *models, const char *name, srv_fault *fault);

/* A single model goes by any name. Among several, a request that names none gets the only one for
 * its task. NULL after a fault. */
srv_model *srv_choose_model(const srv_models *models, const char *name, tandem_task task,
                            srv_fault *fault);

/* False, with a fault that names the model's own route, unless it does that task. */
bool srv_check_task(const srv_model *model, tandem_task task, srv_fault *fault);

#endif
