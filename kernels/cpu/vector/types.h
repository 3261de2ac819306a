/* The vector kernels are written once, on the compiler's vector types. A file in x86/ or arm/
 * builds them for one instruction set. It includes, in this order:
 *
 *   1. a header that defines LANES and REGISTERS, includes this one, and supplies
 *        splat, splat_word, splat_pair   a float, four bytes or two floats, repeated
 *        fma_floats, max_floats          a * b + c; the larger, which may be either if one is NaN
 *        reduce_sum, reduce_max, any     over the lanes; `any` takes a comparison
 *        add_pairs                       sums of neighbouring lanes: those of a, then those of b
 *        round_floats                    to the nearest integer
 *        load_f16, load_i8, load_u8      LANES elements from memory, widened
 *        store_f16, store_i8             and back
 *        load_table, look_up             16 bytes; each byte of a vector, below 16, in those
 *   2. the integer products that blocks.h asks for, and x86/short_books.h where it has AVX-512
 *   3. kernels.h, which defines the table named by KERNELS. */
#ifndef TD_CPU_VECTOR_TYPES_H
#define TD_CPU_VECTOR_TYPES_H

#include <math.h>
#include <string.h>

#include "base/arith.h"
#include "cpu/kernels.h"

/* For bodies that are specialised by constant arguments. */
#define SPECIALISED static inline __attribute__((always_inline))
#define ROLLED _Pragma("GCC unroll 1")
#ifdef TD_KEEP_LOOPS_ROLLED
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint16_t shorts __attribute__((vector_size(4 * LANES)));
typedef int16_t signed_shorts __attribute__((vector_size(4 * LANES)));
typedef uint8_t octets __attribute__((vector_size(4 * LANES)));

/* Vectors of sums that a loop can hold, with room for their operands. */
#define MAX_SUMS (REGISTERS * 3 / 4)

SPECIALISED floats load_floats(const void *from)
{
    floats v;
    memcpy(&v, from, sizeof(v));
    return v;
}

SPECIALISED words load_words(const void *from)
{
    words v;
    memcpy(&v, from, sizeof(v));
    return v;
}

SPECIALISED void store_floats(float *to, floats v)
{
    memcpy(to, &v, sizeof(v));
}

SPECIALISED void store_words(void *to, words v)
{
    memcpy(to, &v, sizeof(v));
}

SPECIALISED floats to_floats(ints v)
{
    return __builtin_convertvector(v, floats);
}

/* `mask` is a comparison's result. */
SPECIALISED floats choose(ints mask, floats if_set, floats otherwise)
{
    return (floats)((mask & (ints)if_set) | (~mask & (ints)otherwise));
}

SPECIALISED floats magnitude(floats v)
{
    return (floats)((words)v & 0x7fffffffU);
}

SPECIALISED words lane_numbers(void)
{
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load_words(numbers);
}

/* The same vector, which the compiler must put in a register at this point. Left alone on x86, it
 * loads a shared operand again for each use, and turns a running sum into a tree that spills. */
SPECIALISED ints held(ints v)
{
#if LANES == 8 || defined(__AVX512F__)
    __asm__("" : "+v"(v));
#endif
    return v;
}

/* Makes the compiler finish all four before it uses any. */
SPECIALISED void hold_four(floats v[4])
{
#if LANES == 8
    __asm__("" : "+x"(v[0]), "+x"(v[1]), "+x"(v[2]), "+x"(v[3]));
#else
    (void)v;
#endif
}

/* Whether a layout's q may be negative. */
SPECIALISED bool is_signed(td_layout layout)
{
    return layout.low_bits == 8 || (layout.has_lookup && !layout.zero);
}

#endif
