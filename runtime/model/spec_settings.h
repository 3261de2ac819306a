/* A model's spec, from its settings. */
#ifndef TD_MODEL_SPEC_SETTINGS_H
#define TD_MODEL_SPEC_SETTINGS_H

#include "model/spec.h"

/* All but the rotation, which rope_settings.h reads, and the groups, which depend on that. */
tandem_status td_spec_read(td_config *config, td_spec *spec);

#endif
