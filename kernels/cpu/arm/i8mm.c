/* SMMLA multiplies two rows by two inputs, over eight columns. */
#include "cpu/arm/neon.h"

#define MATRIX_PRODUCTS

/* Adds two quads of four rows, times two inputs. `low` has the sums of rows 0 and 1, each for both
 * inputs, and `high` those of rows 2 and 3. */
SPECIALISED void run_add_two(ints *low, ints *high, octets first, octets second, const int8_t *x0,
                             const int8_t *x1)
{
    int32x4_t a = (int32x4_t)first, b = (int32x4_t)second;
    int8x16_t x = vcombine_s8(vld1_s8(x0), vld1_s8(x1));
    *low = vmmlaq_s32(*low, (int8x16_t)vzip1q_s32(a, b), x);
    *high = vmmlaq_s32(*high, (int8x16_t)vzip2q_s32(a, b), x);
}

/* Makes those into the four rows' sums for the first input, and for the second. */
SPECIALISED void run_part_two(ints *low, ints *high)
{
    ints first = vuzp1q_s32(*low, *high);
    *high = vuzp2q_s32(*low, *high);
    *low = first;
}

#define KERNELS td_kernels_i8mm
#include "cpu/vector/kernels.h"
