/* IEEE 754 binary16, from its definition, so as to share nothing with the product's conversions. */
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace standin
{

inline std::vector<float> all_f16()
{
    std::vector<float> values(1 << 16);
    for (unsigned bits = 0; bits < values.size(); bits++) {
        int exponent = int(bits >> 10 & 31), fraction = int(bits & 1023);
        float magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                          : exponent == 0 ? std::ldexp(float(fraction), -24)
                                          : std::ldexp(float(1024 + fraction), exponent - 25);
        values[bits] = bits >> 15 ? -magnitude : magnitude;
    }
    return values;
}

inline const std::vector<float> f16_values = all_f16();

inline float from_f16(uint32_t bits)
{
    return f16_values[bits & 0xffff];
}

/* To nearest, ties to even. Adding a power of two whose last place is one step of the result leaves
 * the count of steps in the sum's low bits. */
inline uint32_t to_f16(float x)
{
    uint32_t sign = std::signbit(x) ? 0x8000 : 0;
    float magnitude = std::fabs(x);
    if (!(magnitude < 65520))
        return sign | (std::isnan(x) ? 0x7fff : 0x7c00);
    uint32_t exponent = __builtin_bit_cast(uint32_t, std::max(magnitude, 0x1p-14F)) >> 23;
    uint32_t power = (exponent + 13) << 23;
    float sum = magnitude + __builtin_bit_cast(float, power);
    return sign | ((exponent - 113) * 1024 + __builtin_bit_cast(uint32_t, sum) - power);
}

} // namespace standin
