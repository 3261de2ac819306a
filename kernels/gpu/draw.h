/* What SAMPLE's two stages share.
 *
 * The first takes a row's logits in *slices*, a work-group for each. An invocation's part of a
 * slice is a *cell*: eight quads of tokens, TD_GROUP_SIZE quads apart. It leaves in the row's
 * `summaries`
 *
 *   for each cell    its largest logit; a word of four has an invocation's cells of four slices
 *   for each slice   its largest logit, its weight relative to that, and its luckiest token's score
 *                    and id; TD_NONE if a logit is not finite
 *
 * An unfiltered draw needs only the second. A filter looks again at the few cells that the first
 * show to hold a likely token. */
#include "abi/noise.h"
#include "gpu/group.h"

#define NO_FLOOR (-3.4028234e38F)
#define CELL_QUADS (TD_SAMPLE_SLICE / TD_GROUP_SIZE / 4U)

RECORD(draw)
{
    float temperature, top_p, min_p;
    uint slot, top_k, key_low, key_high;
};

RECORD(candidate)
{
    float value;
    uint token; /* TD_NONE: there is none */
};

/* Its slot is TD_NONE if this work-group's row is not to be drawn from. */
FUNCTION draw draw_of_row(ENV)
{
    uint record = record_at(env, GROUP_Y, TD_SAMPLE_WORDS);
    draw d;
    d.slot = table[record + TD_SAMPLE_SLOT];
    d.temperature = BITS_TO_FLOAT(table[record + TD_SAMPLE_TEMPERATURE]);
    d.top_k = table[record + TD_SAMPLE_TOP_K];
    d.top_p = BITS_TO_FLOAT(table[record + TD_SAMPLE_TOP_P]);
    d.min_p = BITS_TO_FLOAT(table[record + TD_SAMPLE_MIN_P]);
    d.key_low = table[record + TD_SAMPLE_KEY_LOW];
    d.key_high = table[record + TD_SAMPLE_KEY_HIGH];
    return d;
}

FUNCTION candidate candidate_of(float value, uint token)
{
    candidate c;
    c.value = value;
    c.token = token;
    return c;
}

FUNCTION bool is_before(candidate a, candidate b)
{
    return precedes(a.value, a.token, b.value, b.token);
}

FUNCTION candidate better(candidate best, float value, uint token)
{
    bool wins = precedes(value, token, best.value, best.token);
    return candidate_of(wins ? value : best.value, wins ? token : best.token);
}

FUNCTION float with_noise(draw d, float logit, uint token)
{
    return logit + d.temperature * td_gumbel(d.key_low, d.key_high, token);
}

/* A masked logit is so low that the quotient would overflow. */
FUNCTION float weight_of(draw d, float logit, float largest)
{
    return expf(fmaxf(logit - largest, -200.0F * d.temperature) / d.temperature);
}

FUNCTION float element_of(float4 x, uint index)
{
    return index == 0U ? x.x : index == 1U ? x.y : index == 2U ? x.z : x.w;
}

/* The `nth` token of this invocation's cell of a slice. It may lie past the vocabulary's end. */
FUNCTION uint token_in_cell(ENV, uint slice, uint nth)
{
    return slice * TD_SAMPLE_SLICE + 4U * (nth / 4U * TD_GROUP_SIZE + THREAD) + nth % 4U;
}

/* The quad with a token's logit, or the row's last. */
FUNCTION float4 quad_with(ENV, uint token)
{
    return inputs[(GROUP_Y * args.in_stride + min(token, args.choices - 1U)) / 4U];
}

/* These two count in words of four. */
FUNCTION uint cells_at(ENV, uint slice)
{
    return GROUP_Y * TD_SAMPLE_SUMMARIES(args.slices) + args.slices + slice / 4U * TD_GROUP_SIZE +
           THREAD;
}

FUNCTION uint summary_at(ENV, uint slice)
{
    return GROUP_Y * TD_SAMPLE_SUMMARIES(args.slices) + slice;
}
