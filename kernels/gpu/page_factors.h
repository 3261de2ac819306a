/* Q8_0 pages hold more than f16 does. A kernel that expands them to f16 first multiplies them by a
 * *factor*: a power of two of at most 1, which it takes out of its f32 sums again. The factor for
 * several tokens is the least of theirs. Needs gpu/q_tile.h. */

/* 127 steps of a scale below 2^9 fit. A spoilt key stays NaN whatever its factor. */
FUNCTION float factor_for(uint bf16_scale)
{
    uint exponent = bf16_scale >> 7 & 255U, most = 127U + 8U;
    if (exponent <= most || exponent == 255U)
        return 1.0F;
    return BITS_TO_FLOAT((127U - (exponent - most)) << 23);
}

/* For one block of the four tokens from `token` on: the keys' factor in x, and the values' in y. */
FUNCTION float2 factors_of_quad(ENV, record_run run, uint token, uint block)
{
    uint page = page_near(env, run, token), head = head_at(env, page, run.kv_head) / 4U;
    uint at = scales_at(env, head, block, token % TD_PAGE_TOKENS / 4U);
    uint4 scales = load_four(env, bank_of(env, page), steps_from(at, 0U)).of[0];
    float2 least = FLOAT2(1.0F, 1.0F);
    UNROLL
    for (uint i = 0U; i < 4U; i++) {
        uint word = word_of(scales, i);
        if (is_within(token + i, run.begin, run.end))
            least =
                FLOAT2(fminf(least.x, factor_for(word)), fminf(least.y, factor_for(word >> 16)));
    }
    return least;
}
