/* Stands in for the compiler's header, so that the AVX-VNNI and AVX-512 kernels run on AVX2. */
#ifndef TD_TESTS_SIMDE_IMMINTRIN_H
#define TD_TESTS_SIMDE_IMMINTRIN_H

#include_next <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* What SIMDe 0.7 lacks, from the two halves that AVX2 has. */
#define JOIN(type, low, high)       \
    ((union {                       \
         __typeof__(low) halves[2]; \
         type whole;                \
     }){{low, high}}                \
         .whole)
#define HALF(type, v, index)  \
    ((union {                 \
         __typeof__(v) whole; \
         type halves[2];      \
     }){v}                    \
         .halves[index])

#undef _mm256_dpbusd_avx_epi32
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtps_epi32
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_reduce_add_ps
#undef _mm512_reduce_max_ps
#undef _mm512_madd_epi16
#undef _mm512_i32gather_epi32

#define _mm512_madd_epi16 simde_mm512_madd_epi16 /* its own alias takes the wrong arguments */
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm512_cvtph_ps(v) \
    JOIN(__m512, _mm256_cvtph_ps(HALF(__m128i, v, 0)), _mm256_cvtph_ps(HALF(__m128i, v, 1)))
#define _mm512_cvtps_ph(v, how)                             \
    JOIN(__m256i, _mm256_cvtps_ph(HALF(__m256, v, 0), how), \
         _mm256_cvtps_ph(HALF(__m256, v, 1), how))
#define _mm512_cvtps_epi32(v) \
    JOIN(__m512i, _mm256_cvtps_epi32(HALF(__m256, v, 0)), _mm256_cvtps_epi32(HALF(__m256, v, 1)))
#define _mm512_cvtepi8_epi32(v) \
    JOIN(__m512i, _mm256_cvtepi8_epi32(v), _mm256_cvtepi8_epi32(_mm_srli_si128(v, 8)))
#define _mm512_cvtepu8_epi32(v) \
    JOIN(__m512i, _mm256_cvtepu8_epi32(v), _mm256_cvtepu8_epi32(_mm_srli_si128(v, 8)))
#define _mm512_i32gather_epi32(v, table, scale)                                             \
    JOIN(__m512i, _mm256_i32gather_epi32((const int *)(table), HALF(__m256i, v, 0), scale), \
         _mm256_i32gather_epi32((const int *)(table), HALF(__m256i, v, 1), scale))
#define _mm512_reduce_add_ps(v) reduce_lanes(v, 0)
#define _mm512_reduce_max_ps(v) reduce_lanes(v, 1)

static inline float reduce_lanes(__m512 v, int takes_larger)
{
    float result = v[0];
    for (int i = 1; i < 16; i++)
        result = !takes_larger ? result + v[i] : v[i] > result ? v[i] : result;
    return result;
}

#endif
