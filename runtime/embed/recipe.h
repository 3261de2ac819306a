/* A *recipe* is what surrounds the network of a model that embeds or reranks: its prompts and its
 * limit before it, and its pooling after it. A folder has it in the files of sentence-transformers.
 * A GGUF keeps only the pooling. */
#ifndef TD_EMBED_RECIPE_H
#define TD_EMBED_RECIPE_H

#include "embed/pooling.h"
#include "model/model.h"
#include "tandem/embed.h"

/* Zero is that of a model which generates. */
typedef struct td_recipe {
    tandem_task task;
    uint32_t max_tokens;
    bool lowercases;
    json_t *prompts;            /* texts by name; may be NULL */
    const char *default_prompt; /* one of those texts, or NULL */

    td_pooling pooling;
    bool skips_prompt;   /* the prompt's rows are not pooled */
    uint32_t dimensions; /* unless fewer are asked for; 1 for a score */
    bool normalises;
    bool has_sigmoid; /* which a score goes through */
} td_recipe;

/* Destroy it whatever the outcome. */
tandem_status td_recipe_read(const td_model *model, td_recipe *out, tandem_error *err);
void td_recipe_destroy(td_recipe *recipe);

/* The text of a prompt, which may be empty. `name` may be NULL, for the default. */
tandem_status td_recipe_prompt(const td_recipe *recipe, const char *name, const char **out,
                               tandem_error *err);

#endif
