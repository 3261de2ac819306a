#include "kv/pool.h"

#include <assert.h>
#include <stdlib.h>

#include "base/alloc.h"

bool td_pool_init(td_pool *pool, uint32_t capacity)
{
    *pool = (td_pool){
        .capacity = capacity,
        .references = td_calloc(capacity, sizeof(uint32_t)),
        .freed = td_calloc(capacity, sizeof(uint32_t)),
        .kept = td_calloc(capacity, sizeof(uint32_t)),
    };
    return pool->references && pool->freed && pool->kept;
}

void td_pool_destroy(td_pool *pool)
{
    td_free(pool->references);
    td_free(pool->freed);
    td_free(pool->kept);
    *pool = (td_pool){0};
}

static int by_falling_number(const void *a, const void *b)
{
    return *(const uint32_t *)a < *(const uint32_t *)b ? 1 : -1;
}

uint32_t td_pool_take(td_pool *pool)
{
    assert(td_pool_free(pool) > 0);
    uint32_t freed = pool->touched - pool->in_use;
    if (pool->is_lent && !pool->is_sorted) {
        qsort(pool->freed, freed, sizeof(*pool->freed), by_falling_number);
        pool->is_sorted = true;
    }
    uint32_t page = freed ? pool->freed[freed - 1] : pool->touched++;
    if (freed && freed == pool->discarded)
        pool->discarded--;
    pool->in_use++;
    pool->references[page] = 1;
    return page;
}

void td_pool_retain(td_pool *pool, uint32_t page)
{
    assert(pool->references[page] > 0);
    pool->idle -= td_pool_is_idle(pool, page);
    pool->references[page]++;
}

void td_pool_release(td_pool *pool, uint32_t page)
{
    assert(pool->references[page] > pool->kept[page]);
    if (--pool->references[page] > 0) {
        pool->idle += td_pool_is_idle(pool, page);
        return;
    }
    pool->freed[pool->touched - pool->in_use] = page;
    pool->in_use--;
    pool->is_sorted = false;
}

void td_pool_set_kept(td_pool *pool, uint32_t page, bool is_kept)
{
    pool->idle -= td_pool_is_idle(pool, page);
    pool->kept[page] = is_kept ? pool->kept[page] + 1 : pool->kept[page] - 1;
    assert(pool->kept[page] <= pool->references[page]);
    pool->idle += td_pool_is_idle(pool, page);
}

const uint32_t *td_pool_discard(td_pool *pool, uint32_t count)
{
    assert(count <= td_pool_spare(pool));
    uint32_t *pages = pool->freed + pool->discarded;
    qsort(pages, count, sizeof(*pages), by_falling_number);
    pool->discarded += count;
    return pages;
}
