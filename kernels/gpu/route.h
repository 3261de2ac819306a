/* ROUTE. Grid: 1, rows. */
#include "gpu/group.h"

/* The expert that comes next after `last`; TD_NONE asks for the first. */
FUNCTION uint next_expert(ENV, uint logits, uint last)
{
    float last_logit = last == TD_NONE ? 0.0F : inputs[logits + last], best_logit = 0.0F;
    uint best = TD_NONE;
    for (uint e = THREAD; e < args.choices; e += TD_GROUP_SIZE) {
        float logit = inputs[logits + e];
        bool is_left = last == TD_NONE || precedes(last_logit, last, logit, e);
        if (is_left && precedes(logit, e, best_logit, best)) {
            best_logit = logit;
            best = e;
        }
    }
    best = group_argmax(env, best_logit, best);
    return best == TD_NONE ? 0U : best; /* NaN must not lead outside the matrix */
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint logits = GROUP_Y * args.in_stride, first = GROUP_Y * args.picks, expert = TD_NONE;
    float largest = 0.0F, total = 0.0F;
    for (uint pick = 0U; pick < args.picks; pick++) {
        expert = next_expert(env, logits, expert);
        if (pick == 0U)
            largest = inputs[logits + expert];
        float weight = expf(inputs[logits + expert] - largest);
        total += weight;
        if (THREAD == 0U) {
            expert_map[first + pick] = expert;
            pick_weights[first + pick] = weight;
        }
    }
    if (args.renormalise == 0U) {
        total = 0.0F;
        for (uint e = THREAD; e < args.choices; e += TD_GROUP_SIZE)
            total += expf(inputs[logits + e] - largest);
        total = group_sum(env, total);
    }
    for (uint pick = 0U; THREAD == 0U && pick < args.picks; pick++)
        pick_weights[first + pick] /= total;
    END_OF_KERNEL();
}
