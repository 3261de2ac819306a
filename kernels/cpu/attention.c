#include "cpu/attention.h"

#include <math.h>

static size_t key_at(size_t place, size_t d)
{
    return 2 * TD_KEY_WORD(place, d / 2) + d % 2;
}

static size_t value_at(size_t dim, size_t place, size_t d)
{
    return 2 * TD_VALUE_WORD(dim / 2, place, d / 2) + d % 2;
}

void td_page_store(td_f16 *head, size_t place, const float *key, const float *value, size_t dim)
{
    for (size_t d = 0; d < dim; d++) {
        head[key_at(place, d)] = td_f16_from_f32(key[d]);
        head[value_at(dim, place, d)] = td_f16_from_f32(value[d]);
    }
}

static float attend_head(const td_chunk *chunk, const float *q, float *out)
{
    float scores[TD_CHUNK_TOKENS], max = TD_EMPTY_LSE, total = 0;
    for (size_t t = chunk->begin; t < chunk->end; t++) {
        const td_f16 *page = chunk->pages[t / TD_PAGE_TOKENS];
        float dot = 0;
        for (size_t d = 0; d < chunk->dim; d++)
            dot += q[d] * td_f32_from_f16(page[key_at(t % TD_PAGE_TOKENS, d)]);
        scores[t] = dot * chunk->scale;
        max = fmaxf(max, scores[t]);
    }

    memset(out, 0, chunk->dim * sizeof(float));
    for (size_t t = chunk->begin; t < chunk->end; t++) {
        const td_f16 *page = chunk->pages[t / TD_PAGE_TOKENS];
        float weight = expf(scores[t] - max);
        total += weight;
        for (size_t d = 0; d < chunk->dim; d++)
            out[d] += weight * td_f32_from_f16(page[value_at(chunk->dim, t % TD_PAGE_TOKENS, d)]);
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
