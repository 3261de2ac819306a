/* SAMPLE. Grid: 1, rows. */
#include "abi/noise.h"
#include "gpu/group.h"

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint record = record_at(env, GROUP_Y, TD_SAMPLE_WORDS);
    float temperature = BITS_TO_FLOAT(table[record + TD_SAMPLE_TEMPERATURE]);
    uint key_low = table[record + TD_SAMPLE_KEY_LOW], key_high = table[record + TD_SAMPLE_KEY_HIGH];

    float best_score = 0.0F, faults = 0.0F;
    uint best = TD_NONE;
    for (uint token = THREAD; token < args.choices; token += TD_GROUP_SIZE) {
        float score = inputs[GROUP_Y * args.in_stride + token];
        if ((FLOAT_TO_BITS(score) & 0x7f800000U) == 0x7f800000U)
            faults = 1.0F;
        if (temperature > 0.0F)
            score += temperature * td_gumbel(key_low, key_high, token);
        if (precedes(score, token, best_score, best)) {
            best_score = score;
            best = token;
        }
    }
    best = group_argmax(env, best_score, best);
    if (group_max(env, faults) > 0.0F)
        best = TD_NONE;
    if (THREAD == 0U) {
        slots[table[record + TD_SAMPLE_SLOT]] = best;
        tokens[GROUP_Y] = best;
    }
    END_OF_KERNEL();
}
