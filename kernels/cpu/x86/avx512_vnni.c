#include "cpu/x86/zmm.h"

SPECIALISED ints dot_bytes(ints sums, octets q, octets x)
{
    return (ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)q, (__m512i)x);
}

#include "cpu/x86/vnni.h"

#define KERNELS td_kernels_avx512_vnni
#include "cpu/vector/kernels.h"
