/* The kernels of cpu/row.h. */
#ifndef TD_CPU_VECTOR_ROW_H
#define TD_CPU_VECTOR_ROW_H

#include "abi/noise.h"
#include "abi/table.h"
#include "cpu/vector/functions.h"

static void norm(const float *in, const float *weight, size_t width, float epsilon, float *out)
{
    floats sums = {0};
    for (size_t i = 0; i + LANES <= width; i += LANES)
        sums = fma_floats(load_floats(in + i), load_floats(in + i), sums);
    float squares = reduce_sum(sums);
    if (width % LANES || !isfinite(squares)) {
        td_rms_norm(in, weight, width, epsilon, out); /* which sums in f64 */
        return;
    }
    float scale = 1 / sqrtf(squares / (float)width + epsilon);
    for (size_t i = 0; i < width; i += LANES) {
        floats normed = load_floats(in + i) * scale;
        store_floats(out + i, weight ? normed * load_floats(weight + i) : normed);
    }
}

static void layer_norm(const float *in, const float *delta, const float *weight, const float *shift,
                       size_t width, float epsilon, float *restrict out)
{
    if (width % LANES) {
        td_layer_norm(in, delta, weight, shift, width, epsilon, out);
        return;
    }
    floats totals = {0};
    for (size_t i = 0; i < width; i += LANES) {
        floats sum = load_floats(in + i) + load_floats(delta + i);
        store_floats(out + i, sum);
        totals += sum;
    }
    const float mean = reduce_sum(totals) / (float)width;
    for (size_t i = 0; i < width; i += LANES)
        store_floats(out + i, load_floats(out + i) - mean);
    norm(out, weight, width, epsilon, out);
    for (size_t i = 0; i < width; i += LANES)
        store_floats(out + i, load_floats(out + i) + load_floats(shift + i));
}

static void gate(float *restrict x, const float *restrict y, size_t count, bool is_gelu)
{
    const td_unary unary = is_gelu ? TD_UNARY_GELU : TD_UNARY_SILU;
    for (size_t i = 0; i < count; i += LANES)
        store_floats(x + i, unary_at(unary, load_floats(x + i)) * load_floats(y + i));
}

/* The next LANES of x, with -infinity past its end. */
SPECIALISED floats load_padded(const float *x, size_t at, size_t count)
{
    if (at + LANES <= count)
        return load_floats(x + at);
    float tail[LANES];
    for (size_t i = 0; i < LANES; i++)
        tail[i] = at + i < count ? x[at + i] : -INFINITY;
    return load_floats(tail);
}

static float largest_of(const float *x, size_t count)
{
    floats maxes = splat(-INFINITY);
    for (size_t i = 0; i < count; i += LANES)
        maxes = max_floats(maxes, load_padded(x, i, count));
    return reduce_max(maxes);
}

static double exp_sum(const float *x, size_t count, float largest, float temperature)
{
    double total = 0;
    for (size_t i = 0; i < count;) {
        floats sums = {0}; /* of few terms, so that small ones are not lost */
        for (size_t end = TD_MIN(i + 32 * LANES, count); i < end; i += LANES)
            sums += exp_negative((load_padded(x, i, count) - largest) / temperature);
        total += reduce_sum(sums);
    }
    return total;
}

static size_t find(const float *x, size_t from, size_t count, float floor)
{
    while (from + LANES <= count && !any(load_floats(x + from) >= floor))
        from += LANES;
    return td_find(x, from, count, floor);
}

/* td_mix_u32(). */
SPECIALISED words mix(words x)
{
    x = (x ^ (x >> 16)) * 0x7feb352dU;
    x = (x ^ (x >> 15)) * 0x846ca68bU;
    return x ^ (x >> 16);
}

/* At least td_gumbel(), which is below -log(u). A float's bits, read as a number, are never above
 * its biased logarithm. */
SPECIALISED floats noise_bound(uint32_t key_low, uint32_t key_high, uint32_t first)
{
    words bits = mix(mix((first + lane_numbers()) ^ key_low) + key_high);
    floats u = to_floats((ints)(bits >> 1)) + 0.25F; /* times 2^31 */
    return (127 + 31.01F - to_floats((ints)u) * 0x1p-23F) * 0.693147181F;
}

/* Few tokens could beat the best so far with the most noise that they can have, and only those get
 * their exact noise. So the draw is the scalar one. */
static uint32_t sample(const float *logits, uint32_t vocab, float temperature, uint32_t key_low,
                       uint32_t key_high)
{
    uint32_t best = 0;
    float best_score = -INFINITY;
    for (uint32_t first = 0; first < vocab; first += LANES) {
        floats x = load_padded(logits, first, vocab), bound = x;
        if (temperature > 0)
            bound += temperature * noise_bound(key_low, key_high, first);
        if (!any((bound > best_score) | ~(x > -INFINITY)) && best_score < INFINITY)
            continue;
        for (uint32_t token = first; token < TD_MIN(first + LANES, vocab); token++) {
            float score = logits[token];
            if (!isfinite(score))
                return TD_NONE;
            if (temperature > 0)
                score += temperature * td_gumbel(key_low, key_high, token);
            best = score > best_score ? token : best;
            best_score = TD_MAX(score, best_score);
        }
    }
    return best;
}

#endif
