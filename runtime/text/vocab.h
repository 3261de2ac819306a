/* Tokens and merge rules. A token is kept as the bytes that the pre-tokenizer hands over:
 * byte-level BPE's printable alphabet and <0x0A> are decoded when it is added. U+2581 stays. */
#ifndef TD_TEXT_VOCAB_H
#define TD_TEXT_VOCAB_H

#include <stdint.h>

#include "base/alloc.h"
#include "text/utf8.h"

#define TD_NO_TOKEN (-1)
#define TD_MAX_TOKENS (1U << 22)
#define TD_MAX_TOKEN_BYTES 4096U

typedef enum td_token_kind {
    TD_TOKEN_UNUSED, /* never read, and written as nothing */
    TD_TOKEN_NORMAL,
    TD_TOKEN_BYTE,    /* spelt <0xNN>; read where no normal token has the character */
    TD_TOKEN_ADDED,   /* found in text before it is split */
    TD_TOKEN_CONTROL, /* the same, unless the text is a message's; written as nothing */
} td_token_kind;

typedef struct td_token {
    uint32_t at, length;             /* in the vocabulary's text */
    uint32_t piece_at, piece_length; /* the same with spaces for U+2581: what it writes */
    float score;
    uint8_t kind;

    /* For added and control tokens. */
    bool strips_left, strips_right; /* it absorbs white space beside it */
    bool is_normalised;             /* it is looked for after the normaliser, not before */
    bool is_word;                   /* it is not found beside a letter or a digit */
} td_token;

typedef struct td_merge_rule {
    int32_t left, right, result;
    uint32_t rank; /* from 1; lower merges first */
} td_merge_rule;

typedef struct td_text_entry {
    uint32_t number; /* id + 1; 0 in a free slot */
    uint32_t check;  /* more of the hash, so that a miss seldom reads a token */
} td_text_entry;

typedef struct td_vocab {
    bool byte_level;
    uint32_t count, longest;
    td_token *tokens;
    td_bytes text, spare;
    int32_t byte_tokens[256];
    bool precedes_mark[256]; /* some normal token has U+2581 after this byte */

    /* Open-addressed tables, whose sizes are powers of two. */
    td_text_entry *by_text; /* normal tokens */
    td_merge_rule *rules;
    size_t text_slots, rule_slots;
    uint32_t rule_count;
} td_vocab;

/* All tokens start unused. The bool functions return false if memory runs out. */
bool td_vocab_init(td_vocab *vocab, bool byte_level, uint32_t tokens, size_t rules);
void td_vocab_destroy(td_vocab *vocab);

/* Makes room for added tokens, up to `tokens` in all. */
bool td_vocab_grow(td_vocab *vocab, uint32_t tokens);

/* Set normal tokens first. One that is set again as added can still be reached by merging; as a
 * control token, it cannot. */
bool td_vocab_set(td_vocab *vocab, uint32_t id, td_token_kind kind, const char *spelling,
                  size_t length);

/* The spellings of two tokens that merge. */
typedef struct td_pair {
    const char *left, *right;
    size_t left_length, right_length;
} td_pair;

/* From "left right". False if it has no such space. */
bool td_pair_parse(const char *text, size_t length, td_pair *out);

/* Adds the next of the rules that init allowed for, after all tokens. One that does not make a
 * normal token of two others can never apply: it is dropped, and `rule_count` stays. */
bool td_vocab_add_rule(td_vocab *vocab, td_pair pair);

uint64_t td_text_hash(const char *bytes, size_t length);

int32_t td_vocab_find(const td_vocab *vocab, const char *bytes, size_t length);
const td_merge_rule *td_vocab_find_rule(const td_vocab *vocab, int32_t left, int32_t right);

/* An added or control token by its text; slow. */
int32_t td_vocab_find_special(const td_vocab *vocab, const char *text);

static inline const char *td_vocab_bytes(const td_vocab *vocab, const td_token *token)
{
    return vocab->text.data + token->at;
}

#endif
