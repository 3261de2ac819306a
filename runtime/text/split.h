/* The pre-tokenizer: each pattern in turn cuts text into its matches and the gaps between them. */
#ifndef TD_TEXT_SPLIT_H
#define TD_TEXT_SPLIT_H

#include <stddef.h>

#include "base/error.h"

#define TD_MAX_PATTERNS 8U

#define TD_PATTERN_GPT2 \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define TD_PATTERN_DIGIT "\\p{N}"

/* Zero is the one that leaves text whole. */
typedef struct td_splitter {
    void *patterns[TD_MAX_PATTERNS];
    size_t count;
} td_splitter;

tandem_status td_splitter_add(td_splitter *splitter, const char *pattern, tandem_error *err);
void td_splitter_destroy(td_splitter *splitter);

typedef tandem_status td_word_fn(void *context, const char *word, size_t length);

/* Calls `take` with each word of `text`, which must be UTF-8. Callable from any thread. */
tandem_status td_split(const td_splitter *splitter, const char *text, size_t length,
                       td_word_fn *take, void *context, tandem_error *err);

#endif
