/* How a model's layers differ from each other: in their window, and in having experts. */
#ifndef TD_MODEL_LAYERS_H
#define TD_MODEL_LAYERS_H

#include "model/spec.h"

/* For a spec whose layers are all alike so far, with no window and with any experts. Faults go to
 * `config`. */
void td_layers_read(td_config *config, td_spec *spec);

#endif
