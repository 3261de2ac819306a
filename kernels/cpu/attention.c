#include "cpu/attention.h"

#include <math.h>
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
    float max = fmaxf(*lse, other_lse);
    float mine = expf(*lse - max), theirs = expf(other_lse - max), total = mine + theirs;
    mine /= total;
    theirs /= total;
    for (size_t d = 0; d < dim; d++)
        out[d] = out[d] * mine + other[d] * theirs;
    *lse = max + logf(total);
}
