#include "model/rope.h"

#include <math.h>

#define TURN 6.283185307179586

static double plain_frequency(const td_scaling *scaling, uint32_t pair)
{
    return pow(scaling->theta, -2.0 * pair / scaling->rotated_dim);
}

static float blended_divisor(const td_scaling *scaling, double kept)
{
    kept = fmin(fmax(kept, 0), 1);
    return (float)(1 / (kept + (1 - kept) / scaling->factor));
}

td_divisors td_divisors_linear(double factor)
{
    td_divisors divisors;
    for (size_t i = 0; i < TD_COUNT(divisors.of); i++)
        divisors.of[i] = (float)factor;
    return divisors;
}

/* The blend is linear in a pair's turns. */
td_divisors td_divisors_llama3(const td_scaling *scaling)
{
    td_divisors divisors = {0};
    double band = fmax(scaling->fast_turns - scaling->slow_turns, 1e-9);
    for (uint32_t i = 0; i < scaling->rotated_dim / 2; i++) {
        double turns = scaling->context * plain_frequency(scaling, i) / TURN;
        divisors.of[i] = blended_divisor(scaling, (turns - scaling->slow_turns) / band);
    }
    return divisors;
}

static double pair_with_turns(const td_scaling *scaling, double turns)
{
    return scaling->rotated_dim * log(scaling->context / (turns * TURN)) /
           (2 * log(scaling->theta));
}

/* The blend is linear in a pair's number. */
td_divisors td_divisors_yarn(const td_scaling *scaling, bool whole_pairs)
{
    double first = pair_with_turns(scaling, scaling->fast_turns);
    double last = pair_with_turns(scaling, scaling->slow_turns);
    first = fmax(whole_pairs ? floor(first) : first, 0);
    last = fmin(whole_pairs ? ceil(last) : last, scaling->rotated_dim - 1);

    td_divisors divisors = {0};
    for (uint32_t i = 0; i < scaling->rotated_dim / 2; i++)
        divisors.of[i] =
            blended_divisor(scaling, 1 - (i - first) / (last == first ? 1e-3 : last - first));
    return divisors;
}

void td_rope_frequencies(const td_scaling *scaling, const td_divisors *divisors, float *out)
{
    for (uint32_t i = 0; i < scaling->rotated_dim / 2; i++)
        out[i] = (float)(plain_frequency(scaling, i) / divisors->of[i]);
}

void td_rope_angles(const td_spec *spec, bool is_long, uint32_t position, float *out)
{
    for (const td_rope *rope = spec->ropes; rope < spec->ropes + spec->rope_count; rope++) {
        const float *frequencies = rope->frequencies[is_long];
        for (size_t i = 0; i < rope->rotated_dim / 2; i++) {
            float angle = (float)position * frequencies[i]; /* in f32, as models were trained */
            *out++ = cosf(angle) * rope->magnitude;
            *out++ = sinf(angle) * rope->magnitude;
        }
        if (rope->query_period) {
            uint32_t periods = position / rope->query_period;
            *out++ = 1 + rope->query_growth * logf(1 + (float)periods);
            *out++ = 0;
        }
    }
}

static uint32_t floats_before(const td_spec *spec, uint32_t rope)
{
    uint32_t floats = 0;
    for (uint32_t i = 0; i < rope; i++)
        floats += spec->ropes[i].rotated_dim + (spec->ropes[i].query_period ? 2 : 0);
    return floats;
}

uint32_t td_rope_angle_floats(const td_spec *spec)
{
    return floats_before(spec, spec->rope_count);
}

uint32_t td_rope_offset(const td_spec *spec, uint32_t group)
{
    uint32_t rope = spec->groups[group].rope;
    return rope == TD_NO_ROPE ? 0 : floats_before(spec, rope);
}
