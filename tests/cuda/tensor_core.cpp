/* How tensor cores add products of f16, which the PTX manual leaves open. This follows what was
 * measured on the A100 (Fasi, Higham, Mikaitis and Pranesh, "Numerical behavior of NVIDIA tensor
 * cores", 2021). Products are exact. Eight of them and the sum so far are aligned to the largest,
 * and cut off one bit below an f32's last. Their total is exact, and is then truncated. So a sum
 * that only grows comes out low. */
#include "tensor_core.h"

#include <algorithm>
#include <cstdlib>

#include "f16.h"

#if defined(__x86_64__)
#define FOR_EACH_VECTOR_WIDTH __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOR_EACH_VECTOR_WIDTH
#endif

namespace
{

constexpr unsigned ROWS = 16, COLS = 8, DEPTH = 16, AT_ONCE = 8;
constexpr int32_t EXPONENT = 0x7f800000, DOUBLING = 1 << 23;

inline int32_t bits_of(float x)
{
    return __builtin_bit_cast(int32_t, x);
}

inline float float_of(int32_t bits)
{
    return __builtin_bit_cast(float, bits);
}

/* One column of the sums, and AT_ONCE of the products for each. The loop over rows is vectorised.
 */
FOR_EACH_VECTOR_WIDTH void add_products(float *__restrict sums, const float (*a)[ROWS],
                                        const float *b)
{
    for (unsigned row = 0; row < ROWS; row++) {
        float rounded = sums[row];
        int32_t exponent = bits_of(rounded) & EXPONENT;
#pragma GCC unroll 8
        for (unsigned k = 0; k < AT_ONCE; k++) {
            exponent = std::max(exponent, bits_of(a[k][row] * b[k]) & EXPONENT);
            rounded += a[k][row] * b[k];
        }

        /* The total counts units of 2^-24 of the largest term's power of two. */
        int32_t unit = exponent - 24 * DOUBLING;
        float per_unit = float_of(254 * DOUBLING - std::max(unit, 0));
        int32_t total = int32_t(sums[row] * per_unit);
#pragma GCC unroll 8
        for (unsigned k = 0; k < AT_ONCE; k++)
            total += int32_t(a[k][row] * b[k] * per_unit);

        /* Where the conversion rounds away from zero, the float before it is taken. */
        float nearest = float(total);
        int32_t truncated = bits_of(nearest) - (std::abs(int32_t(nearest)) > std::abs(total));
        bool is_ordinary = (unit > 0) & (exponent != EXPONENT);
        sums[row] = is_ordinary ? float_of(truncated) * float_of(unit) : rounded;
    }
}

} // namespace

void standin::multiply_on_tensor_core(mma_registers &lanes)
{
    float a[DEPTH][ROWS], b[COLS][DEPTH], sums[COLS][ROWS];
    for (unsigned lane = 0; lane < 32; lane++) {
        unsigned group = lane / 4, pair = lane % 4 * 2;
        for (unsigned i = 0; i < 8; i++)
            a[pair + i % 2 + i / 4 * 8][group + i / 2 % 2 * 8] =
                from_f16(lanes.a[lane][i / 2] >> i % 2 * 16);
        for (unsigned i = 0; i < 4; i++) {
            b[group][pair + i % 2 + i / 2 * 8] = from_f16(lanes.b[lane][i / 2] >> i % 2 * 16);
            sums[pair + i % 2][group + i / 2 * 8] = lanes.sums[lane][i];
        }
    }
    for (unsigned k = 0; k < DEPTH; k += AT_ONCE) {
        for (unsigned col = 0; col < COLS; col++)
            add_products(sums[col], &a[k], &b[col][k]);
    }
    for (unsigned lane = 0; lane < 32; lane++) {
        for (unsigned i = 0; i < 4; i++)
            lanes.sums[lane][i] = sums[lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8];
    }
}
