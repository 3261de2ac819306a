/* From the flags to models that are ready for requests. */
#ifndef TD_SERVER_STARTUP_H
#define TD_SERVER_STARTUP_H

#include "server/models.h"

/* False, after saying why, if two would have the same name. */
bool srv_name_models(srv_models *models, const srv_options *options);

/* Opens them, and starts their keeper. A single model is loaded. Several are only checked and
 * planned, and one that fails is logged, as long as another can be served.
 *
 * False if there is nothing to serve, with the exit status: CLI_DONE after a signal. */
bool srv_prepare_models(srv_models *models, const srv_options *options, int *status);

#endif
