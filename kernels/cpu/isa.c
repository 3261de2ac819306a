#include "cpu/isa.h"

#if TD_ARCH_X86_64
#include <cpuid.h>
#endif

td_isa td_isa_detect(void)
{
#if TD_ARCH_X86_64
    unsigned a, b, c, d;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C))
        return TD_ISA_AVX2;
#endif
    return 0;
}

const char *td_isa_name(td_isa isa)
{
    return isa & TD_ISA_AVX2 ? "AVX2" : "scalar";
}

bool td_isa_level(td_isa supported, size_t index, td_isa *out)
{
    *out = index ? TD_ISA_AVX2 : 0;
    return index <= (supported & TD_ISA_AVX2);
}
