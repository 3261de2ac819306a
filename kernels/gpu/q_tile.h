/* The tuned attention kernels read a page once for many *q_rows*: the queries of a band of one KV
 * head's group, for a *run* of records, as a prompt's are. Grid: KV heads x bands, records, splits;
 * the work-group of a run's first record does all of it, and those of the others return. */
#include "gpu/pages.h"
#include "gpu/splits.h"

/* A run's tokens have no gaps, so all of them hold numbers. */
FUNCTION bool continues_run(ENV, uint index, uint longest)
{
    if (index % longest == 0U || index >= list_count(env))
        return false;
    uint begin = field_of(env, index, TD_KV_BEGIN), end = field_of(env, index - 1U, TD_KV_END);
    return field_of(env, index, TD_KV_PAGES_AT) == field_of(env, index - 1U, TD_KV_PAGES_AT) &&
           field_of(env, index - 1U, TD_KV_BEGIN) <= begin && begin <= end &&
           end <= field_of(env, index, TD_KV_END);
}

RECORD(record_run)
{
    uint records, begin, end, pages_at; /* no records: there is nothing to do */
    uint kv_head, first_chunk_at;
};

FUNCTION record_run find_run(ENV, uint q_rows)
{
    record_run run;
    uint longest = q_rows / args.band;
    run.records = run.begin = run.end = run.pages_at = run.first_chunk_at = 0U;
    run.kv_head = GROUP_X % args.kv_heads;
    if (GROUP_Y >= list_count(env) || continues_run(env, GROUP_Y, longest) ||
        is_apart(env, GROUP_Y) != (args.takes_decodes != 0U))
        return run;
    for (run.records = 1U; continues_run(env, GROUP_Y + run.records, longest);)
        run.records++;
    run.begin = field_of(env, GROUP_Y, TD_KV_BEGIN);
    run.end = field_of(env, GROUP_Y + run.records - 1U, TD_KV_END);
    run.pages_at = field_of(env, GROUP_Y, TD_KV_PAGES_AT);
    run.first_chunk_at = first_chunk(env, run.begin, GROUP_Z);
    if (max(run.begin, run.first_chunk_at) >= run.end)
        run.records = 0U;
    return run;
}

/* A split's tokens in *steps* of a size that divides a chunk. They end at or after `run.end`. */
FUNCTION uint first_step(record_run run, uint size)
{
    return max(run.first_chunk_at, run.begin / size * size);
}

FUNCTION uint next_step(ENV, uint first, uint size)
{
    uint next = first + size;
    return next % TD_SPLIT_TOKENS == 0U ? next + (args.splits - 1U) * TD_SPLIT_TOKENS : next;
}

RECORD(q_row_task)
{
    uint begin, end; /* equal in an unused q_row */
    uint query_at;   /* in float4 */
    uint out_at, lse_at;
};

FUNCTION q_row_task task_of(ENV, record_run run, uint q_row)
{
    uint group = args.heads / args.kv_heads;
    uint member = GROUP_X / args.kv_heads * args.band + q_row % args.band;
    uint head = run.kv_head * group + min(member, group - 1U);
    uint index = GROUP_Y + min(q_row / args.band, run.records - 1U);

    q_row_task task;
    task.begin = field_of(env, index, TD_KV_BEGIN);
    task.end = member < group && q_row / args.band < run.records ? field_of(env, index, TD_KV_END)
                                                                 : task.begin;
    task.query_at = (field_of(env, index, TD_KV_ROW) * args.in_stride + head * args.dim) / 4U;
    task.out_at = partial_at(env, index, GROUP_Z) + head * args.dim;
    task.lse_at = partial_at(env, index, GROUP_Z) + args.heads * args.dim + head;
    return task;
}

FUNCTION bool is_within(uint token, uint begin, uint end)
{
    return token - begin < end - begin;
}

FUNCTION float4 masked(float4 x, uint token, q_row_task task, float otherwise)
{
    return FLOAT4(is_within(token, task.begin, task.end) ? x.x : otherwise,
                  is_within(token + 1U, task.begin, task.end) ? x.y : otherwise,
                  is_within(token + 2U, task.begin, task.end) ? x.z : otherwise,
                  is_within(token + 3U, task.begin, task.end) ? x.w : otherwise);
}

/* The page with `token`, or the nearest that the run has. */
FUNCTION uint page_near(ENV, record_run run, uint token)
{
    return table[run.pages_at + min(max(token, run.begin), run.end - 1U) / TD_PAGE_TOKENS];
}

RECORD(four_words)
{
    uint4 of[4];
};

#define LOAD_FOUR(bank)           \
    {                             \
        words.of[0] = bank[at.x]; \
        words.of[1] = bank[at.y]; \
        words.of[2] = bank[at.z]; \
        words.of[3] = bank[at.w]; \
    }

/* Four at once, so that the loads are not parted by the choice of bank. */
FUNCTION four_words load_four(ENV, uint bank, uint4 at)
{
    four_words words;
#ifdef CHOOSE_BANK
    LOAD_FOUR(CHOOSE_BANK(bank))
#else
    if (bank == 0U)
        LOAD_FOUR(bank0)
    else if (bank == 1U)
        LOAD_FOUR(bank1)
    else if (bank == 2U)
        LOAD_FOUR(bank2)
    else
        LOAD_FOUR(bank3)
#endif
    return words;
}

FUNCTION uint4 steps_from(uint first, uint step)
{
    return UINT4(first, first + step, first + 2U * step, first + 3U * step);
}

/* The scale words of four tokens for a block of a Q8_0 head. All positions are in 128-bit words. */
FUNCTION uint scales_at(ENV, uint head, uint block, uint token_quad)
{
    return head + TD_SCALE_WORD(bundles(env), 0U, block) / 4U + token_quad;
}

/* Eight dimensions of the values of four tokens, as they are loaded. */
RECORD(value_words)
{
    four_words tokens;
    uint4 scales;
};

FUNCTION value_words fetch_value_words(ENV, uint bank, uint head, uint token, uint octet)
{
    uint place = token % TD_PAGE_TOKENS, pitch = bundles(env) / 4U;
    uint at = head + TD_VALUE_WORD(bundles(env), place, 0U) / 4U;
    value_words words;
    words.tokens =
        load_four(env, bank, steps_from(at + (KV_TYPE == TD_KV_F16 ? octet : octet / 2U), pitch));
    words.scales = UINT4(0U, 0U, 0U, 0U);
    if (KV_TYPE == TD_KV_Q8_0)
        words.scales =
            load_four(env, bank, steps_from(scales_at(env, head, octet / 4U, place / 4U), 0U))
                .of[0];
    return words;
}

FUNCTION uint word_of(uint4 words, uint index)
{
    return index == 0U ? words.x : index == 1U ? words.y : index == 2U ? words.z : words.w;
}

/* Each token's as f16, or as bytes in x and y with their scale in z. Tokens outside the run, which
 * may hold NaN, give zeros. */
FUNCTION four_words values_in(ENV, value_words words, record_run run, uint token, uint octet)
{
    four_words v;
    UNROLL
    for (uint i = 0U; i < 4U; i++) {
        uint4 bits = words.tokens.of[i];
        uint scale = word_of(words.scales, i) & 0xffff0000U;
        if (KV_TYPE == TD_KV_Q8_0)
            bits = octet % 2U == 0U ? UINT4(bits.x, bits.y, scale, 0U)
                                    : UINT4(bits.z, bits.w, scale, 0U);
        v.of[i] = bits & (is_within(token + i, run.begin, run.end) ? TD_NONE : 0U);
    }
    return v;
}

FUNCTION four_words load_values(ENV, record_run run, uint bank, uint head, uint token, uint octet)
{
    return values_in(env, fetch_value_words(env, bank, head, token, octet), run, token, octet);
}

FUNCTION float4 f16_quad(uint low, uint high)
{
    float2 a = UNPACK_F16(low), b = UNPACK_F16(high);
    return FLOAT4(a.x, a.y, b.x, b.y);
}
