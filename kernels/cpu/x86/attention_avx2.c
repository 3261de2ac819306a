/* Each page is read once for all the query heads, while the next one is prefetched. */
#include <math.h>

#include "base/arith.h"
#include "cpu/attention.h"
#include "cpu/x86/avx2.h"

#define PAGE ((size_t)TD_PAGE_TOKENS)

typedef float score_rows[TD_CHUNK_MAX_HEADS][TD_CHUNK_TOKENS];

/* e^x for x <= 0, to about 2e-7: 2^n times a Taylor polynomial of the remainder. */
SPECIALISED __m256 exp_negative(__m256 x)
{
    static const float terms[] = {1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1, 1};
    const __m256 floor = _mm256_set1_ps(-60); /* below it, products would be slow subnormals */
    __m256 vanishes = _mm256_cmp_ps(x, floor, _CMP_LT_OQ);
    x = _mm256_max_ps(floor, x); /* in this order a NaN stays */

    __m256i n = _mm256_cvtps_epi32(_mm256_mul_ps(x, _mm256_set1_ps(1.44269504F)));
    __m256 rest = _mm256_fnmadd_ps(_mm256_cvtepi32_ps(n), _mm256_set1_ps(0.693147181F), x);
    __m256 sum = _mm256_set1_ps(1 / 720.0F);
    UNROLLED
    for (size_t i = 0; i < TD_COUNT(terms); i++)
        sum = _mm256_fmadd_ps(sum, rest, _mm256_set1_ps(terms[i]));
    __m256i power = _mm256_slli_epi32(_mm256_add_epi32(n, _mm256_set1_epi32(127)), 23);
    return _mm256_andnot_ps(vanishes, _mm256_mul_ps(sum, _mm256_castsi256_ps(power)));
}

/* Scores eight tokens, and prefetches half a page's keys from `ahead`. */
SPECIALISED void score_eight(const td_chunk *chunk, size_t heads, size_t first, const td_f16 *ahead,
                             score_rows scores)
{
    const size_t dim = chunk->dim;
    const td_f16 *keys = chunk->pages[first / PAGE] + 2 * TD_KEY_WORD(first % PAGE, 0);
    __m256 sums[TD_CHUNK_MAX_HEADS][2] = {{{0}}};
    for (size_t d = 0; d < dim; d += 2, keys += 2 * PAGE, ahead += PAGE) {
        __builtin_prefetch(ahead);
        __m256 low = load_f16(keys), high = load_f16(keys + 8);
        UNROLLED
        for (size_t head = 0; head < heads; head++) {
            __m256 q = broadcast_pair(chunk->q + head * dim + d);
            sums[head][0] = _mm256_fmadd_ps(low, q, sums[head][0]);
            sums[head][1] = _mm256_fmadd_ps(high, q, sums[head][1]);
        }
    }
    UNROLLED
    for (size_t head = 0; head < heads; head++) {
        __m256 dots = add_pairs(sums[head][0], sums[head][1]);
        _mm256_storeu_ps(&scores[head][first], _mm256_mul_ps(dots, _mm256_set1_ps(chunk->scale)));
    }
}

/* Turns scores into weights that sum to 1, and returns the log-sum-exp. */
static float softmax(float *scores, size_t begin, size_t end)
{
    size_t first = begin / 8 * 8, last = TD_ROUND_UP(end, 8);
    for (size_t t = first; t < begin; t++)
        scores[t] = -INFINITY;
    for (size_t t = end; t < last; t++)
        scores[t] = -INFINITY;

    __m256 maxes = _mm256_set1_ps(TD_EMPTY_LSE), totals = _mm256_setzero_ps();
    for (size_t t = first; t < last; t += 8)
        maxes = _mm256_max_ps(maxes, _mm256_loadu_ps(scores + t));
    float max = reduce_max(maxes);
    for (size_t t = first; t < last; t += 8) {
        __m256 weights =
            exp_negative(_mm256_sub_ps(_mm256_loadu_ps(scores + t), _mm256_set1_ps(max)));
        _mm256_storeu_ps(scores + t, weights);
        totals = _mm256_add_ps(totals, weights);
    }
    float total = reduce_sum(totals);
    __m256 inverse = _mm256_set1_ps(1 / total);
    for (size_t t = first; t < last; t += 8)
        _mm256_storeu_ps(scores + t, _mm256_mul_ps(_mm256_loadu_ps(scores + t), inverse));
    return max + logf(total);
}

/* Adds tokens [begin, end) of one page to `vectors` x 8 dimensions of the outputs, from `d` on. */
SPECIALISED void blend(const td_chunk *chunk, size_t heads, size_t vectors, size_t begin,
                       size_t end, size_t d, const td_f16 *ahead, score_rows weights, float *out)
{
    const size_t dim = chunk->dim;
    const td_f16 *values =
        chunk->pages[begin / PAGE] + 2 * TD_VALUE_WORD(dim / 2, begin % PAGE, 0) + d;
    __m256 sums[TD_CHUNK_MAX_HEADS * 2];
    UNROLLED
    for (size_t i = 0; i < heads * vectors; i++)
        sums[i] = _mm256_loadu_ps(out + i / vectors * dim + d + i % vectors * 8);
    for (size_t t = begin; t < end; t++, values += dim, ahead += 8 * vectors) {
        __builtin_prefetch(ahead);
        UNROLLED
        for (size_t i = 0; i < heads * vectors; i++)
            sums[i] = _mm256_fmadd_ps(load_f16(values + i % vectors * 8),
                                      _mm256_set1_ps(weights[i / vectors][t]), sums[i]);
    }
    UNROLLED
    for (size_t i = 0; i < heads * vectors; i++)
        _mm256_storeu_ps(out + i / vectors * dim + d + i % vectors * 8, sums[i]);
}

SPECIALISED void attend(const td_chunk *chunk, size_t heads, float *out, float *lse)
{
    const size_t dim = chunk->dim, values_at = PAGE * dim;
    const size_t first_page = chunk->begin / PAGE, last_page = (chunk->end - 1) / PAGE;
    score_rows scores;

    for (size_t t = chunk->begin / 8 * 8; t < chunk->end; t += 8) {
        const td_f16 *next = t / PAGE < last_page ? chunk->pages[t / PAGE + 1]
                                                  : chunk->pages[first_page] + values_at;
        score_eight(chunk, heads, t, next + t % PAGE * dim, scores);
    }
    for (size_t head = 0; head < heads; head++)
        lse[head] = softmax(scores[head], chunk->begin, chunk->end);

    memset(out, 0, heads * dim * sizeof(float));
    for (size_t page = first_page; page <= last_page; page++) {
        size_t begin = TD_MAX(chunk->begin, page * PAGE),
               end = TD_MIN(chunk->end, (page + 1) * PAGE);
        const td_f16 *next = chunk->pages[TD_MIN(page + 1, last_page)] + values_at;
        size_t d = 0;
        for (; d + 16 <= dim; d += 16)
            blend(chunk, heads, 2, begin, end, d, next + d * PAGE, scores, out);
        if (d < dim)
            blend(chunk, heads, 1, begin, end, d, next + d * PAGE, scores, out);
    }
}

void td_attend_avx2(const td_chunk *chunk, float *restrict out, float *restrict lse)
{
    if (chunk->heads == 1)
        attend(chunk, 1, out, lse);
    else if (chunk->heads == 2)
        attend(chunk, 2, out, lse);
    else if (chunk->heads == 3)
        attend(chunk, 3, out, lse);
    else
        attend(chunk, 4, out, lse);
}
