/* ROPE_KV. Grid: query heads and then KV heads, records. An invocation makes a pair of dimensions.
 */
#include "gpu/pages.h"

/* Rounds here, to nearest even and within f16's range: PACK_F16 may truncate, or overflow. */
FUNCTION float round_for_f16(float x)
{
    uint bits = FLOAT_TO_BITS(x), magnitude = bits & 0x7fffffffU;
    if (magnitude > 0x7f800000U)
        return x;
    magnitude = min(magnitude, 0x477fe000U);
    magnitude = (magnitude + 0xfffU + (magnitude >> 13 & 1U)) & 0xffffe000U;
    return BITS_TO_FLOAT((bits & 0x80000000U) | magnitude);
}

FUNCTION void store_pair(ENV, uint bank, uint at, float x, float y)
{
    uint word = PACK_F16(round_for_f16(x), round_for_f16(y));
    if (bank == 0U)
        bank0[at] = word;
    else if (bank == 1U)
        bank1[at] = word;
    else if (bank == 2U)
        bank2[at] = word;
    else
        bank3[at] = word;
}

FUNCTION float normalised(ENV, uint head, uint d)
{
    float x = inputs[head + d];
    return args.has_norm != 0U ? x * norm_weights[(GROUP_X < args.heads ? 0U : args.dim) + d] : x;
}

FUNCTION float rotated(ENV, uint head, uint angles, uint d)
{
    float x = normalised(env, head, d);
    if (d >= args.rotated_dim)
        return x;
    uint pairs = args.rotated_dim / 2U;
    bool halves = args.split_halves != 0U;
    uint pair = halves ? d % pairs : d / 2U;
    uint partner = halves ? (d + pairs) % args.rotated_dim : d ^ 1U;
    float cosine = BITS_TO_FLOAT(table[angles + 2U * pair]);
    float sine = BITS_TO_FLOAT(table[angles + 2U * pair + 1U]);
    return x * cosine + normalised(env, head, partner) * (d < partner ? -sine : sine);
}

FUNCTION float norm_scale(ENV, uint head)
{
    if (args.has_norm == 0U)
        return 1.0F;
    float squares = 0.0F;
    for (uint d = THREAD; d < args.dim; d += TD_GROUP_SIZE)
        squares += inputs[head + d] * inputs[head + d];
    return rsqrtf(group_sum(env, squares) / TO_FLOAT(args.dim) + args.epsilon);
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint record = record_at(env, GROUP_Y, TD_KV_WORDS);
    uint row = table[record + TD_KV_ROW], angles = table[record + TD_KV_ANGLES_AT];
    uint append = table[record + TD_KV_APPEND];
    uint head = row * args.in_stride + GROUP_X * args.dim;
    float scale = norm_scale(env, head);

    for (uint pair = THREAD; pair < args.dim / 2U; pair += TD_GROUP_SIZE) {
        float x = rotated(env, head, angles, 2U * pair) * scale;
        float y = rotated(env, head, angles, 2U * pair + 1U) * scale;
        if (GROUP_X < args.heads) {
            uint at = row * args.out_stride + GROUP_X * args.dim + 2U * pair;
            outputs[at] = x;
            outputs[at + 1U] = y;
        } else if (append != TD_NONE) {
            uint page = append / TD_PAGE_TOKENS, place = append % TD_PAGE_TOKENS;
            uint bank = bank_of(env, page), at = head_at(env, page, GROUP_X - args.heads);
            uint value = head + args.kv_heads * args.dim + 2U * pair;
            store_pair(env, bank, at + TD_KEY_WORD(place, pair), x, y);
            store_pair(env, bank, at + TD_VALUE_WORD(args.dim / 2U, place, pair), inputs[value],
                       inputs[value + 1U]);
        }
    }
}
