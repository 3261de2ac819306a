/* From floats to the blocks of Q8_0 and Q4_0, with the rounding of GGUF's own converters. */
#include <assert.h>
#include <math.h>

#include "quant/format.h"

#define BLOCK 32U
#define F16_MAX 65504.0F
#define F16_NAN 0x7e00U

/* The first value of the largest magnitude; NaN or infinite if any value is. */
static float extreme(const float *values)
{
    uint32_t largest = 0;
    for (size_t i = 0; i < BLOCK; i++) {
        uint32_t magnitude = td_f32_bits(values[i]) & 0x7fffffffU;
        largest = magnitude > largest ? magnitude : largest;
    }
    while ((td_f32_bits(*values) & 0x7fffffffU) != largest)
        values++;
    return *values;
}

static void round_q8_0(const float *restrict values, float inverse, uint8_t *restrict q)
{
    /* Halves go away from zero. Adding a whole 0.5 would round up the float just below it too. */
    for (size_t i = 0; i < BLOCK; i++) {
        float x = values[i] * inverse;
        q[i] = (uint8_t)(int32_t)(x + copysignf(0x1.fffffep-2F, x));
    }
}

static void round_q4_0(const float *restrict values, float inverse, uint8_t *restrict q)
{
    for (size_t i = 0; i < BLOCK / 2; i++) {
        int32_t low = (int32_t)(values[i] * inverse + 8.5F);
        int32_t high = (int32_t)(values[BLOCK / 2 + i] * inverse + 8.5F);
        q[i] = (uint8_t)((low > 15 ? 15 : low) | (high > 15 ? 15 : high) << 4);
    }
}

bool td_format_encode(const td_format *format, const float *values, size_t count, uint8_t *bytes)
{
    bool is_q8_0 = format == td_format_by_name("Q8_0");
    assert(is_q8_0 || format == td_format_by_name("Q4_0"));

    bool all_fit = true;
    for (; count > 0; count -= BLOCK, values += BLOCK, bytes += format->file_block_bytes) {
        float d = is_q8_0 ? fabsf(extreme(values)) / 127 : extreme(values) / -8;
        bool fits = fabsf(d) <= F16_MAX;
        all_fit = all_fit && fits;
        memcpy(bytes, &(td_f16){fits ? td_f16_from_f32(d) : F16_NAN}, sizeof(td_f16));

        float inverse = fabsf(d) >= 0x1p-126F ? 1 / d : 0;
        if (!fits)
            memset(bytes + 2, 0, format->file_block_bytes - 2);
        else if (is_q8_0)
            round_q8_0(values, inverse, bytes + 2);
        else
            round_q4_0(values, inverse, bytes + 2);
    }
    return all_fit;
}
