/* Conversions of f16 that round to nearest and keep subnormals, as CUDA's and OpenCL's do. GLSL's
 * own may round toward zero (RADV), which biases every sum, and may flush subnormals (Turnip). */

/* Its id is TD_VK_MAY_FLUSH_ID. */
layout(constant_id = 1000) const bool MAY_FLUSH_F16 = false;

vec2 UNPACK_F16(uint word)
{
    if (!MAY_FLUSH_F16)
        return unpackHalf2x16(word);

    /* A subnormal is given the least normal exponent, and the 2^-14 that this adds is taken off.
     * Adding 31 to an exponent carries into the sign's place, unless the exponent is zero. */
    uint at_subnormal_signs = ~((word & 0x7c007c00U) + 0x7c007c00U) & 0x80008000U;
    uint exponents = at_subnormal_signs >> 5;
    return unpackHalf2x16(word | exponents) - unpackHalf2x16(word & at_subnormal_signs | exponents);
}

/* A subnormal f16 counts steps of 2^-24. */
uint subnormal_f16(float x)
{
    return floatBitsToUint(x) >> 31 << 15 | uint(roundEven(abs(x) * 16777216.0));
}

/* What is out of f16's range may become its largest number, infinity or NaN. */
uint PACK_F16(float x, float y)
{
    /* Veltkamp's splitting leaves the nearest numbers of 11 bits, and NaN as it is. */
    precise vec2 spread = vec2(x, y) * 8193.0;
    precise vec2 nearest = spread - (spread - vec2(x, y));
    uint word = packHalf2x16(nearest);
    if (MAY_FLUSH_F16) {
        const uint least_normal = 0x38800000U;
        uvec2 magnitudes = floatBitsToUint(vec2(x, y)) & 0x7fffffffU;
        word = mix(word & 0xffffU, subnormal_f16(x), magnitudes.x < least_normal) |
               mix(word >> 16, subnormal_f16(y), magnitudes.y < least_normal) << 16;
    }
    return word;
}
