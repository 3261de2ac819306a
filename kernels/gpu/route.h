/* ROUTE. Grid: 1, rows. `ranks` has what each expert is chosen by. Without biases or groups that is
 * its logit, which orders the experts as their scores do, and is not rounded. */
#include "gpu/formula.h"
#include "gpu/group.h"

#define LOWEST (-3.0e38F)

/* A softmax's terms are exp(logit - largest) / total. NaN in `total` spoils a row of either kind.
 */
RECORD(score_scale)
{
    float largest, total;
};

FUNCTION float logit_of(ENV, uint expert)
{
    return inputs[GROUP_Y * args.in_stride + expert];
}

FUNCTION float score_of(ENV, score_scale scale, uint expert)
{
    float logit = logit_of(env, expert);
    return (args.uses_sigmoid != 0U ? sigmoid(logit) : expf(logit - scale.largest)) / scale.total;
}

FUNCTION score_scale find_scale(ENV)
{
    score_scale scale;
    scale.largest = LOWEST;
    for (uint e = THREAD; e < args.experts; e += TD_GROUP_SIZE)
        scale.largest = fmaxf(scale.largest, logit_of(env, e));
    scale.largest = group_max(env, scale.largest);

    float total = 0.0F;
    for (uint e = THREAD; e < args.experts; e += TD_GROUP_SIZE) {
        float logit = logit_of(env, e);
        total += is_nan(logit) ? logit : expf(logit - scale.largest);
    }
    total = group_sum(env, total);
    scale.total = args.uses_sigmoid != 0U && !is_nan(total) ? 1.0F : total;
    return scale;
}

/* The sum of a group's two best scores. */
FUNCTION float worth_of(ENV, uint group)
{
    uint members = args.experts / args.groups;
    float best = LOWEST, second = LOWEST;
    for (uint e = group * members; e < (group + 1U) * members; e++) {
        second = fmaxf(second, fminf(best, ranks[e]));
        best = fmaxf(best, ranks[e]);
    }
    return best + second;
}

/* Leaves in `group_places` how many groups come before each. */
FUNCTION void place_groups(ENV)
{
    BARRIER();
    if (THREAD < args.groups)
        reduce_f[THREAD] = worth_of(env, THREAD);
    BARRIER();
    uint place = 0U;
    for (uint other = 0U; THREAD < args.groups && other < args.groups; other++) {
        if (precedes(reduce_f[other], other, reduce_f[THREAD], THREAD))
            place++;
    }
    group_places[THREAD] = place;
    BARRIER();
}

FUNCTION bool is_eligible(ENV, uint expert)
{
    return args.groups == 0U ||
           group_places[expert / (args.experts / args.groups)] < args.group_picks;
}

/* The best of those that have a bit in `left`, which are the invocation's own experts in turn. */
FUNCTION uint next_expert(ENV, uint left)
{
    float best_rank = 0.0F;
    uint best = TD_NONE;
    for (uint e = THREAD; e < args.experts; e += TD_GROUP_SIZE) {
        if ((left >> e / TD_GROUP_SIZE & 1U) != 0U && precedes(ranks[e], e, best_rank, best)) {
            best_rank = ranks[e];
            best = e;
        }
    }
    best = group_argmax(env, best_rank, best);
    return best == TD_NONE ? 0U : best; /* NaN must not lead outside the matrix */
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    score_scale scale = find_scale(env);
    for (uint e = THREAD; e < args.experts; e += TD_GROUP_SIZE) {
        if (args.has_biases != 0U)
            ranks[e] = score_of(env, scale, e) + choice_biases[e];
        else
            ranks[e] = args.groups != 0U ? score_of(env, scale, e) : logit_of(env, e);
    }
    if (args.groups != 0U)
        place_groups(env);
    uint left = 0U;
    for (uint e = THREAD; e < args.experts; e += TD_GROUP_SIZE)
        left |= is_eligible(env, e) ? 1U << e / TD_GROUP_SIZE : 0U;

    /* Each invocation keeps every TD_GROUP_SIZE-th pick, and so reads back only its own. */
    uint first = GROUP_Y * args.picks;
    for (uint pick = 0U; pick < args.picks; pick++) {
        uint expert = next_expert(env, left);
        if (expert % TD_GROUP_SIZE == THREAD)
            left &= ~(1U << expert / TD_GROUP_SIZE);
        if (pick % TD_GROUP_SIZE == THREAD)
            expert_map[first + pick] = expert;
    }

    float total = 0.0F;
    for (uint pick = THREAD; pick < args.picks; pick += TD_GROUP_SIZE)
        total += score_of(env, scale, expert_map[first + pick]);
    total = args.renormalise != 0U ? group_sum(env, total) : 1.0F;
    for (uint pick = THREAD; pick < args.picks; pick += TD_GROUP_SIZE) {
        uint expert = expert_map[first + pick];
        float weight = score_of(env, scale, expert) / total * args.scale;
        pick_weights[first + pick] =
            args.has_scales != 0U ? weight * expert_scales[expert] : weight;
    }
    END_OF_KERNEL();
}
