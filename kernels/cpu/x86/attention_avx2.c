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

/* These two score the eight tokens from `first` on, and prefetch half a page's keys from `ahead`.
 */
SPECIALISED void score_f16(const td_chunk *chunk, size_t heads, size_t first, const uint32_t *ahead,
                           score_rows scores)
{
    const size_t dim = chunk->dim;
    const uint32_t *keys = chunk->pages[first / PAGE] + TD_KEY_WORD(first % PAGE, 0);
    __m256 sums[TD_CHUNK_MAX_HEADS][2] = {{{0}}};
    for (size_t d = 0; d < dim; d += 2, keys += PAGE, ahead += PAGE / 2) {
        __builtin_prefetch(ahead);
        __m256 low = load_f16(keys), high = load_f16(keys + 4);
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

/* Signed byte `index` of each lane, times 2^24. */
SPECIALISED __m256 top_byte(__m256i words, size_t index)
{
    words = _mm256_slli_epi32(words, (int)(24 - 8 * index));
    return _mm256_cvtepi32_ps(index ? _mm256_and_si256(words, _mm256_set1_epi32(~0xffffff))
                                    : words);
}

SPECIALISED void score_q8_0(const td_chunk *chunk, size_t heads, size_t first,
                            const uint32_t *ahead, score_rows scores)
{
    const size_t dim = chunk->dim;
    const uint32_t *keys = chunk->pages[first / PAGE] + TD_KEY_WORD(first % PAGE, 0);
    const uint32_t *scales = chunk->pages[first / PAGE] + TD_SCALE_WORD(dim / 4, first % PAGE, 0);
    __m256 totals[TD_CHUNK_MAX_HEADS] = {{0}};
    for (size_t d = 0; d < dim; scales += PAGE) {
        __m256 sums[TD_CHUNK_MAX_HEADS][2] = {{{0}}};
        for (size_t end = TD_MIN(d + TD_KV_BLOCK, dim); d < end;
             d += 4, keys += PAGE, ahead += PAGE / 2) {
            __builtin_prefetch(ahead);
            UNROLLED
            for (size_t i = 0; i < 4 * heads; i++) {
                size_t byte = i / heads, head = i % heads;
                sums[head][byte % 2] = _mm256_fmadd_ps(
                    top_byte(load_256(keys), byte), _mm256_set1_ps(chunk->q[head * dim + d + byte]),
                    sums[head][byte % 2]);
            }
        }
        __m256 scale = _mm256_mul_ps(_mm256_castsi256_ps(_mm256_slli_epi32(load_256(scales), 16)),
                                     _mm256_set1_ps(chunk->scale * 0x1p-24F));
        UNROLLED
        for (size_t head = 0; head < heads; head++)
            totals[head] =
                _mm256_fmadd_ps(_mm256_add_ps(sums[head][0], sums[head][1]), scale, totals[head]);
    }
    UNROLLED
    for (size_t head = 0; head < heads; head++)
        _mm256_storeu_ps(&scores[head][first], totals[head]);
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

/* Places [begin, end) of one page, and what each head multiplies their stored values by. */
typedef struct page_span {
    const uint32_t *page, *next_values;
    size_t begin, end;
    const float *weights[TD_CHUNK_MAX_HEADS];
} page_span;

/* Adds the span to `vectors` x 8 dimensions of the outputs, from `d` on. */
SPECIALISED void blend(uint32_t type, size_t dim, size_t heads, size_t vectors,
                       const page_span *span, size_t d, float *out)
{
    const size_t bundles = TD_KV_BUNDLES(type, dim), vector_words = TD_KV_BUNDLES(type, (size_t)8);
    const uint32_t *values = span->page + TD_VALUE_WORD(bundles, span->begin, d / 8 * vector_words);
    const uint32_t *ahead = span->next_values + d / 8 * vector_words * PAGE;
    __m256 sums[TD_CHUNK_MAX_HEADS * 2];
    UNROLLED
    for (size_t i = 0; i < heads * vectors; i++)
        sums[i] = _mm256_loadu_ps(out + i / vectors * dim + d + i % vectors * 8);
    for (size_t t = span->begin; t < span->end;
         t++, values += bundles, ahead += vectors * vector_words) {
        __builtin_prefetch(ahead);
        UNROLLED
        for (size_t i = 0; i < heads * vectors; i++) {
            const uint32_t *from = values + i % vectors * vector_words;
            sums[i] = _mm256_fmadd_ps(type == TD_KV_F16 ? load_f16(from) : load_i8(from),
                                      _mm256_set1_ps(span->weights[i / vectors][t]), sums[i]);
        }
    }
    UNROLLED
    for (size_t i = 0; i < heads * vectors; i++)
        _mm256_storeu_ps(out + i / vectors * dim + d + i % vectors * 8, sums[i]);
}

/* Multiplies the weights of a span's tokens by the value scales at `scales`. */
SPECIALISED void scale_weights(const page_span *span, const uint32_t *scales, const float *weights,
                               float *out)
{
    for (size_t t = span->begin / 8 * 8; t < span->end; t += 8) {
        __m256i scale = _mm256_and_si256(load_256(scales + t), _mm256_set1_epi32(~0xffff));
        _mm256_storeu_ps(out + t,
                         _mm256_mul_ps(_mm256_loadu_ps(weights + t), _mm256_castsi256_ps(scale)));
    }
}

SPECIALISED void blend_page(uint32_t type, const td_chunk *chunk, size_t heads, size_t page,
                            score_rows weights, float *out)
{
    const size_t dim = chunk->dim, bundles = TD_KV_BUNDLES(type, dim), first = page * PAGE;
    page_span span = {
        .page = chunk->pages[page],
        .next_values =
            chunk->pages[page + (first + PAGE < chunk->end)] + TD_VALUE_WORD(bundles, 0, 0),
        .begin = TD_SUB_OR_ZERO(chunk->begin, first),
        .end = TD_MIN(chunk->end - first, PAGE),
    };
    float scaled[TD_CHUNK_MAX_HEADS][PAGE];
    for (size_t head = 0; head < heads; head++)
        span.weights[head] = type == TD_KV_F16 ? weights[head] + first : scaled[head];

    for (size_t d = 0; d < dim; d += 16) {
        for (size_t head = 0; type == TD_KV_Q8_0 && d % TD_KV_BLOCK == 0 && head < heads; head++)
            scale_weights(&span, span.page + TD_SCALE_WORD(bundles, 0, d / TD_KV_BLOCK),
                          weights[head] + first, scaled[head]);
        if (d + 16 <= dim)
            blend(type, dim, heads, 2, &span, d, out);
        else
            blend(type, dim, heads, 1, &span, d, out);
    }
}

SPECIALISED void attend(uint32_t type, const td_chunk *chunk, size_t heads, float *out, float *lse)
{
    const size_t dim = chunk->dim, bundles = TD_KV_BUNDLES(type, dim);
    const size_t first_page = chunk->begin / PAGE, last_page = (chunk->end - 1) / PAGE;
    score_rows scores;

    for (size_t t = chunk->begin / 8 * 8; t < chunk->end; t += 8) {
        const uint32_t *next = t / PAGE < last_page
                                   ? chunk->pages[t / PAGE + 1]
                                   : chunk->pages[first_page] + TD_VALUE_WORD(bundles, 0, 0);
        for (size_t block = 0; t / PAGE < last_page && block < TD_KV_BLOCKS(type, dim); block++)
            __builtin_prefetch(next + TD_SCALE_WORD(bundles, t % PAGE, block));
        if (type == TD_KV_F16)
            score_f16(chunk, heads, t, next + t % PAGE * bundles, scores);
        else
            score_q8_0(chunk, heads, t, next + t % PAGE * bundles, scores);
    }
    for (size_t head = 0; head < heads; head++)
        lse[head] = softmax(scores[head], chunk->begin, chunk->end);

    memset(out, 0, heads * dim * sizeof(float));
    for (size_t page = first_page; page <= last_page; page++)
        blend_page(type, chunk, heads, page, scores, out);
}

SPECIALISED void attend_type(uint32_t type, const td_chunk *chunk, float *out, float *lse)
{
    if (chunk->heads == 1)
        attend(type, chunk, 1, out, lse);
    else if (chunk->heads == 2)
        attend(type, chunk, 2, out, lse);
    else if (chunk->heads == 3)
        attend(type, chunk, 3, out, lse);
    else
        attend(type, chunk, 4, out, lse);
}

void td_attend_avx2(const td_chunk *chunk, float *restrict out, float *restrict lse)
{
    if (chunk->kv_type == TD_KV_F16)
        attend_type(TD_KV_F16, chunk, out, lse);
    else
        attend_type(TD_KV_Q8_0, chunk, out, lse);
}
