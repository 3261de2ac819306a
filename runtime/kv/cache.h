/* The paged KV cache as integers: a pool for each layer group and tier, and for each request a
 * page table for each group. A group's pages are on the device that runs its layers, or on the
 * host, in any mixture.
 *
 * Only full pages are ever shared, and those never change, so no page is copied on writing.
 *
 * A model with recurrent layers also has a *state* for each request, which stands for all its
 * tokens so far. States are pooled and moved like pages, as a group of their own. One that is
 * shared is a *snapshot*, and never changes either: whoever goes on from it writes another. */
#ifndef TD_KV_CACHE_H
#define TD_KV_CACHE_H

#include "abi/page.h"
#include "base/arith.h"
#include "kv/pool.h"

/* Where the states are, in arrays that are by group. */
#define TD_STATE_GROUP TD_MAX_GROUPS
#define TD_POOL_GROUPS (TD_MAX_GROUPS + 1)

typedef enum td_tier {
    TD_TIER_DEVICE,
    TD_TIER_HOST,
    TD_TIERS,
} td_tier;

static inline td_tier td_other_tier(td_tier tier)
{
    return tier == TD_TIER_HOST ? TD_TIER_DEVICE : TD_TIER_HOST;
}

typedef struct td_page {
    uint32_t number;
    td_tier tier;
} td_page;

/* pages[i] holds positions from i * TD_PAGE_TOKENS on. Only [first, end) are held. */
typedef struct td_page_table {
    td_page *pages;
    uint32_t first, end;
    uint32_t on_host; /* how many of the held ones are in the host pool */
} td_page_table;

typedef struct td_state {
    td_page page;    /* in the pools of TD_STATE_GROUP */
    uint32_t tokens; /* that it has taken in, or will have after the steps in flight; 0: none */
} td_state;

typedef struct td_kv_sequence {
    td_page_table tables[TD_MAX_GROUPS];
    td_state state;
} td_kv_sequence;

typedef struct td_kv_group {
    uint32_t window; /* 0: a row sees all earlier tokens */
    uint32_t pages[TD_TIERS];
    uint64_t page_bytes; /* over all its layers, to weigh the groups by; 0 in all: they are alike */
} td_kv_group;

typedef struct td_kv {
    uint32_t group_count;
    uint32_t windows[TD_MAX_GROUPS];
    td_pool pools[TD_POOL_GROUPS][TD_TIERS];
} td_kv;

/* A page's contents on their way to another page. Both are held until the move is complete. */
typedef struct td_page_move {
    uint32_t group, index; /* in the page table; a state has no index */
    td_page from, to;
} td_page_move;

static inline uint32_t td_pages_for(uint32_t tokens)
{
    return TD_DIV_UP(tokens, TD_PAGE_TOKENS);
}

static inline uint32_t td_page_start(uint32_t position)
{
    return position - position % TD_PAGE_TOKENS;
}

static inline uint32_t td_pages_in(const td_page_table *table, td_tier tier)
{
    return tier == TD_TIER_HOST ? table->on_host : table->end - table->first - table->on_host;
}

/* The init functions return false if memory runs out; destroy the object all the same. */
bool td_kv_init(td_kv *kv, const td_kv_group *groups, uint32_t group_count);
bool td_kv_init_states(td_kv *kv, const uint32_t counts[TD_TIERS]);
void td_kv_destroy(td_kv *kv);
bool td_kv_sequence_init(td_kv_sequence *sequence, uint32_t group_count, uint32_t max_tokens);
void td_kv_sequence_destroy(td_kv_sequence *sequence);

static inline bool td_kv_has_states(const td_kv *kv)
{
    return kv->pools[TD_STATE_GROUP][TD_TIER_DEVICE].capacity > 0;
}

/* Whether a sequence loses what earlier positions need as it goes on: by a window, or a state. */
bool td_kv_forgets(const td_kv *kv);

/* Both do nothing if there is no state. Releasing leaves none. */
void td_state_retain(td_kv *kv, td_state state);
void td_state_release(td_kv *kv, td_state *state);

/* Whether any of its pages is on the host. */
bool td_kv_uses_host(const td_kv *kv, const td_kv_sequence *sequence);

/* The first position that a row at `position` sees. */
uint32_t td_kv_window_start(const td_kv *kv, uint32_t group, uint32_t position);

/* These take pages, which the caller has made sure are free. */
void td_kv_extend(td_kv *kv, td_kv_sequence *sequence, uint32_t group, uint32_t tokens,
                  td_tier tier);
td_page_move td_kv_begin_move(td_kv *kv, const td_kv_sequence *sequence, uint32_t group,
                              uint32_t index, td_tier to);

/* The table names the new page, and the old one is let go. */
void td_kv_end_move(td_kv *kv, td_kv_sequence *sequence, const td_page_move *move);

/* Whether the sequence still has all that a row at `position` needs: the pages that it sees, which
 * a window may have let go, and the state of just that position. */
bool td_kv_can_resume_at(const td_kv *kv, const td_kv_sequence *sequence, uint32_t position);

/* Gives an empty sequence the first `tokens` of another: whole pages, at which it can resume. */
void td_kv_share(td_kv *kv, const td_kv_sequence *from, uint32_t tokens, td_kv_sequence *to);

/* Takes back the positions from `tokens` on, of a sequence that has at least that many and is in no
 * step. Returns the tokens that it keeps, which are fewer if the page to write next is shared, and
 * none if it cannot resume there. The caller computes the rest again. */
uint32_t td_kv_truncate(td_kv *kv, td_kv_sequence *sequence, uint32_t tokens);

/* Lets go of the pages that no row at or after `position` sees. */
void td_kv_trim(td_kv *kv, td_kv_sequence *sequence, uint32_t position);

/* The same for a page boundary beyond the sequence's end, and of its state. What td_kv_extend()
 * then adds is just what it lacks to resume there. */
void td_kv_skip_to(td_kv *kv, td_kv_sequence *sequence, uint32_t position);
void td_kv_release(td_kv *kv, td_kv_sequence *sequence);

#endif
