/* Each page is read from memory once for all the queries, while later ones are prefetched. Up to
 * four queries at a time, a *quartet*, share the conversion of its elements. A query's sums take
 * the same steps however it is grouped: tokens outside its own range add exact zeros. */
#ifndef TD_CPU_VECTOR_ATTENTION_H
#define TD_CPU_VECTOR_ATTENTION_H

#include "cpu/vector/exp.h"

#define PAGE ((size_t)TD_PAGE_TOKENS)
#define QUARTET 4U
#define LINE_WORDS 16U

typedef float score_row[TD_CHUNK_TOKENS];

/* One page's work for one quartet. */
typedef struct visit {
    const uint32_t *page;
    const uint32_t *ahead[TD_PAGES_AHEAD]; /* what to prefetch, in turn */
    size_t dim;
    size_t first, begin, end; /* the page's first token; the places that any query wants */
    const td_query *queries;
    score_row *scores;
    float *out;
} visit;

/* Prefetches as many words as the caller reads. */
SPECIALISED void fetch_ahead(visit *at, size_t count)
{
    UNROLLED
    for (size_t done = 0; done < count; done += LINE_WORDS) {
        const uint32_t *next = at->ahead[0];
        __builtin_prefetch(next);
        UNROLLED
        for (size_t i = 1; i < TD_PAGES_AHEAD; i++)
            at->ahead[i - 1] = at->ahead[i];
        at->ahead[TD_PAGES_AHEAD - 1] = next + TD_MIN(count, LINE_WORDS);
    }
}

/* Vectors that are converted together before any is multiplied. Zen 1 is an eighth slower if the
 * two kinds of instruction alternate. */
#define BATCH 4U

/* Vectors of sums for each of `count` queries. */
SPECIALISED size_t vectors_for(size_t count, size_t most)
{
    size_t vectors = BATCH * count + BATCH + QUARTET <= REGISTERS ? BATCH : BATCH / 2;
    return TD_MIN(vectors, most);
}

/* Conversion leaves a bundle's two dimensions side by side, so a token has two sums at first. */
SPECIALISED void score_f16(visit *at, size_t count)
{
    const size_t vectors = vectors_for(count, 2 * PAGE / LANES), tokens = vectors * LANES / 2;
    const size_t steps = BATCH / vectors;
    for (size_t token = 0; token < PAGE; token += tokens) {
        const uint32_t *keys = at->page + TD_KEY_WORD(token, 0);
        floats sums[QUARTET * BATCH] = {{0}};
        for (size_t d = 0; d < at->dim; d += 2 * steps, keys += steps * PAGE) {
            floats batch[BATCH];
            fetch_ahead(at, steps * tokens);
            UNROLLED
            for (size_t n = 0; n < BATCH; n++)
                batch[n] = load_f16(keys + n / vectors * PAGE + n % vectors * LANES / 2);
            hold_four(batch);
            UNROLLED
            for (size_t n = 0; n < BATCH * count; n++) {
                size_t step = n / (count * vectors), sum = n % (count * vectors);
                sums[sum] =
                    fma_floats(batch[step * vectors + sum % vectors],
                               splat_pair(at->queries[sum / vectors].q + d + 2 * step), sums[sum]);
            }
        }
        UNROLLED
        for (size_t i = 0; i < count * vectors; i += 2)
            store_floats(at->scores[i / vectors] + at->first + token + i % vectors * LANES / 2,
                         add_pairs(sums[i], sums[i + 1]));
    }
}

/* Signed byte `index` of each word, times 2^24. */
SPECIALISED floats top_byte(words bundle, size_t index)
{
    return to_floats((ints)(bundle << (int)(24 - 8 * index) & ~0xffffffU));
}

/* One block of dimensions, from `d` on. */
SPECIALISED void score_block(visit *at, size_t count, size_t vectors, size_t token, size_t d)
{
    const uint32_t *scales = at->page + TD_SCALE_WORD(at->dim / 4, token, d / TD_KV_BLOCK);
    const bool is_first = d == 0;
    floats sums[MAX_SUMS] = {{0}};
    for (size_t end = TD_MIN(d + TD_KV_BLOCK, at->dim); d < end; d += 4) {
        fetch_ahead(at, vectors * LANES);
        UNROLLED
        for (size_t n = 0; n < 4 * vectors; n++) {
            size_t byte = n / vectors, v = n % vectors;
            floats key =
                top_byte(load_words(at->page + TD_KEY_WORD(token + v * LANES, d / 4)), byte);
            UNROLLED
            for (size_t i = 0; i < count; i++)
                sums[i * vectors + v] =
                    fma_floats(key, splat(at->queries[i].q[d + byte]), sums[i * vectors + v]);
        }
    }
    UNROLLED
    for (size_t i = 0; i < count * vectors; i++) {
        float *score = at->scores[i / vectors] + at->first + token + i % vectors * LANES;
        floats scale = (floats)(load_words(scales + i % vectors * LANES) << 16) * 0x1p-24F;
        store_floats(score, fma_floats(sums[i], scale, is_first ? splat(0) : load_floats(score)));
    }
}

SPECIALISED void score_q8_0(visit *at, size_t count)
{
    const size_t vectors = vectors_for(count, PAGE / LANES);
    for (size_t token = 0; token < PAGE; token += vectors * LANES) {
        for (size_t d = 0; d < at->dim; d += TD_KV_BLOCK)
            score_block(at, count, vectors, token, d);
    }
}

/* Turns the scores of whole pages [first, end) into weights, and returns their sum. */
static float weigh(float *scores, size_t first, size_t end, const td_query *query, float scale,
                   float *lse)
{
    floats maxes = splat(TD_EMPTY_LSE), totals = {0};
    for (size_t t = first; t < end; t += LANES) {
        floats score = load_floats(scores + t) * scale;
        if (t < query->begin || t + LANES > query->end) {
            words offset = lane_numbers() + (uint32_t)(t - query->begin);
            score = choose(offset < (uint32_t)(query->end - query->begin), score, splat(-INFINITY));
        }
        store_floats(scores + t, score);
        maxes = max_floats(maxes, score);
    }
    float max = reduce_max(maxes);
    for (size_t t = first; t < end; t += LANES) {
        floats weights = exp_negative(load_floats(scores + t) - max);
        store_floats(scores + t, weights);
        totals += weights;
    }
    float total = reduce_sum(totals);
    *lse = max + logf(total);
    return total;
}

/* Adds `steps` tokens' values, which start `pitch` words apart, times their weights. */
SPECIALISED void blend_tokens(uint32_t type, size_t count, size_t vectors, size_t steps,
                              const uint32_t *values, size_t pitch, const float *weights,
                              size_t weights_pitch, floats *sums)
{
    floats batch[BATCH];
    UNROLLED
    for (size_t n = 0; n < steps * vectors; n++) {
        const uint32_t *from =
            values + n / vectors * pitch + n % vectors * TD_KV_BUNDLES(type, (size_t)LANES);
        batch[n] = type == TD_KV_F16 ? load_f16(from) : to_floats(load_i8(from));
    }
    if (steps * vectors == BATCH)
        hold_four(batch);
    UNROLLED
    for (size_t n = 0; n < steps * count * vectors; n++) {
        size_t step = n / (count * vectors), sum = n % (count * vectors);
        sums[sum] = fma_floats(batch[step * vectors + sum % vectors],
                               splat(weights[sum / vectors * weights_pitch + step]), sums[sum]);
    }
}

/* Adds the page's values to `vectors` x LANES dimensions of the outputs, from `d` on. With Q8_0
 * those are in one block, whose scales go into the weights. */
SPECIALISED void blend_part(uint32_t type, visit *at, size_t count, size_t vectors, size_t d)
{
    const size_t bundles = TD_KV_BUNDLES(type, at->dim),
                 width = TD_KV_BUNDLES(type, vectors * LANES);
    const size_t steps = vectors > 1 ? BATCH / vectors : 1,
                 scaled_count = type == TD_KV_F16 ? 0 : count * PAGE;
    float scaled[QUARTET * PAGE];
    UNROLLED
    for (size_t n = 0; n < scaled_count; n += LANES) {
        words scales = load_words(at->page + TD_SCALE_WORD(bundles, n % PAGE, d / TD_KV_BLOCK));
        store_floats(scaled + n, load_floats(at->scores[n / PAGE] + at->first + n % PAGE) *
                                     (floats)(scales & ~0xffffU));
    }
    const float *weights = type == TD_KV_F16 ? (const float *)at->scores + at->first : scaled;
    const size_t pitch = type == TD_KV_F16 ? TD_CHUNK_TOKENS : PAGE;

    floats sums[QUARTET * BATCH];
    UNROLLED
    for (size_t i = 0; i < count * vectors; i++)
        sums[i] = load_floats(at->out + i / vectors * at->dim + d + i % vectors * LANES);
    const uint32_t *values = at->page + TD_VALUE_WORD(bundles, at->begin, TD_KV_BUNDLES(type, d));
    size_t t = at->begin;
    for (; t + steps <= at->end; t += steps, values += steps * bundles) {
        fetch_ahead(at, steps * width);
        blend_tokens(type, count, vectors, steps, values, bundles, weights + t, pitch, sums);
    }
    if (steps > 1 && t < at->end)
        blend_tokens(type, count, vectors, 1, values, bundles, weights + t, pitch, sums);
    UNROLLED
    for (size_t i = 0; i < count * vectors; i++)
        store_floats(at->out + i / vectors * at->dim + d + i % vectors * LANES, sums[i]);
}

SPECIALISED void blend(uint32_t type, visit *at, size_t count)
{
    const size_t vectors = vectors_for(count, type == TD_KV_F16 ? BATCH : TD_KV_BLOCK / LANES);
    size_t d = 0;
    for (; d + vectors * LANES <= at->dim; d += vectors * LANES)
        blend_part(type, at, count, vectors, d);
    for (; d < at->dim; d += LANES)
        blend_part(type, at, count, 1, d);
}

SPECIALISED void visit_as(uint32_t type, bool is_values, visit at, size_t count)
{
    if (is_values)
        blend(type, &at, count);
    else if (type == TD_KV_F16)
        score_f16(&at, count);
    else
        score_q8_0(&at, count);
}

/* Takes the queries in quartets of nearly equal size. */
SPECIALISED void visit_page(uint32_t type, bool is_values, visit at, size_t left)
{
    while (left > 0) {
        size_t count = left <= QUARTET ? left : TD_MIN((left + 1) / 2, QUARTET);
        if (count == 1)
            visit_as(type, is_values, at, 1);
        else if (count == 2)
            visit_as(type, is_values, at, 2);
        else if (count == 3)
            visit_as(type, is_values, at, 3);
        else
            visit_as(type, is_values, at, 4);
        at.queries += count;
        at.scores += count;
        at.out += count * at.dim;
        left -= count;
    }
}

/* In the order of reading: the keys of pages [first, end), their values, and the next
 * chunk's keys. */
SPECIALISED void list_regions(const td_chunk *chunk, size_t first, size_t end, size_t region_words,
                              const uint32_t **regions)
{
    for (size_t i = 0; i < end - first; i++) {
        regions[i] = chunk->pages[first + i];
        regions[end - first + i] = chunk->pages[first + i] + region_words;
    }
    for (size_t i = 0; i < TD_PAGES_AHEAD; i++)
        regions[2 * (end - first) + i] =
            chunk->next_pages[i] ? chunk->next_pages[i] : chunk->pages[first];
}

/* A core fetches several places faster than one. So a visit prefetches a part of each of the next
 * regions: the last part of the nearest, and the first of the farthest. */
SPECIALISED void aim(visit *at, const uint32_t *const *next, size_t region_words)
{
    UNROLLED
    for (size_t i = 0; i < TD_PAGES_AHEAD; i++)
        at->ahead[i] = next[TD_PAGES_AHEAD - 1 - i] + i * (region_words / TD_PAGES_AHEAD);
}

SPECIALISED void attend_as(uint32_t type, const td_chunk *chunk, float *out, float *lse)
{
    const size_t dim = chunk->dim, bundles = TD_KV_BUNDLES(type, dim);
    const size_t begin = chunk->queries[0].begin, end = chunk->queries[chunk->count - 1].end;
    const size_t first = begin / PAGE, last = (end - 1) / PAGE,
                 region_words = TD_VALUE_WORD(bundles, 0, 0);
    const uint32_t *regions[2 * TD_CHUNK_PAGES + TD_PAGES_AHEAD], **next = regions;
    _Alignas(64) score_row scores[TD_CHUNK_QUERIES];
    float totals[TD_CHUNK_QUERIES];
    visit at = {.dim = dim, .queries = chunk->queries, .scores = scores, .out = out};
    list_regions(chunk, first, last + 1, region_words, regions);

    for (size_t page = first; page <= last; page++) {
        at.page = chunk->pages[page];
        aim(&at, ++next, region_words);
        at.first = page * PAGE;
        for (size_t block = 0; page + 2 <= last && block < TD_KV_BLOCKS(type, dim); block++)
            __builtin_prefetch(chunk->pages[page + 2] + TD_SCALE_WORD(bundles, 0, block));
        visit_page(type, false, at, chunk->count);
    }
    for (size_t i = 0; i < chunk->count; i++)
        totals[i] = weigh(scores[i], first * PAGE, (last + 1) * PAGE, &chunk->queries[i],
                          chunk->scale, &lse[i]);

    memset(out, 0, chunk->count * dim * sizeof(float));
    for (size_t page = first; page <= last; page++) {
        at.page = chunk->pages[page];
        aim(&at, ++next, region_words);
        at.first = page * PAGE;
        at.begin = TD_SUB_OR_ZERO(begin, at.first);
        at.end = TD_MIN(end - at.first, PAGE);
        visit_page(type, true, at, chunk->count);
    }
    for (size_t i = 0; i < chunk->count; i++) {
        for (float *x = out + i * dim; x < out + (i + 1) * dim; x += LANES)
            store_floats(x, load_floats(x) * (1 / totals[i]));
    }
}

static void attend(const td_chunk *chunk, float *restrict out, float *restrict lse)
{
    if (chunk->kv_type == TD_KV_F16)
        attend_as(TD_KV_F16, chunk, out, lse);
    else
        attend_as(TD_KV_Q8_0, chunk, out, lse);
}

static td_attend_fn *attend_for(size_t dim)
{
    return dim % LANES == 0 ? attend : NARROWER_KERNELS.attend_for(dim);
}

#endif
