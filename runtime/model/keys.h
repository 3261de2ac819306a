/* Settings that Tandem does not act on: which are harmless, and which must be refused. */
#ifndef TD_MODEL_KEYS_H
#define TD_MODEL_KEYS_H

#include "model/config.h"

/* Each records a fault in `s` that names the first key which would change the model's results. */

/* For a config.json, and for its "text_config". */
void td_keys_check_folder(td_settings *s, const td_family *family);

/* For the object that describes one RoPE: "rope_scaling", "rope_parameters" or a part of that. */
void td_keys_check_rope(td_settings *s, const td_family *family);

void td_keys_check_gguf(td_settings *s, const td_family *family);

#endif
