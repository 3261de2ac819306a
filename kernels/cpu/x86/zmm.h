/* Vectors of 512 bits, as vector/types.h asks. */
#ifndef TD_CPU_X86_ZMM_H
#define TD_CPU_X86_ZMM_H

#include <immintrin.h>

#define LANES 16U
#define REGISTERS 32U
#define NARROWER_KERNELS td_kernels_avx2

#include "cpu/vector/types.h"

SPECIALISED floats splat(float x)
{
    return _mm512_set1_ps(x);
}

SPECIALISED octets splat_word(const void *from)
{
    int32_t word;
    memcpy(&word, from, sizeof(word));
    return (octets)_mm512_set1_epi32(word);
}

SPECIALISED floats splat_pair(const void *from)
{
    int64_t pair;
    memcpy(&pair, from, sizeof(pair));
    return (floats)_mm512_set1_epi64(pair);
}

SPECIALISED floats fma_floats(floats a, floats b, floats c)
{
    return _mm512_fmadd_ps(a, b, c);
}

SPECIALISED floats max_floats(floats a, floats b)
{
    return _mm512_max_ps(a, b);
}

SPECIALISED float reduce_sum(floats v)
{
    return _mm512_reduce_add_ps(v);
}

SPECIALISED float reduce_max(floats v)
{
    return _mm512_reduce_max_ps(v);
}

SPECIALISED bool any(ints mask)
{
    return _mm512_movepi32_mask((__m512i)mask) != 0;
}

SPECIALISED floats add_pairs(floats a, floats b)
{
    words even = 2 * lane_numbers();
    return _mm512_permutex2var_ps(a, (__m512i)even, b) +
           _mm512_permutex2var_ps(a, (__m512i)(even + 1), b);
}

SPECIALISED ints round_floats(floats v)
{
    return (ints)_mm512_cvtps_epi32(v);
}

SPECIALISED floats load_f16(const void *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

SPECIALISED void store_f16(void *to, floats v)
{
    _mm256_storeu_si256(to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

SPECIALISED ints load_i8(const void *from)
{
    return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

SPECIALISED ints load_u8(const void *from)
{
    return (ints)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

SPECIALISED void store_i8(void *to, ints v)
{
    _mm_storeu_si128(to, _mm512_cvtsepi32_epi8((__m512i)v));
}

SPECIALISED octets load_table(const void *from)
{
    return (octets)_mm512_broadcast_i32x4(_mm_loadu_si128(from));
}

SPECIALISED octets look_up(octets table, octets index)
{
    return (octets)_mm512_shuffle_epi8((__m512i)table, (__m512i)index);
}

SPECIALISED ints dot_shorts(shorts a, shorts b)
{
    return (ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

#endif
