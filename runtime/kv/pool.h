/* A pool of reference-counted page numbers. It owns no page memory. */
#ifndef TD_KV_POOL_H
#define TD_KV_POOL_H

#include <stdbool.h>
#include <stdint.h>

typedef struct td_pool {
    uint32_t capacity, in_use;
    uint32_t idle;     /* of those in use: pages that are only kept for later requests */
    uint32_t touched;  /* ever taken. Freed pages are reused first, so memory is committed late */
    uint32_t withheld; /* not in use, and not to be taken for now; the owner sets it */
    uint32_t *references;

    /* A stack of the touched pages that are not in use. The owner has given back the memory of the
     * `discarded` ones at its bottom. */
    uint32_t *freed, discarded;
    uint32_t *kept; /* how many of a page's references only keep it for those */

    /* The memory of its free pages has another use meanwhile. So that they stay together, it hands
     * out the lowest first. The owner sets this, and then discards none. */
    bool is_lent;
    bool is_sorted; /* `freed` is, by falling number */
} td_pool;

/* False if memory runs out; destroy it all the same. */
bool td_pool_init(td_pool *pool, uint32_t capacity);
void td_pool_destroy(td_pool *pool);

/* A page must be free. */
uint32_t td_pool_take(td_pool *pool);
void td_pool_retain(td_pool *pool, uint32_t page);
void td_pool_release(td_pool *pool, uint32_t page);

/* Marks one of the page's references as one that gives way when pages run short, or no longer. */
void td_pool_set_kept(td_pool *pool, uint32_t page, bool is_kept);

static inline bool td_pool_is_idle(const td_pool *pool, uint32_t page)
{
    return pool->kept[page] > 0 && pool->kept[page] == pool->references[page];
}

static inline uint32_t td_pool_free(const td_pool *pool)
{
    return pool->capacity - pool->in_use - pool->withheld;
}

/* Those that could be taken, once the idle ones have been given up. */
static inline uint32_t td_pool_available(const td_pool *pool)
{
    return td_pool_free(pool) + pool->idle;
}

/* The free pages that still have their memory. */
static inline uint32_t td_pool_spare(const td_pool *pool)
{
    return pool->touched - pool->in_use - pool->discarded;
}

/* Notes that the `count` spare pages that have been free longest lose their memory, and lists them
 * by falling number. The list lasts until the pool changes. */
const uint32_t *td_pool_discard(td_pool *pool, uint32_t count);

#endif
