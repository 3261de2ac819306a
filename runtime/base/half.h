/* Narrow floats, without help from the CPU. */
#ifndef TD_BASE_HALF_H
#define TD_BASE_HALF_H

#include <stdint.h>
#include <string.h>

typedef uint16_t td_f16;

static inline float td_f32_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

static inline uint32_t td_f32_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof(bits));
    return bits;
}

static inline float td_f32_from_bf16(uint16_t value)
{
    return td_f32_from_bits((uint32_t)value << 16);
}

static inline float td_f32_from_f16(td_f16 value)
{
    uint32_t sign = (uint32_t)(value & 0x8000) << 16;
    uint32_t rest = value & 0x7fffU;
    if (rest >= 0x7c00)
        return td_f32_from_bits(sign | 0x7f800000 | rest << 13);
    if (rest < 0x400)
        return td_f32_from_bits(sign | td_f32_bits((float)rest * 0x1p-24F));
    return td_f32_from_bits(sign | ((rest << 13) + (112U << 23)));
}

/* An 8-bit float. The two codes for NaN give +-480, as if they were numbers. */
static inline float td_f32_from_e4m3(uint8_t value)
{
    return 256 * td_f32_from_f16((td_f16)((value & 0x80) << 8 | (value & 0x7f) << 7));
}

/* Rounds to nearest, ties to even. Saturates at 65,504, so that a finite value stays finite. */
static inline td_f16 td_f16_from_f32(float value)
{
    uint32_t sign = td_f32_bits(value) >> 16 & 0x8000;
    uint32_t rest = td_f32_bits(value) & 0x7fffffff;
    if (rest > 0x7f800000)
        return (td_f16)(sign | 0x7e00);
    if (rest >= 0x477fe000)
        return (td_f16)(sign | 0x7bff);
    if (rest < 0x38800000) /* subnormal: adding 0.5 rounds to a multiple of 2^-24 */
        return (td_f16)(sign | (td_f32_bits(td_f32_from_bits(rest) + 0.5F) & 0x7ff));
    rest += 0xfff + (rest >> 13 & 1);
    return (td_f16)(sign | (rest - (112U << 23)) >> 13);
}

/* Little-endian, at any alignment. */
static inline uint16_t td_load_u16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

static inline uint32_t td_load_u32(const uint8_t *bytes)
{
    return td_load_u16(bytes) | (uint32_t)td_load_u16(bytes + 2) << 16;
}

#endif
