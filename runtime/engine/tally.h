/* What the penalties know of a request's text. Adding a token costs no more as the text grows
 * than the vocabulary allows. */
#ifndef TD_ENGINE_TALLY_H
#define TD_ENGINE_TALLY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/dry.h"

typedef struct td_token_count {
    int32_t token;
    uint32_t times; /* in the output; 0 if only the prompt has it */
} td_token_count;

/* Zero is that of a request without penalties. */
typedef struct td_tally {
    td_token_count *counts; /* by rising token */
    size_t count;

    const int32_t *text; /* the prompt and the output */
    size_t length;
    td_breakers breakers; /* the owner sets them if need be, and the tally frees them */
} td_tally;

/* `text` has the prompt, and the owner writes the output after it. `most` is the most different
 * tokens that there will be. False if memory runs out. */
bool td_tally_init(td_tally *tally, const int32_t *text, size_t prompt_len, size_t most);
void td_tally_destroy(td_tally *tally);

/* A token of the output. */
void td_tally_add(td_tally *tally, int32_t token);

#endif
