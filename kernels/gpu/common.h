/* What every kernel in this folder may use.
 *
 * They are written in the common subset of GLSL, OpenCL C and CUDA, behind the names that each
 * language's dialect header defines. An entry point declares `args`, the constants, and the buffers
 * and arrays of abi/kernels.h, and calls run_kernel(). Those are global in GLSL but not in OpenCL
 * C, so a function that touches them takes ENV first, and is passed `env`. There are no pointers.
 * Barriers must be reached by all or none, and a kernel with one ends with END_OF_KERNEL().
 * GLOBAL_BARRIER() also lets a work-group see what it has written to a buffer. Between work-groups
 * that takes DEVICE_FENCE() on both sides of an ATOMIC_ADD(). WORD_IN() names one word of a buffer
 * of uint4. In GLSL, a kernel that relies on either fence must be listed for COHERENT. An array
 * that a constant fills, up to a limit, has ROOM_FOR(constant, limit) elements. Portable kernels
 * assume no subgroup width, and no 8- or 16-bit types. */

FUNCTION uint list_count(ENV)
{
    return table[TD_LIST_COUNT(args.list)];
}

FUNCTION uint record_at(ENV, uint index, uint words)
{
    return table[TD_LIST_AT(args.list)] + index * words;
}

/* NaN is above every number. GLSL need not honour it in a comparison of floats, or in their min and
 * max, so a kernel that must keep it looks at the bits. */
FUNCTION uint magnitude_bits(float x)
{
    return FLOAT_TO_BITS(x) & 0x7fffffffU;
}

FUNCTION bool is_finite(float x)
{
    return magnitude_bits(x) < 0x7f800000U;
}

/* A norm's factor. If the squares have overflowed it is NaN, since 0 would pass for a result. */
FUNCTION float inverse_rms(float squares, uint count, float epsilon)
{
    if (!is_finite(squares))
        return BITS_TO_FLOAT(FLOAT_TO_BITS(squares) | 0x00400000U);
    return rsqrtf(squares / TO_FLOAT(count) + epsilon);
}

FUNCTION float signed_byte(uint bits)
{
    return TO_FLOAT(TO_INT(bits << 24) >> 24);
}

FUNCTION uint4 bits_of(float4 x)
{
    return UINT4(FLOAT_TO_BITS(x.x), FLOAT_TO_BITS(x.y), FLOAT_TO_BITS(x.z), FLOAT_TO_BITS(x.w));
}

FUNCTION float4 floats_of(uint4 x)
{
    return FLOAT4(BITS_TO_FLOAT(x.x), BITS_TO_FLOAT(x.y), BITS_TO_FLOAT(x.z), BITS_TO_FLOAT(x.w));
}

FUNCTION float4 four_times(float x)
{
    return FLOAT4(x, x, x, x);
}

FUNCTION float4 signed_bytes(uint word)
{
    return FLOAT4(signed_byte(word), signed_byte(word >> 8), signed_byte(word >> 16),
                  signed_byte(word >> 24));
}
