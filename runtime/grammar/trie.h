/* The texts of a vocabulary's tokens as a tree, so that one step rules out all that start alike. */
#ifndef TD_GRAMMAR_TRIE_H
#define TD_GRAMMAR_TRIE_H

#include "text/tokenizer.h"

/* A node comes before those under it. A text that two tokens share has a second, childless one. */
typedef struct td_trie_node {
    uint32_t token; /* that ends here, or the trie's `vocab` */
    uint32_t after; /* the next node that is not under this one */
    uint16_t depth; /* the bytes before its own */
    uint8_t byte;
    bool has_comma; /* here or under it */
} td_trie_node;

/* Immutable. */
typedef struct td_trie {
    const td_tokenizer *tokenizer;
    uint32_t vocab, count;
    td_trie_node nodes[];
} td_trie;

/* Of the ids under `vocab` that write something and do not end a text. For td_free(); NULL if
 * memory runs out. */
td_trie *td_trie_create(const td_tokenizer *tokenizer, uint32_t vocab);

/* Finds the longest token that a text starts with, and returns its bytes; 0 if there is none. */
size_t td_trie_longest(const td_trie *trie, const uint8_t *text, size_t length, int32_t *token);

#endif
