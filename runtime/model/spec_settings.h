/* A model's spec, from its settings. */
#ifndef TD_MODEL_SPEC_SETTINGS_H
#define TD_MODEL_SPEC_SETTINGS_H

#include "model/spec.h"

#define TD_MAX_WIDTH (1U << 20)
#define TD_MAX_HEADS 1024U

/* All but the rotation, which rope_settings.h reads, and the groups, which depend on that. */
tandem_status td_spec_read(td_config *config, td_spec *spec);

/* For a family that has experts only if a setting of its own says so. */
void td_experts_read(td_config *config, td_experts *experts);

#endif
