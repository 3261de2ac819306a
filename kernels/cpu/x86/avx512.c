#include "cpu/x86/zmm.h"

SPECIALISED shorts dot_pairs(octets q, octets x)
{
    return (shorts)_mm512_maddubs_epi16((__m512i)q, (__m512i)x);
}

SPECIALISED shorts dot_signed_pairs(octets q, octets x)
{
    __m512i flipped = _mm512_mask_sub_epi8((__m512i)x, _mm512_movepi8_mask((__m512i)q),
                                           _mm512_setzero_si512(), (__m512i)x);
    return dot_pairs((octets)_mm512_abs_epi8((__m512i)q), (octets)flipped);
}

#include "cpu/x86/pairs.h"

#include "cpu/x86/short_books.h"

#define KERNELS td_kernels_avx512
#include "cpu/vector/kernels.h"
