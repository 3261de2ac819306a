#include "cpu/x86/zmm.h"

SPECIALISED ints dot_bytes(ints sums, octets q, octets x)
{
    return (ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)q, (__m512i)x);
}

SPECIALISED ints add_short_pairs(ints sums, shorts a, const int16_t b[2])
{
    return (ints)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)splat_word(b));
}

#include "cpu/x86/vnni.h"

#include "cpu/x86/short_books.h"

#define KERNELS td_kernels_avx512_vnni
#include "cpu/vector/kernels.h"
