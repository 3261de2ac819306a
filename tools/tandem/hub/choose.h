/* Which of a repository's files make up the model. A listing is a JSON object whose keys are the
 * files' names, on the server or in the cache. */
#ifndef TD_HUB_CHOOSE_H
#define TD_HUB_CHOOSE_H

#include <jansson.h>

#include "hub/message.h"

#define HUB_INDEX "model.safetensors.index.json"

/* The files that a folder may have beside its weights. The list ends with NULL. */
extern const char *const hub_side_files[];

typedef struct hub_choice {
    json_t *files;       /* a listing, for json_decref(); each name is safe and was listed */
    hub_text entry;      /* the GGUF file to open; empty for the folder */
    bool has_index;      /* hub_choose_shards() must add to the files */
    bool is_second_best; /* a fuller listing might have had a better GGUF file */
} hub_choice;

/* `quant` may be empty. `out->files` is set, also on failure. */
bool hub_choose(json_t *listing, const char *quant, bool with_weights, hub_choice *out,
                tandem_error *err);

/* Adds the files that the contents of HUB_INDEX name. */
bool hub_choose_shards(json_t *listing, const json_t *index, hub_choice *choice, tandem_error *err);

#endif
