/* Attention of a few queries over a run of one KV head's pages (abi/page.h). */
#ifndef TD_CPU_ATTENTION_H
#define TD_CPU_ATTENTION_H

#include <stddef.h>

#include "cpu/page.h"

#define TD_CHUNK_PAGES 16U
#define TD_CHUNK_TOKENS (TD_CHUNK_PAGES * TD_PAGE_TOKENS)
#define TD_PAGES_AHEAD 4U
#define TD_CHUNK_QUERIES 16U

/* One head of one row. Its result never depends on the other queries. */
typedef struct td_query {
    const float *q;
    size_t begin, end; /* tokens of the chunk; begin < end */
} td_query;

/* From one query to the next, neither `begin` nor `end` falls, and no token is left out between
 * them. Places outside all of them may hold anything, even NaN. */
typedef struct td_chunk {
    td_query queries[TD_CHUNK_QUERIES];
    size_t count, dim;
    float scale;
    uint32_t kv_type;
    const uint32_t *pages[TD_CHUNK_PAGES];      /* where the KV head starts in each */
    const uint32_t *next_pages[TD_PAGES_AHEAD]; /* to prefetch; any may be NULL */
} td_chunk;

/* Writes count x dim outputs and one log-sum-exp a query. */
typedef void td_attend_fn(const td_chunk *chunk, float *restrict out, float *restrict lse);

td_attend_fn td_attend;

/* Makes one head's (out, *lse) the attention over its own tokens and those of the other partial. */
void td_merge_partial(float *restrict out, float *restrict lse, const float *restrict other,
                      float other_lse, size_t dim);

#endif
