#include "cpu/attention.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

static float attend_query(const td_chunk *chunk, const td_query *query, float *out)
{
    float scores[TD_CHUNK_TOKENS], token[TD_MAX_HEAD_DIM], max = TD_EMPTY_LSE, total = 0;
    for (size_t t = query->begin; t < query->end; t++) {
        td_page_load_key(chunk->kv_type, chunk->pages[t / TD_PAGE_TOKENS], t % TD_PAGE_TOKENS,
                         chunk->dim, token);
        float dot = 0;
        for (size_t d = 0; d < chunk->dim; d++)
            dot += query->q[d] * token[d];
        scores[t] = dot * chunk->scale;
        max = fmaxf(max, scores[t]);
    }

    memset(out, 0, chunk->dim * sizeof(float));
    for (size_t t = query->begin; t < query->end; t++) {
        td_page_load_value(chunk->kv_type, chunk->pages[t / TD_PAGE_TOKENS], t % TD_PAGE_TOKENS,
                           chunk->dim, token);
        float weight = expf(scores[t] - max);
        total += weight;
        for (size_t d = 0; d < chunk->dim; d++)
            out[d] += weight * token[d];
    }
    for (size_t d = 0; d < chunk->dim; d++)
        out[d] /= total;
    return max + logf(total);
}

void td_attend(const td_chunk *chunk, float *restrict out, float *restrict lse)
{
    for (size_t i = 0; i < chunk->count; i++)
        lse[i] = attend_query(chunk, &chunk->queries[i], out + i * chunk->dim);
}

void td_merge_partial(float *restrict out, float *restrict lse, const float *restrict other,
                      float other_lse, size_t dim)
{
    const bool is_larger = *lse >= other_lse;
    const float lesser = expf(-fabsf(*lse - other_lse)), total = 1 + lesser;
    const float mine = (is_larger ? 1 : lesser) / total, theirs = (is_larger ? lesser : 1) / total;
    for (size_t d = 0; d < dim; d++)
        out[d] = out[d] * mine + other[d] * theirs;
    *lse = (is_larger ? *lse : other_lse) + logf(total);
}
