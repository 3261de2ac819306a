/* Creating an engine on devices that the caller describes, as tests do. */
#ifndef TD_ENGINE_ENGINE_H
#define TD_ENGINE_ENGINE_H

#include "engine/runner.h"

/* tandem_engine_create(), with an override unless that is NULL. */
tandem_status td_engine_create_with(const tandem_model *model, const tandem_engine_params *params,
                                    const td_override *override, tandem_engine **out,
                                    tandem_error *err);

/* The same, overriding only the device. */
tandem_status td_engine_create(const tandem_model *model, const tandem_engine_params *params,
                               const td_device_info *device, tandem_engine **out,
                               tandem_error *err);

#endif
