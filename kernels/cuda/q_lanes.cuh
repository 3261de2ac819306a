/* What the two attention kernels on tensor cores share. Four neighbouring lanes hold a q_row. */

FUNCTION float over_four_lanes(float x, bool is_max)
{
    UNROLL
    for (uint mask = 1U; mask < 4U; mask *= 2U) {
        float other = ptx_shuffle_xor(x, mask);
        x = is_max ? fmaxf(x, other) : x + other;
    }
    return x;
}

FUNCTION float largest_magnitude(float largest, float4 x)
{
    return fmaxf(fmaxf(largest, fmaxf(fabsf(x.x), fabsf(x.y))), fmaxf(fabsf(x.z), fabsf(x.w)));
}

/* Two of a word's signed bytes as f16, exactly: a byte under 0x64 is the f16 1024 + byte. */
FUNCTION uint bytes_as_halves(uint word, uint first)
{
    uint biased = PERMUTE_BYTES(word ^ 0x80808080U, 0x64U, first ? 0x4342U : 0x4140U);
    return ptx_fma_f16x2(biased, 0x3c003c00U, 0xe480e480U);
}

FUNCTION uint scaled_halves(uint word, uint first, uint scales)
{
    return ptx_fma_f16x2(bytes_as_halves(word, first), scales, 0U);
}
