#include "cpu/page.h"

#include <math.h>

#include "base/arith.h"
#include "base/half.h"

/* The largest magnitude as bits, where NaN is above every number. */
static uint32_t largest_bits(const float *x, size_t count)
{
    uint32_t largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = TD_MAX(largest, td_f32_bits(x[i]) & 0x7fffffffU);
    return largest;
}

/* Writes up to a block of `x` as bundles `pitch` words apart, and returns their bf16 scale. A
 * `largest` of 0 writes zeros. */
static uint32_t store_block(const float *x, size_t count, uint32_t largest, uint32_t *words,
                            size_t pitch)
{
    int8_t q[TD_KV_BLOCK] = {0};
    uint32_t scale = 0;
    if (td_f32_from_bits(largest) >= TD_KV_SMALLEST_MAX) {
        /* Rounded up, so that no element exceeds 127 steps. */
        scale = (td_f32_bits(td_f32_from_bits(largest) / 127) + 0xffffU) >> 16;
        float inverse = 1 / td_f32_from_bf16((uint16_t)scale);
        for (size_t i = 0; i < count; i++)
            q[i] = (int8_t)(x[i] * inverse + copysignf(0.5F, x[i]));
    }
    for (size_t i = 0; i < count; i += 4)
        memcpy(words + i / 4 * pitch, q + i, 4);
    return scale;
}

static void store_q8_0(uint32_t *head, size_t place, const float *key, const float *value,
                       size_t dim)
{
    const size_t bundles = TD_KV_BUNDLES(TD_KV_Q8_0, dim);
    for (size_t d = 0; d < dim; d += TD_KV_BLOCK) {
        size_t count = TD_MIN(TD_KV_BLOCK, dim - d);
        uint32_t of_key = largest_bits(key + d, count), of_value = largest_bits(value + d, count);
        uint32_t scales = 0;
        if (TD_MAX(of_key, of_value) >= TD_Q8_0_LIMIT_BITS) {
            of_key = of_value = 0;
            scales = TD_SPOILT_SCALES;
        }
        uint32_t *keys = head + TD_KEY_WORD(place, d / 4);
        uint32_t *values = head + TD_VALUE_WORD(bundles, place, d / 4);
        scales |= store_block(key + d, count, of_key, keys, TD_PAGE_TOKENS);
        scales |= store_block(value + d, count, of_value, values, 1) << 16;
        head[TD_SCALE_WORD(bundles, place, d / TD_KV_BLOCK)] = scales;
    }
}

static uint32_t pack_f16(const float *pair)
{
    return td_f16_from_f32(pair[0]) | (uint32_t)td_f16_from_f32(pair[1]) << 16;
}

static void store_f16(uint32_t *head, size_t place, const float *key, const float *value,
                      size_t dim)
{
    const size_t bundles = TD_KV_BUNDLES(TD_KV_F16, dim);
    for (size_t i = 0; i < bundles; i++, key += 2, value += 2) {
        bool fits =
            largest_bits(key, 2) < TD_F16_LIMIT_BITS && largest_bits(value, 2) < TD_F16_LIMIT_BITS;
        head[TD_KEY_WORD(place, i)] = fits ? pack_f16(key) : TD_SPOILT_KEY;
        head[TD_VALUE_WORD(bundles, place, i)] = fits ? pack_f16(value) : 0;
    }
}

void td_page_store(uint32_t type, uint32_t *head, size_t place, const float *key,
                   const float *value, size_t dim)
{
    if (type == TD_KV_F16)
        store_f16(head, place, key, value, dim);
    else
        store_q8_0(head, place, key, value, dim);
}

/* `scales` is the token's first word of them, and `half` says which of its two applies. */
static void load(uint32_t type, const uint32_t *words, size_t pitch, const uint32_t *scales,
                 size_t half, size_t dim, float *out)
{
    for (size_t d = 0; type == TD_KV_F16 && d < dim; d++)
        out[d] = td_f32_from_f16((td_f16)(words[d / 2 * pitch] >> d % 2 * 16));
    for (size_t d = 0; type == TD_KV_Q8_0 && d < dim; d++) {
        uint16_t scale = (uint16_t)(scales[d / TD_KV_BLOCK * TD_PAGE_TOKENS] >> half * 16);
        out[d] = (float)(int8_t)(words[d / 4 * pitch] >> d % 4 * 8) * td_f32_from_bf16(scale);
    }
}

static const uint32_t *scales_of(uint32_t type, const uint32_t *head, size_t place, size_t dim)
{
    return type == TD_KV_F16 ? NULL : head + TD_SCALE_WORD(TD_KV_BUNDLES(type, dim), place, 0);
}

void td_page_load_key(uint32_t type, const uint32_t *head, size_t place, size_t dim, float *out)
{
    load(type, head + TD_KEY_WORD(place, 0), TD_PAGE_TOKENS, scales_of(type, head, place, dim), 0,
         dim, out);
}

void td_page_load_value(uint32_t type, const uint32_t *head, size_t place, size_t dim, float *out)
{
    load(type, head + TD_VALUE_WORD(TD_KV_BUNDLES(type, dim), place, 0), 1,
         scales_of(type, head, place, dim), 1, dim, out);
}

void td_hadamard(float *head, size_t dim)
{
    const size_t run = TD_HADAMARD_RUN(dim);
    const float scale = 1 / sqrtf((float)run);
    for (size_t d = 0; d < dim; d++)
        head[d] *= scale;

    /* Each pass adds and subtracts neighbours, and rotates the bits of their indexes by one. After
     * log2(run) passes all are back in order. */
    for (float *x = head; x < head + dim; x += run) {
        for (size_t pass = 1; pass < run; pass *= 2) {
            float next[TD_KV_BLOCK];
            for (size_t i = 0; i < run / 2; i++) {
                next[i] = x[2 * i] + x[2 * i + 1];
                next[run / 2 + i] = x[2 * i] - x[2 * i + 1];
            }
            memcpy(x, next, run * sizeof(float));
        }
    }
}
