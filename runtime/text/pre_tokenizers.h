/* What a GGUF's name for its pre-tokenizer stands for. The file stores only the name; the rest is
 * as in the original models. */
#ifndef TD_TEXT_PRE_TOKENIZERS_H
#define TD_TEXT_PRE_TOKENIZERS_H

#include <stdbool.h>

#define TD_MAX_NAMED_PATTERNS 6U

typedef struct td_pre_tokenizer {
    const char *names;                           /* each between spaces */
    const char *patterns[TD_MAX_NAMED_PATTERNS]; /* each isolates its matches; NULL if unused */
    bool whole_words;                            /* as in td_merge_options */
    bool adds_bos; /* puts BOS first, unless the file says otherwise */
    bool composes; /* normalises to NFC, unless the file says otherwise */
} td_pre_tokenizer;

/* NULL if there is none of that name. */
const td_pre_tokenizer *td_pre_tokenizer_find(const char *name);

#endif
