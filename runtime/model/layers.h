/* How a model's layers differ from each other: in their window, and in having experts. */
#ifndef TD_MODEL_LAYERS_H
#define TD_MODEL_LAYERS_H

#include "model/spec.h"

/* For a spec whose layers are all alike so far, with no window and with any experts. Faults go to
 * `config`. */
void td_layers_read(td_config *config, td_spec *spec);

/* Whether a folder's "layer_types" calls the layer by the family's `recurrent_type`. */
bool td_is_listed_as_recurrent(const td_config *config, uint32_t layer);

/* Whether a folder's list of layer numbers, which may be absent, has this one. */
bool td_is_in_layer_list(td_config *config, const char *key, uint32_t layer);

#endif
