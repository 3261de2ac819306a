/* The pre-tokenizer: each step in turn cuts up or respells the pieces that the one before left. */
#ifndef TD_TEXT_SPLIT_H
#define TD_TEXT_SPLIT_H

#include "base/alloc.h"
#include "text/pattern.h"

#define TD_MAX_SPLIT_STEPS 16U

#define TD_PATTERN_GPT2 \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define TD_PATTERN_DIGIT "\\p{N}"
#define TD_PATTERN_SPACE "\\s+"
#define TD_PATTERN_PUNCTUATION "[\\p{P}$+<=>^`|~]"

/* What becomes of a match. */
typedef enum td_split_mode {
    TD_SPLIT_ISOLATED,
    TD_SPLIT_REMOVED,
    TD_SPLIT_WITH_PREVIOUS,
    TD_SPLIT_WITH_NEXT,
    TD_SPLIT_CONTIGUOUS,
} td_split_mode;

/* Which pieces get a space before them, unless they have one. */
typedef enum td_space_prefix {
    TD_PREFIX_NEVER,
    TD_PREFIX_FIRST,
    TD_PREFIX_ALWAYS,
} td_space_prefix;

/* With a pattern it cuts; without one it respells. */
typedef struct td_split_step {
    td_pattern *pattern;
    td_split_mode mode;
    bool inverted; /* the gaps count as the matches */
    td_space_prefix prefix;
    bool marks_spaces; /* writes each space as U+2581 */
} td_split_step;

/* Zero is the one that leaves text whole. */
typedef struct td_splitter {
    td_split_step steps[TD_MAX_SPLIT_STEPS];
    size_t count;
} td_splitter;

/* Takes the step's pattern, also on failure. */
tandem_status td_splitter_add(td_splitter *splitter, td_split_step step, tandem_error *err);
tandem_status td_splitter_add_pattern(td_splitter *splitter, const char *expression,
                                      td_split_mode mode, tandem_error *err);
void td_splitter_destroy(td_splitter *splitter);

/* One thread's use of a splitter. `spelt` is working memory, which starts as zero. */
typedef struct td_splitting {
    const td_splitter *splitter;
    td_matcher *matcher;
    tandem_status (*take)(void *context, const char *word, size_t length);
    void *context;
    tandem_error *err;
    td_bytes spelt[TD_MAX_SPLIT_STEPS];
} td_splitting;

/* Calls `take` with each word of a UTF-8 text. `is_first` says that it starts the prompt. */
tandem_status td_split(td_splitting *s, const char *text, size_t length, bool is_first);
void td_splitting_destroy(td_splitting *s);

#endif
