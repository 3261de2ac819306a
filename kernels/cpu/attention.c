#include "cpu/attention.h"

#include <math.h>
#include <string.h>

static float attend_head(const td_chunk *chunk, const float *q, float *out)
{
    float scores[TD_CHUNK_TOKENS], token[TD_MAX_HEAD_DIM], max = TD_EMPTY_LSE, total = 0;
    for (size_t t = chunk->begin; t < chunk->end; t++) {
        td_page_load_key(chunk->kv_type, chunk->pages[t / TD_PAGE_TOKENS], t % TD_PAGE_TOKENS,
                         chunk->dim, token);
        float dot = 0;
        for (size_t d = 0; d < chunk->dim; d++)
            dot += q[d] * token[d];
        scores[t] = dot * chunk->scale;
        max = fmaxf(max, scores[t]);
    }

    memset(out, 0, chunk->dim * sizeof(float));
    for (size_t t = chunk->begin; t < chunk->end; t++) {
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

static void attend_c(const td_chunk *chunk, float *restrict out, float *restrict lse)
{
    for (size_t head = 0; head < chunk->heads; head++)
        lse[head] = attend_head(chunk, chunk->q + head * chunk->dim, out + head * chunk->dim);
}

td_attend_fn *td_attend_kernel_for(td_isa isa, size_t dim)
{
#if TD_ARCH_X86_64
    if ((isa & TD_ISA_AVX2) && dim % 8 == 0)
        return td_attend_avx2;
#else
    (void)isa;
    (void)dim;
#endif
    return attend_c;
}

void td_merge_part(float *restrict out, float *restrict lse, const float *restrict other,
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
