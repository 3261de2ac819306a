/* Appending a token's key and value to a page (abi/page.h). The including kernel defines element(),
 * which gives a dimension of either, and store_word(). Needs gpu/pages.h. */

/* The largest magnitude of `count` dimensions as bits, where NaN is above every number. */
FUNCTION uint largest_bits(ENV, bool is_value, uint first, uint count)
{
    uint largest = 0U;
    for (uint d = first; d < first + count; d++)
        largest = max(largest, magnitude_bits(element(env, is_value, d)));
    return largest;
}

/* The bf16 scale of a block, rounded up so that no element exceeds 127 steps. */
FUNCTION uint scale_for(uint largest)
{
    if (BITS_TO_FLOAT(largest) < TD_KV_SMALLEST_MAX)
        return 0U;
    return (FLOAT_TO_BITS(BITS_TO_FLOAT(largest) / 127.0F) + 0xffffU) >> 16;
}

FUNCTION uint pack_bytes(ENV, bool is_value, uint bundle, uint scale)
{
    uint word = 0U;
    for (uint i = 0U; i < 4U && scale != 0U; i++) {
        float x = element(env, is_value, 4U * bundle + i) / BITS_TO_FLOAT(scale << 16);
        word |= (TO_UINT(TO_INT(x + (x < 0.0F ? -0.5F : 0.5F))) & 255U) << 8U * i;
    }
    return word;
}

FUNCTION uint pack_halves(ENV, bool is_value, uint bundle)
{
    return PACK_F16(element(env, is_value, 2U * bundle), element(env, is_value, 2U * bundle + 1U));
}

/* What is spoilt is judged and written as bits, which no compiler's view of NaN can change. */
FUNCTION void append_bundle(ENV, uint bank, uint head, uint place, uint bundle)
{
    bool is_f16 = KV_TYPE == TD_KV_F16;
    uint first = is_f16 ? 2U * bundle : 4U * bundle / TD_KV_BLOCK * TD_KV_BLOCK;
    uint of_key = largest_bits(env, false, first, is_f16 ? 2U : TD_KV_BLOCK);
    uint of_value = largest_bits(env, true, first, is_f16 ? 2U : TD_KV_BLOCK);
    bool is_spoilt = max(of_key, of_value) >= (is_f16 ? TD_F16_LIMIT_BITS : TD_Q8_0_LIMIT_BITS);

    uint key = is_f16 ? TD_SPOILT_KEY : 0U, value = 0U, scales = TD_SPOILT_SCALES;
    if (!is_spoilt && is_f16) {
        key = pack_halves(env, false, bundle);
        value = pack_halves(env, true, bundle);
    } else if (!is_spoilt) {
        uint key_scale = scale_for(of_key), value_scale = scale_for(of_value);
        key = pack_bytes(env, false, bundle, key_scale);
        value = pack_bytes(env, true, bundle, value_scale);
        scales = key_scale | value_scale << 16;
    }

    store_word(env, bank, head + TD_KEY_WORD(place, bundle), key);
    store_word(env, bank, head + TD_VALUE_WORD(bundles(env), place, bundle), value);
    if (!is_f16 && 4U * bundle == first)
        store_word(env, bank, head + TD_SCALE_WORD(bundles(env), place, first / TD_KV_BLOCK),
                   scales);
}

FUNCTION void append_token(ENV, uint where, uint kv_head)
{
    uint page = where / TD_PAGE_TOKENS, place = where % TD_PAGE_TOKENS;
    uint bank = bank_of(env, page), head = head_at(env, page, kv_head);
    for (uint bundle = THREAD; bundle < bundles(env); bundle += TD_GROUP_SIZE)
        append_bundle(env, bank, head, place, bundle);
}
