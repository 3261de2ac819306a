/* Which of a repository's files make up the model. A listing is a JSON object whose keys are the
 * files' names, on the server or in the cache. */
#ifndef TD_HUB_CHOOSE_H
#define TD_HUB_CHOOSE_H

#include <jansson.h>

#include "hub/message.h"

#define HUB_INDEX "model.safetensors.index.json"
#define HUB_MODULES "modules.json" /* of sentence-transformers */

/* The files that a folder may have beside its weights. The list ends with NULL. */
extern const char *const hub_side_files[];

typedef struct hub_choice {
    /* Listings of the files with tensors, and of the rest. Each name is safe and was listed. */
    json_t *weights, *others;

    hub_text entry;      /* the GGUF file to open; empty for the folder */
    bool has_index;      /* hub_choose_shards() must add to the weights */
    bool is_second_best; /* a fuller listing might have had a better GGUF file */
} hub_choice;

/* `quant` may be empty. Free `out`, also on failure. */
bool hub_choose(json_t *listing, const char *quant, bool with_weights, hub_choice *out,
                tandem_error *err);

void hub_choice_free(hub_choice *choice);

/* Ends the message that refuses a choice with the other GGUF models that there are, if any. */
void hub_suggest_others(json_t *listing, const hub_choice *refused, tandem_error *err);

/* Of a GGUF file's name, without its extension and any part's number: Q8_0, say. */
hub_text hub_last_word(const char *name);

/* Adds the files that the contents of HUB_INDEX name. */
bool hub_choose_shards(json_t *listing, const json_t *index, hub_choice *choice, tandem_error *err);

#endif
