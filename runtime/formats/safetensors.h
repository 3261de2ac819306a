/* A Hugging Face folder: config.json, and model.safetensors or the shards that an index names. */
#ifndef TD_FORMATS_SAFETENSORS_H
#define TD_FORMATS_SAFETENSORS_H

#include "formats/checkpoint.h"

tandem_status td_safetensors_read(td_checkpoint *checkpoint, tandem_error *err);

#endif
