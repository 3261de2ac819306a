#include "cpu/x86/ymm.h"

SPECIALISED shorts dot_pairs(octets q, octets x)
{
    return (shorts)_mm256_maddubs_epi16((__m256i)q, (__m256i)x);
}

SPECIALISED shorts dot_signed_pairs(octets q, octets x)
{
    return dot_pairs((octets)_mm256_abs_epi8((__m256i)q),
                     (octets)_mm256_sign_epi8((__m256i)x, (__m256i)q));
}

#include "cpu/x86/pairs.h"

#define KERNELS td_kernels_avx2
#include "cpu/vector/kernels.h"
