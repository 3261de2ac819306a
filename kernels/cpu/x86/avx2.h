/* Shared by the AVX2 kernels. */
#ifndef TD_CPU_X86_AVX2_H
#define TD_CPU_X86_AVX2_H

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

/* For bodies that are written once and specialised by constant arguments. */
#define SPECIALISED static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

SPECIALISED __m256i load_256(const void *from)
{
    return _mm256_loadu_si256((const __m256i *)from);
}

SPECIALISED __m256 load_f16(const void *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
}

SPECIALISED __m256 load_i8(const void *from)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)from)));
}

SPECIALISED __m256i broadcast_32(const void *from)
{
    int32_t bits;
    memcpy(&bits, from, sizeof(bits));
    return _mm256_set1_epi32(bits);
}

SPECIALISED __m256i broadcast_64(const void *from)
{
    int64_t bits;
    memcpy(&bits, from, sizeof(bits));
    return _mm256_set1_epi64x(bits);
}

SPECIALISED __m256 broadcast_pair(const float *from)
{
    return _mm256_castsi256_ps(broadcast_64(from));
}

/* The sums of neighbouring lanes: first those of `a`, then those of `b`. */
SPECIALISED __m256 add_pairs(__m256 a, __m256 b)
{
    __m256d sums = _mm256_castps_pd(_mm256_hadd_ps(a, b));
    return _mm256_castpd_ps(_mm256_permute4x64_pd(sums, _MM_SHUFFLE(3, 1, 2, 0)));
}

SPECIALISED float reduce_max(__m256 v)
{
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}

SPECIALISED float reduce_sum(__m256 v)
{
    __m128 half = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    half = _mm_add_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_add_ss(half, _mm_movehdup_ps(half)));
}

#endif
