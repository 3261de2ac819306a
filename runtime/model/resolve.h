/* Finding each role's weights among a checkpoint's tensors, and checking their shapes. */
#ifndef TD_MODEL_RESOLVE_H
#define TD_MODEL_RESOLVE_H

#include "model/model.h"

/* Fills the model's sources from its spec, and the strips, which lie after them. A tensor that no
 * role takes is an error, unless this is an MTP head. */
tandem_status td_resolve_roles(td_config *config, td_model *model, tandem_error *err);

/* Whether the checkpoint has a tensor for that role, of the model or of its first layer. */
bool td_has_tensor_for(td_config *config, const td_spec *spec, td_role role);

/* Whether a folder has a decoder's layers alone, saved without their head, as an embedder's are. */
bool td_is_bare_decoder(const td_config *config);

#endif
