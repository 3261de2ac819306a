/* From hf:OWNER/NAME to a model in the Hugging Face cache. Progress goes to stderr. */
#ifndef TD_HUB_HUB_H
#define TD_HUB_HUB_H

#include "hub/name.h"
#include "tandem/model.h"

typedef enum hub_need {
    HUB_NEED_TEXT,   /* the tokenizer and templates: no weights, unless they share a GGUF file */
    HUB_NEED_MODEL,  /* the model, without asking the server if the cache has it */
    HUB_NEED_LATEST, /* the revision as the server has it now, with every checksum verified */
} hub_need;

/* Gives the path of a GGUF file or a folder. Unless only text is needed, a model that the library
 * would refuse is refused before its weights are downloaded. */
bool hub_get(const hub_name *name, hub_need need, hub_text *path, tandem_error *err);

/* Fetches no weights. Gives a model from tandem_model_open_headers(); or if the cache has the whole
 * model, NULL and its path. */
bool hub_get_headers(const hub_name *name, tandem_model **model, hub_text *path, tandem_error *err);

#endif
