/* Follows one reply through its grammar, and says which tokens may come next. */
#ifndef TD_GRAMMAR_GUIDE_H
#define TD_GRAMMAR_GUIDE_H

#include "grammar/trie.h"

typedef struct td_guide td_guide;

/* `trie` must outlive it. Without `may_end`, tokens that end a text are never allowed. */
tandem_status td_guide_create(const td_trie *trie, const char *grammar, bool may_end,
                              td_guide **out, tandem_error *err);
void td_guide_destroy(td_guide *guide);

/* Bit t % 64 of word t / 64 for each token t; at least one is set. Valid until the next call.
 * TANDEM_E_INVALID: the vocabulary cannot go on, or the grammar takes too long to follow. */
tandem_status td_guide_allowed(td_guide *guide, const uint64_t **out, tandem_error *err);

/* Moves past a token that was allowed, and gives its text. A control token has its spelling. */
const char *td_guide_take(td_guide *guide, int32_t token, size_t *length);

/* Whether the text so far is whole; and whether nothing can follow it. */
bool td_guide_may_end(const td_guide *guide);
bool td_guide_is_done(const td_guide *guide);

#endif
