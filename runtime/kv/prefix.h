/* The prefix index: the full pages of ended requests, kept for later ones that start with the same
 * tokens. It compares the keys themselves, so a match is never a collision. Full pages never
 * change, so sharing them needs no copy. A prefix stays until its pages are needed, or the index
 * itself takes too much memory.
 *
 * Where a model forgets (td_kv_forgets()), a prefix has the window and the state of its last
 * position alone, and is of use only whole. One text then has several, which share its other
 * pages. */
#ifndef TD_KV_PREFIX_H
#define TD_KV_PREFIX_H

#include "base/alloc.h"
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
    uint64_t bytes;  /* of its tokens and tables */
    uint32_t moving; /* pages on their way to the host; it stays as it is meanwhile */
    struct td_prefix *older, *newer;

    bool is_unsaved;            /* the prompt cache has yet to deal with it */
    struct td_prefix **watcher; /* NULL, or a pointer to it that is cleared when it is dropped */
} td_prefix;

/* Zero, with `max_bytes`, is the empty one. */
typedef struct td_prefix_index {
    uint64_t max_bytes, bytes; /* the newest prefix stays even if it is larger */
    uint32_t count;
    td_prefix *oldest, *newest; /* by last use */
    td_bytes sorted;            /* pointers to the same, by key (sorted.h) */

    bool is_saved_to_disk; /* a prompt cache (disk/prompt_cache.h) follows it */
    uint32_t unsaved_count;
} td_prefix_index;

static inline td_text td_text_of(const td_prefix *prefix)
{
    return (td_text){prefix->tokens, prefix->length, prefix->salt, &prefix->kv, prefix->is_long};
}

static inline const char *td_salt_of(td_text text)
{
    return text.salt ? text.salt : "";
}

void td_prefix_index_destroy(td_prefix_index *index, td_kv *kv);

/* How many tokens, in whole pages, two texts start with; 0 unless that is more than `to_beat`. */
uint32_t td_common_start(td_text a, td_text b, uint32_t to_beat);

/* The most that any kept text has in common with `wanted`, and at least `least`. */
uint32_t td_prefix_common_start(const td_prefix_index *index, td_text wanted, uint32_t least);

/* As td_common_start(), but 0 if td_kv_share() could not take just that much from `source`. */
uint32_t td_prefix_match(const td_kv *kv, td_text source, td_text wanted, uint32_t to_beat);

/* The kept sequence with the longest match, if that is over *length, which it then sets. This
 * counts as a use. */
const td_kv_sequence *td_prefix_find(td_prefix_index *index, const td_kv *kv, td_text wanted,
                                     uint32_t *length);

/* Shares the text's full pages and its state. The prefixes that it can stand in for make way, and
 * the least recently used if the index is full. Without memory it keeps nothing. */
void td_prefix_keep(td_prefix_index *index, td_kv *kv, td_text text);

void td_prefix_mark_saved(td_prefix_index *index, td_prefix *prefix);

/* There must be one, and it may not be moving. */
void td_prefix_drop_oldest(td_prefix_index *index, td_kv *kv);

/* Whether it has a state in the tier, which nothing else holds. */
bool td_prefix_owns_state(const td_kv *kv, const td_prefix *prefix, td_tier tier);

/* Cuts the least recently used prefixes short until the pool has `pages` free, of which it must
 * have that many free, or held by the index alone. None may be moving. */
void td_prefix_reclaim(td_prefix_index *index, td_kv *kv, uint32_t group, td_tier tier,
                       uint32_t pages);

/* For an idle page, or a state that the prefix alone holds. Every prefix that has the page gets the
 * new one. */
td_page_move td_prefix_begin_move(td_kv *kv, td_prefix *prefix, uint32_t group, uint32_t index);
void td_prefix_end_move(td_prefix_index *index, td_kv *kv, td_prefix *prefix,
                        const td_page_move *move);

#endif
