/* SAMPLE's first stage (gpu/draw.h). Grid: slices, rows. */
#include "gpu/draw.h"

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    draw d = draw_of_row(env);
    if (d.slot == TD_NONE)
        return;
    bool draws_from_all = d.temperature > 0.0F && d.top_k == 0U;

    float faults = 0.0F, largest = NO_FLOOR, total = 0.0F;
    candidate best = candidate_of(0.0F, TD_NONE);
    float4 ahead = quad_with(env, token_in_cell(env, GROUP_X, 0U));
    ROLLED
    for (uint nth = 0U; nth < 4U * CELL_QUADS; nth += 4U) {
        uint first = token_in_cell(env, GROUP_X, nth);
        float4 logits = ahead;
        if (nth + 4U < 4U * CELL_QUADS)
            ahead = quad_with(env, token_in_cell(env, GROUP_X, nth + 4U));
        for (uint i = 0U; i < 4U && first + i < args.choices; i++) {
            float x = element_of(logits, i), before = largest;
            if (!is_finite(x))
                faults = 1.0F;
            largest = fmaxf(largest, x);
            if (draws_from_all && d.top_p > 0.0F)
                total = total * weight_of(d, before, largest) + weight_of(d, x, largest);
            best = better(best, draws_from_all ? with_noise(d, x, first + i) : x, first + i);
        }
    }
    summaries[4U * cells_at(env, GROUP_X) + GROUP_X % 4U] = FLOAT_TO_BITS(largest);

    float of_slice = group_max(env, largest);
    total = group_sum(env, total > 0.0F ? total * weight_of(d, largest, of_slice) : 0.0F);
    faults = group_max(env, faults);
    uint luckiest = group_argmax(env, best.value, best.token), at = 4U * summary_at(env, GROUP_X);
    if (best.token == luckiest) {
        summaries[at] = FLOAT_TO_BITS(of_slice);
        summaries[at + 1U] = FLOAT_TO_BITS(total);
        summaries[at + 2U] = FLOAT_TO_BITS(best.value);
        summaries[at + 3U] = faults > 0.0F ? TD_NONE : luckiest;
    }
    END_OF_KERNEL();
}
