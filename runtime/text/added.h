/* Finding added and control tokens in text: the leftmost, and of those the longest. */
#ifndef TD_TEXT_ADDED_H
#define TD_TEXT_ADDED_H

#include "text/passage.h"
#include "text/vocab.h"

/* A trie. Zero is the empty one. */
typedef struct td_added_tokens {
    td_bytes nodes;
    uint32_t roots[256];
} td_added_tokens;

/* `text` is UTF-8. Of two tokens with one text, the first counts. False if memory runs out. */
bool td_added_insert(td_added_tokens *added, const char *text, size_t length, int32_t id);
void td_added_destroy(td_added_tokens *added);

/* A walk over a passage. Start it with `passage` alone. */
typedef struct td_added_search {
    td_passage passage;
    size_t at;    /* where the search goes on */
    size_t taken; /* the end of the last token, with the space that it absorbed */
    size_t blank; /* the text from `at` to here is white space */
    bool is_done;
} td_added_search;

/* Gives the text up to the next token, which may be empty, and that token; TD_NO_TOKEN after the
 * last stretch of text. Returns false when the passage is used up. */
bool td_added_next(const td_added_tokens *added, const td_vocab *vocab, td_added_search *search,
                   td_passage *before, int32_t *id);

#endif
