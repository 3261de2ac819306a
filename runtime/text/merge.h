/* One word to tokens: neighbours are merged, the best pair first. Time is linear in the word. */
#ifndef TD_TEXT_MERGE_H
#define TD_TEXT_MERGE_H

#include "text/vocab.h"

typedef struct td_merge_options {
    bool by_score;    /* SentencePiece: any pair that spells a token, by score. Else by the rules */
    bool whole_words; /* a word that is a token is never taken apart */
    int32_t unknown;  /* for a character without a token or byte tokens; TD_NO_TOKEN drops it */
    bool fuse_unknown;
} td_merge_options;

/* Working memory that is kept between words. Zero is the empty one. */
typedef struct td_merger {
    td_bytes symbols, heap, merged;
} td_merger;

/* Appends int32_t ids. `word` is UTF-8 and under 2 GiB. False if memory runs out. */
bool td_merge_word(td_merger *merger, const td_vocab *vocab, const td_merge_options *options,
                   const char *word, size_t length, td_bytes *ids);
void td_merger_destroy(td_merger *merger);

#endif
