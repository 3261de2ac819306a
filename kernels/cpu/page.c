#include "cpu/page.h"

#include <math.h>

#include "base/arith.h"
#include "base/half.h"

#define F32_INFINITY 0x7f800000U
#define BF16_NAN 0x7fc0U

/* Writes up to a block of `x` as bundles `pitch` words apart, and returns their bf16 scale. */
static uint32_t store_block(const float *x, size_t count, uint32_t *words, size_t pitch)
{
    uint32_t largest = 0; /* as bits, where NaN is above every number */
    for (size_t i = 0; i < count; i++)
        largest = TD_MAX(largest, td_f32_bits(x[i]) & 0x7fffffffU);

    int8_t q[TD_KV_BLOCK] = {0};
    uint32_t scale = largest >= F32_INFINITY ? BF16_NAN : 0;
    if (!scale && td_f32_from_bits(largest) >= TD_KV_SMALLEST_MAX) {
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

static uint32_t pack_f16(const float *pair)
{
    return td_f16_from_f32(pair[0]) | (uint32_t)td_f16_from_f32(pair[1]) << 16;
}

void td_page_store(uint32_t type, uint32_t *head, size_t place, const float *key,
                   const float *value, size_t dim)
{
    const size_t bundles = TD_KV_BUNDLES(type, dim);
    for (size_t i = 0; type == TD_KV_F16 && i < bundles; i++) {
        head[TD_KEY_WORD(place, i)] = pack_f16(key + 2 * i);
        head[TD_VALUE_WORD(bundles, place, i)] = pack_f16(value + 2 * i);
    }
    for (size_t block = 0; block < TD_KV_BLOCKS(type, dim); block++) {
        size_t d = block * TD_KV_BLOCK, count = TD_MIN(TD_KV_BLOCK, dim - d);
        uint32_t key_scale =
            store_block(key + d, count, head + TD_KEY_WORD(place, d / 4), TD_PAGE_TOKENS);
        uint32_t value_scale =
            store_block(value + d, count, head + TD_VALUE_WORD(bundles, place, d / 4), 1);
        head[TD_SCALE_WORD(bundles, place, block)] = key_scale | value_scale << 16;
    }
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
