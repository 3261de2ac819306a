/* A model's RoPE, from the ways that configurations and GGUFs describe it. */
#ifndef TD_MODEL_ROPE_SETTINGS_H
#define TD_MODEL_ROPE_SETTINGS_H

#include "model/spec.h"

/* Fills the spec's RoPEs and gives each layer its own, once the layers are read. YaRN may lengthen
 * the context. Faults go to `config`. */
void td_rope_read(td_config *config, td_spec *spec);

/* True for a tensor that describes the rotation, and is not a weight. */
bool td_rope_owns_tensor(const char *name);

#endif
