/* The first half of ATTENTION. Grid: heads x bands, records, splits; a band is up to
 * TD_GROUP_SIZE pairs of a head's dimensions.
 *
 * Tokens come in rounds, with an online softmax. In a round each invocation scores one token, and
 * then sums the values of one pair of dimensions over a share of the round's tokens. */
#include "gpu/pages.h"
#include "gpu/splits.h"

FUNCTION float2 load_pair(ENV, uint bank, uint at)
{
    if (bank == 0U)
        return UNPACK_F16(bank0[at]);
    if (bank == 1U)
        return UNPACK_F16(bank1[at]);
    if (bank == 2U)
        return UNPACK_F16(bank2[at]);
    return UNPACK_F16(bank3[at]);
}

FUNCTION float score_pair(ENV, uint bank, uint keys, uint pair)
{
    float2 key = load_pair(env, bank, keys + TD_KEY_WORD(0U, pair));
    return query[2U * pair] * key.x + query[2U * pair + 1U] * key.y;
}

/* Also notes where the token's values are. */
FUNCTION float score_token(ENV, uint record, uint kv_head, uint token)
{
    uint page = table[table[record + TD_KV_PAGES_AT] + token / TD_PAGE_TOKENS];
    uint bank = bank_of(env, page), head = head_at(env, page, kv_head),
         place = token % TD_PAGE_TOKENS;
    value_bank[THREAD] = bank;
    value_at[THREAD] = head + TD_VALUE_WORD(args.dim / 2U, place, 0U);

    uint keys = head + TD_KEY_WORD(place, 0U), pair = 0U;
    float score = 0.0F;
    for (; pair + 2U <= args.dim / 2U; pair += 2U)
        score += score_pair(env, bank, keys, pair) + score_pair(env, bank, keys, pair + 1U);
    if (pair < args.dim / 2U)
        score += score_pair(env, bank, keys, pair);
    return score;
}

FUNCTION float2 weighted_value(ENV, uint t, uint pair)
{
    return load_pair(env, value_bank[t], value_at[t] + pair) * token_weight[t];
}

FUNCTION float2 blend(ENV, uint t, uint step, uint count, uint pair)
{
    float2 sum = FLOAT2(0.0F, 0.0F);
    for (; t + step < count; t += 2U * step)
        sum += weighted_value(env, t, pair) + weighted_value(env, t + step, pair);
    if (t < count)
        sum += weighted_value(env, t, pair);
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
    uint record = record_at(env, GROUP_Y, TD_KV_WORDS), span = tokens_per_split(env, record);
    uint begin = table[record + TD_KV_BEGIN] + GROUP_Z * span;
    uint end = min(begin + span, table[record + TD_KV_END]);
    if (begin >= end)
        return;

    uint head = GROUP_X % args.heads, first_pair = GROUP_X / args.heads * TD_GROUP_SIZE;
    uint pairs = min(args.dim / 2U - first_pair, TD_GROUP_SIZE), shares = TD_GROUP_SIZE / pairs;
    uint pair = first_pair + THREAD % pairs, share = THREAD / pairs;
    for (uint d = THREAD; d < args.dim; d += TD_GROUP_SIZE)
        query[d] =
            inputs[table[record + TD_KV_ROW] * args.in_stride + head * args.dim + d] * args.scale;

    float largest = TD_EMPTY_LSE, total = 0.0F;
    float2 sum = FLOAT2(0.0F, 0.0F);
    for (uint first = begin; first < end; first += TD_GROUP_SIZE) {
        uint count = min(end - first, TD_GROUP_SIZE);
        float score = TD_EMPTY_LSE;
        BARRIER();
        if (THREAD < count)
            score = score_token(env, record, head / (args.heads / args.kv_heads), first + THREAD);

        float before = largest;
        largest = fmaxf(largest, group_max(env, score));
        float fade = expf(before - largest), weight = THREAD < count ? expf(score - largest) : 0.0F;
        token_weight[THREAD] = weight;
        total = total * fade + weight;
        BARRIER();
        if (share < shares)
            sum = sum * fade + blend(env, share, shares, count, pair);
    }

    total = group_sum(env, total);
    float x = sum_shares(env, sum.x, pairs), y = sum_shares(env, sum.y, pairs);
    uint part = part_at(env, GROUP_Z);
    if (THREAD < pairs) {
        parts[part + head * args.dim + 2U * pair] = x / total;
        parts[part + head * args.dim + 2U * pair + 1U] = y / total;
    }
    if (THREAD == 0U && first_pair == 0U)
        parts[part + args.heads * args.dim + head] = largest + logf(total);
}
