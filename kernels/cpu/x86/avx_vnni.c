#include "cpu/x86/ymm.h"

SPECIALISED ints dot_bytes(ints sums, octets q, octets x)
{
    return (ints)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)q, (__m256i)x);
}

SPECIALISED ints add_short_pairs(ints sums, shorts a, const int16_t b[2])
{
    return (ints)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)splat_word(b));
}

#include "cpu/x86/vnni.h"

#define KERNELS td_kernels_avx_vnni
#include "cpu/vector/kernels.h"
