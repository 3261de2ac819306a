/* Integer arithmetic that is checked, or easy to get wrong. */
#ifndef TD_BASE_ARITH_H
#define TD_BASE_ARITH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TD_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* These evaluate their arguments more than once. */
#define TD_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TD_MAX(a, b) ((a) > (b) ? (a) : (b))
#define TD_DIV_UP(a, b) ((a) / (b) + ((a) % (b) != 0))
#define TD_ROUND_UP(a, b) (TD_DIV_UP(a, b) * (b))
#define TD_SUB_OR_ZERO(a, b) ((a) > (b) ? (a) - (b) : 0)

#define TD_KIB ((uint64_t)1 << 10)
#define TD_MIB ((uint64_t)1 << 20)
#define TD_GIB ((uint64_t)1 << 30)

/* False on overflow. */
static inline bool td_mul_u64(uint64_t a, uint64_t b, uint64_t *out)
{
    return !__builtin_mul_overflow(a, b, out);
}

static inline bool td_add_u64(uint64_t a, uint64_t b, uint64_t *out)
{
    return !__builtin_add_overflow(a, b, out);
}

/* A bijection in which every output bit depends on every input bit (SplitMix64's finaliser). */
static inline uint64_t td_mix_u64(uint64_t x)
{
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
}

#endif
