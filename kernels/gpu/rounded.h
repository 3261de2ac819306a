/* Rounding a MATMUL's input rows to int8, in the layout of TD_ROUNDED_PIECES. Needs
 * TD_ROUNDED_ARRAYS. The including kernel defines ROUNDED_WORDS as the buffer to write. */

#define ROUNDED_RUN_WORDS (4U * TD_ROUNDED_PIECES)

/* Adding this, 1.5 * 2^23, to a float leaves the nearest integer in its low bits. */
#define ROUNDING_BITS 0x4b400000U

FUNCTION int sum_of_four(ENV, uint first)
{
    return TO_INT(run_sums[first] + run_sums[first + 1U] + run_sums[first + 2U] +
                  run_sums[first + 3U]);
}

/* Every invocation calls this together, with the four values from `index` on, counted through all
 * the rows. Eight neighbours must have one run between them, in order, and all keep it or not. */
FUNCTION void round_four(ENV, uint index, bool is_kept, float4 x)
{
    uint4 magnitudes = bits_of(x) & 0x7fffffffU; /* as bits, NaN is above every number */
    run_largest[THREAD] = max(max(magnitudes.x, magnitudes.y), max(magnitudes.z, magnitudes.w));
    BARRIER();
    uint first = THREAD & ~7U, largest = TD_ROUNDED_LEAST_BITS;
    UNROLL
    for (uint i = 0U; i < 8U; i++)
        largest = max(largest, run_largest[first + i]);

    float scale = BITS_TO_FLOAT(largest) / 127.0F;
    uint4 q = bits_of(x * (1.0F / scale) + four_times(BITS_TO_FLOAT(ROUNDING_BITS)));
    run_sums[THREAD] = q.x + q.y + q.z + q.w - (ROUNDING_BITS << 2);
    BARRIER();
    if (!is_kept)
        return;

    uint at = index / 32U * ROUNDED_RUN_WORDS, own = THREAD % 8U;
    q = q & 255U;
    ROUNDED_WORDS[at + own] = q.x | q.y << 8 | q.z << 16 | q.w << 24;
    if (own != 0U)
        return;
    int low = sum_of_four(env, first), high = sum_of_four(env, first + 4U);
    at += 8U; /* the third piece */
    ROUNDED_WORDS[at + TD_ROUNDED_SCALE] = FLOAT_TO_BITS(scale);
    ROUNDED_WORDS[at + TD_ROUNDED_SUM] = FLOAT_TO_BITS(scale * TO_FLOAT(low + high));
    ROUNDED_WORDS[at + TD_ROUNDED_HALF_SUMS] = FLOAT_TO_BITS(scale * TO_FLOAT(low));
    ROUNDED_WORDS[at + TD_ROUNDED_HALF_SUMS + 1U] = FLOAT_TO_BITS(scale * TO_FLOAT(high));
}

#undef ROUNDED_WORDS /* all of CUDA's kernels are in one module */
