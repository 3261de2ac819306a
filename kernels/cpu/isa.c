#include "cpu/isa.h"

#include <stdlib.h>
#include <strings.h>

#include "base/arith.h"
#include "cpu/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

static const struct level {
    td_isa isa;
    const char *name;
    const td_kernels *kernels;
} levels[] = {
    {0, "scalar", &td_kernels_scalar},
#if defined(__x86_64__)
    {TD_ISA_AVX2, "AVX2", &td_kernels_avx2},
    {TD_ISA_AVX_VNNI, "AVX-VNNI", &td_kernels_avx_vnni},
    {TD_ISA_AVX512, "AVX-512", &td_kernels_avx512},
    {TD_ISA_AVX512_VNNI, "AVX-512-VNNI", &td_kernels_avx512_vnni},
    {TD_ISA_AVX512_BF16, "AVX-512-BF16", &td_kernels_avx512_vnni},
#elif defined(__aarch64__)
    {TD_ISA_NEON, "NEON", &td_kernels_neon},
    {TD_ISA_DOTPROD, "dotprod", &td_kernels_dotprod},
    {TD_ISA_I8MM, "i8mm", &td_kernels_i8mm},
#endif
};

#if defined(__x86_64__)

#define LEAF_7_1_EAX_AVX_VNNI (1U << 4)

/* __builtin_cpu_supports() also checks that the operating system saves the registers. */
static td_isa ask_the_cpu(void)
{
    unsigned a, b, c, d;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_F16C))
        return 0;
    td_isa isa = TD_ISA_AVX2;
    if (__get_cpuid_count(7, 0, &a, &b, &c, &d) && a >= 1 &&
        __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & LEAF_7_1_EAX_AVX_VNNI))
        isa |= TD_ISA_AVX_VNNI;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        isa |= TD_ISA_AVX512 | (__builtin_cpu_supports("avx512vnni") ? TD_ISA_AVX512_VNNI : 0);
    /* BF16 products cost accuracy, which only AMD's cores repay with twice the rate of f32. */
    if (isa & TD_ISA_AVX512_VNNI && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd"))
        isa |= TD_ISA_AVX512_BF16;
    return isa;
}

#elif defined(__aarch64__)

static td_isa ask_the_cpu(void)
{
    if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP))
        return TD_ISA_NEON;
    return TD_ISA_NEON | TD_ISA_DOTPROD | (getauxval(AT_HWCAP2) & HWCAP2_I8MM ? TD_ISA_I8MM : 0);
}

#else

static td_isa ask_the_cpu(void)
{
    return 0;
}

#endif

/* NULL if it names none. */
static const struct level *limit_level(void)
{
    const char *name = getenv(TD_ISA_LIMIT);
    if (!name || !*name)
        return &levels[TD_COUNT(levels) - 1];
    for (size_t i = 0; i < TD_COUNT(levels); i++) {
        if (strcasecmp(name, levels[i].name) == 0)
            return &levels[i];
    }
    return NULL;
}

bool td_isa_limit_is_valid(void)
{
    return limit_level() != NULL;
}

td_isa td_isa_detect(void)
{
    const struct level *limit = limit_level();
    td_isa allowed = 0;
    for (const struct level *level = levels; limit && level <= limit; level++)
        allowed |= level->isa;
    return limit ? ask_the_cpu() & allowed : ask_the_cpu();
}

static const struct level *best_level(td_isa isa)
{
    size_t i = TD_COUNT(levels) - 1;
    while (i > 0 && !(levels[i].isa & isa))
        i--;
    return &levels[i];
}

const char *td_isa_name(td_isa isa)
{
    return best_level(isa)->name;
}

const td_kernels *td_kernels_for(td_isa isa)
{
    return best_level(isa)->kernels;
}

const td_bf16_kernels *td_bf16_kernels_for(td_isa isa)
{
#if defined(__x86_64__)
    if (isa & TD_ISA_AVX512_BF16)
        return &td_kernels_avx512_bf16;
#endif
    (void)isa;
    return NULL;
}

bool td_isa_level(td_isa supported, size_t index, td_isa *out)
{
    for (size_t i = 0; i < TD_COUNT(levels); i++) {
        *out = levels[i].isa;
        if ((*out & supported) == *out && index-- == 0)
            return true;
    }
    return false;
}
