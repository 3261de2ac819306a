/* The first half of ATTENTION. Grid: heads x bands, records, splits; a band is up to
 * TD_GROUP_SIZE pairs of a head's dimensions.
 *
 * Tokens come in rounds, with an online softmax. In a round each invocation scores one token, and
 * then sums the values of one pair of dimensions over a share of the round's tokens. */
#include "gpu/bank_loads.h"
#include "gpu/group.h"
#include "gpu/pages.h"
#include "gpu/splits.h"

/* Two neighbouring dimensions of the key, or the value, of the round's token `t`. */
FUNCTION float2 load_pair(ENV, uint t, uint place, uint pair, bool is_value)
{
    uint bundle = KV_TYPE == TD_KV_F16 ? pair : pair / 2U;
    uint at = is_value ? TD_VALUE_WORD(bundles(env), place, bundle) : TD_KEY_WORD(place, bundle);
    uint word = load_word(env, token_bank[t], token_head[t] + at);
    if (KV_TYPE == TD_KV_F16)
        return UNPACK_F16(word);

    at = TD_SCALE_WORD(bundles(env), place, 2U * pair / TD_KV_BLOCK);
    uint scales = load_word(env, token_bank[t], token_head[t] + at);
    word >>= pair % 2U * 16U;
    return FLOAT2(signed_byte(word), signed_byte(word >> 8)) *
           BITS_TO_FLOAT(is_value ? scales & 0xffff0000U : scales << 16);
}

FUNCTION float score_pair(ENV, uint place, uint pair)
{
    float2 key = load_pair(env, THREAD, place, pair, false);
    return query[2U * pair] * key.x + query[2U * pair + 1U] * key.y;
}

/* Also notes where the token is. */
FUNCTION float score_token(ENV, uint record, uint kv_head, uint token)
{
    uint page = table[table[record + TD_KV_PAGES_AT] + token / TD_PAGE_TOKENS];
    token_bank[THREAD] = bank_of(env, page);
    token_head[THREAD] = head_at(env, page, kv_head);

    uint place = token % TD_PAGE_TOKENS, pair = 0U;
    float score = 0.0F;
    for (; pair + 2U <= args.dim / 2U; pair += 2U)
        score += score_pair(env, place, pair) + score_pair(env, place, pair + 1U);
    if (pair < args.dim / 2U)
        score += score_pair(env, place, pair);
    return score;
}

FUNCTION float2 weighted_value(ENV, uint first, uint t, uint pair)
{
    return load_pair(env, t, (first + t) % TD_PAGE_TOKENS, pair, true) * token_weight[t];
}

FUNCTION float2 blend(ENV, uint first, uint t, uint step, uint count, uint pair)
{
    float2 sum = FLOAT2(0.0F, 0.0F);
    for (; t + step < count; t += 2U * step)
        sum += weighted_value(env, first, t, pair) + weighted_value(env, first, t + step, pair);
    if (t < count)
        sum += weighted_value(env, first, t, pair);
    return sum;
}

/* Adds up the shares of each pair; the first `pairs` invocations get the totals. */
FUNCTION float sum_shares(ENV, float share, uint pairs)
{
    BARRIER();
    reduce_f[THREAD] = share;
    BARRIER();
    float sum = 0.0F;
    for (uint i = 0U; THREAD < pairs && i < TD_GROUP_SIZE / pairs; i++)
        sum += reduce_f[i * pairs + THREAD];
    return sum;
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint record = record_at(env, GROUP_Y, TD_KV_WORDS), end = table[record + TD_KV_END];
    uint begin = table[record + TD_KV_BEGIN];
    uint chunk = first_chunk(env, begin, GROUP_Z);
    if (max(begin, chunk) >= end)
        return;

    uint head = GROUP_X % args.heads, first_pair = GROUP_X / args.heads * TD_GROUP_SIZE;
    uint pairs = min(args.dim / 2U - first_pair, TD_GROUP_SIZE), shares = TD_GROUP_SIZE / pairs;
    uint pair = first_pair + THREAD % pairs, share = THREAD / pairs;
    for (uint d = THREAD; d < args.dim; d += TD_GROUP_SIZE)
        query[d] =
            inputs[table[record + TD_KV_ROW] * args.in_stride + head * args.dim + d] * args.scale;

    float largest = TD_EMPTY_LSE, total = 0.0F;
    float2 sum = FLOAT2(0.0F, 0.0F);
    for (; chunk < end; chunk += args.splits * TD_SPLIT_TOKENS) {
        uint first = max(chunk, begin), count = min(chunk + TD_SPLIT_TOKENS, end) - first;
        float score = TD_EMPTY_LSE;
        BARRIER();
        if (THREAD < count)
            score = score_token(env, record, head / (args.heads / args.kv_heads), first + THREAD);

        float before = largest;
        largest = fmaxf(largest, group_max(env, score));
        float fade = expf(before - largest), weight = THREAD < count ? expf(score - largest) : 0.0F;
        if (!is_finite(score)) /* a driver's exp() may make a number of it */
            weight = score;
        token_weight[THREAD] = weight;
        total = total * fade + weight;
        BARRIER();
        if (share < shares)
            sum = sum * fade + blend(env, first, share, shares, count, pair);
    }

    total = group_sum(env, total);
    float x = sum_shares(env, sum.x, pairs), y = sum_shares(env, sum.y, pairs);
    uint partial = partial_at(env, GROUP_Y, GROUP_Z);
    if (THREAD < pairs) {
        partials[partial + head * args.dim + 2U * pair] = x / total;
        partials[partial + head * args.dim + 2U * pair + 1U] = y / total;
    }
    if (THREAD == 0U && first_pair == 0U)
        partials[partial + args.heads * args.dim + head] = largest + logf(total);
    END_OF_KERNEL();
}
