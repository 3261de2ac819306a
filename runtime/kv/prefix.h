/* The prefix index: the full pages of ended requests, kept for later ones that start with the same
 * tokens. It compares the keys themselves, so a match is never a collision. Full pages never
 * change, so sharing them needs no copy. */
#ifndef TD_KV_PREFIX_H
#define TD_KV_PREFIX_H

#include "kv/cache.h"

/* Tokens, and the pages that hold them. The key is the tokens and the *salt*: texts share pages
 * only if their salts are equal. It stands for whatever else the KV depends on, or should be kept
 * apart by. NULL is the empty one. */
typedef struct td_text {
    const int32_t *tokens;
    uint32_t length;
    const char *salt;
    const td_kv_sequence *kv; /* NULL for a text that is only looked up */
    bool is_long;             /* part of the key too: the pages are of LongRoPE's long kind */
} td_text;

typedef struct td_prefix {
    td_kv_sequence kv;
    int32_t *tokens;
    uint32_t length;
    char *salt;
    bool is_long;
    uint32_t moving; /* pages on their way to the host; it stays as it is meanwhile */
    struct td_prefix *older, *newer;
} td_prefix;

/* Zero, with a capacity, is the empty one. */
typedef struct td_prefix_index {
    uint32_t capacity, count;
    td_prefix *oldest, *newest; /* by last use */
} td_prefix_index;

void td_prefix_index_destroy(td_prefix_index *index, td_kv *kv);

/* How many of `wanted`'s tokens, in whole pages, td_kv_share() could take from `source`; 0 unless
 * that is more than `to_beat`. A window may have let the pages of a shorter match go. */
uint32_t td_prefix_match(const td_kv *kv, td_text source, td_text wanted, uint32_t to_beat);

/* The kept sequence with the longest match, if that is over *length, which it then sets. This
 * counts as a use. */
const td_kv_sequence *td_prefix_find(td_prefix_index *index, const td_kv *kv, td_text wanted,
                                     uint32_t *length);

/* Shares the text's full pages. Prefixes of it make way, and the least recently used one if the
 * index is full. Without memory it keeps nothing. */
void td_prefix_keep(td_prefix_index *index, td_kv *kv, td_text text);

/* Cuts the least recently used prefixes short until the pool has `pages` free, of which it must
 * have that many free or idle. None may be moving. */
void td_prefix_reclaim(td_prefix_index *index, td_kv *kv, uint32_t group, td_tier tier,
                       uint32_t pages);

/* For a page that the prefix alone holds. */
td_page_move td_prefix_begin_move(td_kv *kv, td_prefix *prefix, uint32_t group, uint32_t index);
void td_prefix_end_move(td_kv *kv, td_prefix *prefix, const td_page_move *move);

#endif
