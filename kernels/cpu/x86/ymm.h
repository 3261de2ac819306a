/* Vectors of 256 bits, as vector/types.h asks. */
#ifndef TD_CPU_X86_YMM_H
#define TD_CPU_X86_YMM_H

#include <immintrin.h>

#define LANES 8U
#define REGISTERS 16U
#define NARROWER_KERNELS td_kernels_scalar

#include "cpu/vector/types.h"

SPECIALISED floats splat(float x)
{
    return _mm256_set1_ps(x);
}

SPECIALISED octets splat_word(const void *from)
{
    float word;
    memcpy(&word, from, sizeof(word));
    return (octets)_mm256_set1_ps(word);
}

SPECIALISED floats splat_pair(const void *from)
{
    int64_t pair;
    memcpy(&pair, from, sizeof(pair));
    return (floats)_mm256_set1_epi64x(pair);
}

SPECIALISED floats fma_floats(floats a, floats b, floats c)
{
    return _mm256_fmadd_ps(a, b, c);
}

SPECIALISED floats max_floats(floats a, floats b)
{
    return _mm256_max_ps(a, b);
}

SPECIALISED float reduce_sum(floats v)
{
    __m128 half = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}

SPECIALISED float reduce_max(floats v)
{
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return TD_MAX(half[0], half[1]);
}

SPECIALISED bool any(ints mask)
{
    return _mm256_movemask_ps((__m256)mask) != 0;
}

SPECIALISED floats add_pairs(floats a, floats b)
{
    floats sums = _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
    return (floats)_mm256_permute4x64_pd((__m256d)sums, 0xd8);
}

SPECIALISED ints round_floats(floats v)
{
    return (ints)_mm256_cvtps_epi32(v);
}

SPECIALISED floats load_f16(const void *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

SPECIALISED void store_f16(void *to, floats v)
{
    _mm_storeu_si128(to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

SPECIALISED ints load_i8(const void *from)
{
    return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
}

SPECIALISED ints load_u8(const void *from)
{
    return (ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
}

SPECIALISED void store_i8(void *to, ints v)
{
    __m128i half = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v),
                                   _mm256_extracti128_si256((__m256i)v, 1));
    _mm_storel_epi64(to, _mm_packs_epi16(half, half));
}

SPECIALISED octets load_table(const void *from)
{
    return (octets)_mm256_broadcastsi128_si256(_mm_loadu_si128(from));
}

SPECIALISED octets look_up(octets table, octets index)
{
    return (octets)_mm256_shuffle_epi8((__m256i)table, (__m256i)index);
}

SPECIALISED ints dot_shorts(shorts a, shorts b)
{
    return (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

#endif
