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
#undef _mm256_dpwssd_avx_epi32
#undef _mm512_dpwssd_epi32

#define _mm512_madd_epi16 simde_mm512_madd_epi16 /* its own alias takes the wrong arguments */
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32(sums, a, b) _mm256_add_epi32(sums, _mm256_madd_epi16(a, b))
#define _mm512_dpwssd_epi32(sums, a, b) _mm512_add_epi32(sums, _mm512_madd_epi16(a, b))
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
#define _mm512_reduce_add_ps(v) reduce_lanes(v, 0)
#define _mm512_reduce_max_ps(v) reduce_lanes(v, 1)

static inline float reduce_lanes(__m512 v, int takes_larger)
{
    float result = v[0];
    for (int i = 1; i < 16; i++)
        result = !takes_larger ? result + v[i] : v[i] > result ? v[i] : result;
    return result;
}

#undef _mm512_cvtneps_pbh
#undef _mm512_dpbf16_ps
#define _mm512_cvtneps_pbh(v) round_to_bf16(v)
#define _mm512_dpbf16_ps(sums, a, b) add_bf16_pairs(sums, a, b)

/* Of finite numbers. */
static inline __m256bh round_to_bf16(__m512 v)
{
    __m256bh out;
    for (int i = 0; i < 16; i++) {
        const unsigned bits = ((__v16su)v)[i];
        out[i] = (short)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
    return out;
}

/* The odd pair first. Products of BF16 are exact. */
static inline __m512 add_bf16_pairs(__m512 sums, __m512bh a, __m512bh b)
{
    sums += (__m512)((__v16su)a & ~0xffffU) * (__m512)((__v16su)b & ~0xffffU);
    return sums + (__m512)((__v16su)a << 16) * (__m512)((__v16su)b << 16);
}

#endif
