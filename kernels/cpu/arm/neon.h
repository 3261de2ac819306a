/* Vectors of 128 bits, as vector/types.h asks. ARM multiplies signed by signed bytes. */
#ifndef TD_CPU_ARM_NEON_H
#define TD_CPU_ARM_NEON_H

#include <arm_neon.h>

#define LANES 4U
#define REGISTERS 32U
#define NARROWER_KERNELS td_kernels_scalar

#include "cpu/vector/types.h"

SPECIALISED floats splat(float x)
{
    return vdupq_n_f32(x);
}

SPECIALISED octets splat_word(const void *from)
{
    int32_t word;
    memcpy(&word, from, sizeof(word));
    return (octets)vdupq_n_s32(word);
}

SPECIALISED floats splat_pair(const void *from)
{
    int64_t pair;
    memcpy(&pair, from, sizeof(pair));
    return (floats)vdupq_n_s64(pair);
}

SPECIALISED floats fma_floats(floats a, floats b, floats c)
{
    return vfmaq_f32(c, a, b);
}

SPECIALISED floats max_floats(floats a, floats b)
{
    return vmaxq_f32(a, b);
}

SPECIALISED float reduce_sum(floats v)
{
    return vaddvq_f32(v);
}

SPECIALISED float reduce_max(floats v)
{
    return vmaxvq_f32(v);
}

SPECIALISED bool any(ints mask)
{
    return vmaxvq_u32((uint32x4_t)mask) != 0;
}

SPECIALISED floats add_pairs(floats a, floats b)
{
    return vpaddq_f32(a, b);
}

SPECIALISED ints round_floats(floats v)
{
    return vcvtnq_s32_f32(v);
}

SPECIALISED floats load_f16(const void *from)
{
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

SPECIALISED void store_f16(void *to, floats v)
{
    vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32(v)));
}

SPECIALISED ints load_i8(const void *from)
{
    return vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8((int8x16_t)splat_word(from)))));
}

SPECIALISED ints load_u8(const void *from)
{
    return (ints)vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8(splat_word(from)))));
}

SPECIALISED void store_i8(void *to, ints v)
{
    int8x8_t narrow = vmovn_s16(vcombine_s16(vmovn_s32(v), vmovn_s32(v)));
    memcpy(to, &narrow, LANES);
}

SPECIALISED octets load_table(const void *from)
{
    return vld1q_u8(from);
}

SPECIALISED octets look_up(octets table, octets index)
{
    return vqtbl1q_u8(table, index);
}

SPECIALISED octets run_weights(td_layout layout, octets q)
{
    return q - (uint8_t)layout.zero;
}

SPECIALISED ints add_short_pairs(ints sums, shorts a, const int16_t b[2])
{
    const ints both = (ints)splat_word(b);
    return sums + (ints)((words)a & 0xffffU) * ((ints)((words)both << 16) >> 16) +
           (ints)((words)a >> 16) * (both >> 16);
}

SPECIALISED ints run_start(td_layout layout, const td_q8_block *x, size_t half)
{
    (void)layout;
    (void)x;
    (void)half;
    return (ints){0};
}

SPECIALISED ints run_add(td_layout layout, ints sums, octets q, octets x)
{
    (void)layout;
    int8x16_t a = (int8x16_t)q, b = (int8x16_t)x;
#ifdef __ARM_FEATURE_DOTPROD
    return vdotq_s32(sums, a, b);
#else
    /* A pair's sum fits 16 bits, since no input is -128. */
    return vpadalq_s16(sums,
                       vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
#endif
}

#include "cpu/vector/runs.h"

#endif
