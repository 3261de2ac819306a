/* From a call's passages to the tokens that the network sees: with the prompt, the tokenizer's
 * marks and any query, and within the limit. */
#ifndef TD_EMBED_TEXTS_H
#define TD_EMBED_TEXTS_H

#include "embed/recipe.h"
#include "text/tokenizer.h"

typedef struct td_text {
    size_t at; /* of its first token */
    uint32_t count;
    uint32_t skipped; /* tokens at its start that are not pooled */
    uint32_t second;  /* where the second text of a pair starts; else `count` */
} td_text;

typedef struct td_texts {
    td_bytes tokens; /* int32_t */
    td_text *of;
    uint32_t second_type; /* as in td_pair_form */
} td_texts;

typedef struct td_text_rules {
    const td_tokenizer *tokenizer;
    const td_recipe *recipe;
    uint32_t vocab, max_tokens;
} td_text_rules;

/* Gives a text for each passage. Destroy them whatever the outcome. */
tandem_status td_texts_make(const td_text_rules *rules, const tandem_embed_params *params,
                            td_texts *out, tandem_error *err);
void td_texts_destroy(td_texts *texts);

/* The tokens that stand around a text, or around and between a pair. */
uint32_t td_mark_count(const td_tokenizer *tokenizer, bool is_pair);

#endif
