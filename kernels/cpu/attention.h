/* Attention of a few query heads over a run of one KV head's pages (abi/page.h). */
#ifndef TD_CPU_ATTENTION_H
#define TD_CPU_ATTENTION_H

#include <stddef.h>

#include "cpu/isa.h"
#include "cpu/page.h"

#define TD_CHUNK_PAGES 16U
#define TD_CHUNK_TOKENS (TD_CHUNK_PAGES * TD_PAGE_TOKENS)
#define TD_CHUNK_MAX_HEADS 4U

typedef struct td_chunk {
    const float *q; /* heads x dim */
    size_t heads, dim;
    float scale;
    uint32_t kv_type;
    const uint32_t *pages[TD_CHUNK_PAGES]; /* where the KV head starts in each */
    size_t begin, end; /* tokens; begin < end. Places outside them may hold anything, even NaN */
} td_chunk;

/* Writes heads x dim outputs and one log-sum-exp a head. Neither allocates nor blocks. */
typedef void td_attend_fn(const td_chunk *chunk, float *restrict out, float *restrict lse);

td_attend_fn *td_attend_kernel_for(td_isa isa, size_t dim);

/* Makes one head's (out, *lse) the attention over its own tokens and those of the other part. */
void td_merge_part(float *restrict out, float *restrict lse, const float *restrict other,
                   float other_lse, size_t dim);

td_attend_fn td_attend_avx2; /* `dim` is a multiple of 8 */

#endif
