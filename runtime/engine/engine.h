/* Creating an engine on a device that is not in the list of backends, as tests do. */
#ifndef TD_ENGINE_ENGINE_H
#define TD_ENGINE_ENGINE_H

#include "device/backend.h"
#include "tandem/engine.h"

/* tandem_engine_create(), with `device` in place of params->device unless it is NULL. */
tandem_status td_engine_create(const tandem_model *model, const tandem_engine_params *params,
                               const td_device_info *device, tandem_engine **out,
                               tandem_error *err);

#endif
