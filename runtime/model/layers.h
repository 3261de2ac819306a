/* How a model's layers differ from each other: in their window, and in having experts. */
#ifndef TD_MODEL_LAYERS_H
#define TD_MODEL_LAYERS_H

#include "model/spec.h"

/* Fills the spec's layers and groups, once its sizes are read. Faults go to `config`. */
void td_layers_read(td_config *config, td_spec *spec);

#endif
