/* Follows one reply through its grammar, and says which tokens may come next. */
#ifndef TD_GRAMMAR_GUIDE_H
#define TD_GRAMMAR_GUIDE_H

#include "grammar/grammar.h"
#include "grammar/trie.h"

/* A grammar for one vocabulary. It never changes, so any number of guides may follow it. */
typedef struct td_compiled_grammar {
    const td_trie *trie;
    td_net net;
    td_bytes controls; /* int32_t: the control tokens that it spells */
} td_compiled_grammar;

/* `trie` must outlive it. Destroy it after a failure too. */
tandem_status td_grammar_compile(td_compiled_grammar *out, const td_trie *trie, const char *json,
                                 tandem_error *err);
void td_compiled_grammar_destroy(td_compiled_grammar *grammar);

static inline size_t td_compiled_grammar_bytes(const td_compiled_grammar *grammar)
{
    return grammar->net.nodes.capacity + grammar->controls.capacity;
}

typedef struct td_guide td_guide;

#define TD_GUIDE_LEAST_BYTES (128 * TD_KIB)
#define TD_GUIDE_MOST_BYTES (4 * TD_MIB)

/* `grammar` must outlive it. Without `may_end`, tokens that end a text are never allowed. From one
 * token to the next it keeps about `kept_bytes` of what it has worked out. */
tandem_status td_guide_create(const td_compiled_grammar *grammar, bool may_end, size_t kept_bytes,
                              td_guide **out, tandem_error *err);
void td_guide_destroy(td_guide *guide);

/* Bit t % 64 of word t / 64 for each token t; at least one is set. Valid until the next call.
 * TANDEM_E_INVALID: the vocabulary cannot go on, or the grammar takes too long to follow. */
tandem_status td_guide_allowed(td_guide *guide, const uint64_t **out, tandem_error *err);

/* Moves past a token that was allowed, and gives its text. A control token has its spelling. */
const char *td_guide_take(td_guide *guide, int32_t token, size_t *length);

/* Writes up to `most` tokens that spell the text which must come next, each the longest that does,
 * and returns their number. What the guide allows stays as it is. */
uint32_t td_guide_forced(td_guide *guide, int32_t *tokens, uint32_t most);

/* Whether the text so far is whole; and whether nothing can follow it. */
bool td_guide_may_end(const td_guide *guide);
bool td_guide_is_done(const td_guide *guide);

#endif
