/* DRY, a penalty on the tokens that would go on with a repeat.
 *
 * If the text ends in n tokens that it has had before, then the token that followed them there
 * loses multiplier * base ^ (n - allowed length). No repeat goes through a token that has one of
 * the texts that are *breakers*. */
#ifndef TD_ENGINE_DRY_H
#define TD_ENGINE_DRY_H

#include "tandem/engine.h"
#include "text/tokenizer.h"

/* Zero has none. */
typedef struct td_breakers {
    const td_tokenizer *tokenizer;
    td_bytes texts; /* each with its NUL */
} td_breakers;

/* False if memory runs out; free `texts` all the same. */
bool td_breakers_init(td_breakers *breakers, const td_tokenizer *tokenizer,
                      const tandem_request_params *params);

/* The text is the prompt and the output. `scratch` has a zero for each token, and is left so. */
void td_dry_penalise(float *logits, const tandem_request_params *params, const int32_t *text,
                     size_t length, const td_breakers *breakers, uint8_t *scratch);

#endif
