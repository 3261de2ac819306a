/* ROUTE. Grid: 1, rows.
 *
 * Choosing the best expert again and again would take a reduction for each pick. Instead each
 * expert gets a *key*, and its *place* is the number of keys that come before it. An invocation
 * counts that for its own experts, the best first, until one misses the picks. So there are two
 * barriers: one after the keys, and one after the places. Groups add two, and a softmax whose
 * scores are needed for the keys adds one.
 *
 * Without biases or groups an expert is chosen by its logit, which orders the experts as their
 * scores do, and is not rounded. NaN comes first, so that it reaches a weight and spoils the row.
 *
 * The router's GEMV may have left the logits in `splits` parts. They are then added up here. */
#include "gpu/formula.h"

#define LOWEST (-3.0e38F)
#define KEY_OF_ZERO 0x80000000U
#define KEY_OF_NAN 0xffffffffU
#define RULED_OUT 0U

/* Keys are ordered as their floats are. */
FUNCTION uint key_of(float x)
{
    uint size = magnitude_bits(x);
    uint key = FLOAT_TO_BITS(x) == size ? KEY_OF_ZERO + size : KEY_OF_ZERO - size;
    return is_nan(x) ? KEY_OF_NAN : key;
}

FUNCTION float float_of(uint key)
{
    return BITS_TO_FLOAT(key >= KEY_OF_ZERO ? key - KEY_OF_ZERO
                                            : (KEY_OF_ZERO - key) | KEY_OF_ZERO);
}

/* Larger, or equal and earlier. */
FUNCTION bool comes_before(uint key, uint index, uint other_key, uint other_index)
{
    return key > other_key || (key == other_key && index < other_index);
}

FUNCTION float load_logit(ENV, uint expert)
{
    if (args.splits == 1U)
        return inputs[GROUP_Y * args.in_stride + expert];
    float parts[TD_ROUTE_MAX_SPLITS], sum = 0.0F;
    UNROLL
    for (uint i = 0U; i < TD_ROUTE_MAX_SPLITS; i++)
        parts[i] =
            inputs[(GROUP_Y * args.splits + min(i, args.splits - 1U)) * args.in_stride + expert];
    UNROLL
    for (uint i = 0U; i < TD_ROUTE_MAX_SPLITS; i++)
        sum += i < args.splits ? parts[i] : 0.0F;
    summed_logits[GROUP_Y * args.in_stride + expert] = sum;
    return sum;
}

/* A score is term_of() / total. A softmax's terms are exp(logit - largest). */
RECORD(score_scale)
{
    float largest, total;
};

FUNCTION float term_of(ENV, score_scale scale, uint expert)
{
    if (args.uses_sigmoid != 0U)
        return sigmoid(logits[expert]);
    float below = logits[expert] - scale.largest;
    return is_nan(below) ? below : expf(below); /* a driver's exp() may make a number of NaN */
}

/* The total may have a thousand terms, so it is a sum of shorter sums. */
FUNCTION score_scale find_softmax_scale(ENV)
{
    score_scale scale;
    scale.largest = LOWEST;
    for (uint e = 0U; e < args.experts; e++)
        scale.largest = fmaxf(scale.largest, logits[e]);
    scale.total = 0.0F;
    ROLLED
    for (uint first = 0U; first < args.experts; first += 32U) {
        float some = 0.0F;
        for (uint e = first; e < min(first + 32U, args.experts); e++)
            some += term_of(env, scale, e);
        scale.total += some;
    }
    return scale;
}

FUNCTION bool chooses_by_scores(ENV)
{
    return args.has_biases != 0U || args.groups != 0U;
}

FUNCTION void store_keys(ENV, score_scale scale)
{
    ROLLED
    for (uint e = THREAD; e < args.experts; e += TD_GROUP_SIZE) {
        float rank = chooses_by_scores(env) ? term_of(env, scale, e) / scale.total : logits[e];
        keys[e] = key_of(args.has_biases != 0U ? rank + choice_biases[e] : rank);
    }
    if (THREAD < TD_ROUTE_STEP) /* place_of() reads whole steps */
        keys[args.experts + THREAD] = RULED_OUT;
}

/* The key of the sum of a group's two best scores. */
FUNCTION uint worth_of(ENV, uint group)
{
    uint members = args.experts / args.groups, best = RULED_OUT, second = RULED_OUT;
    for (uint e = group * members; e < (group + 1U) * members; e++) {
        second = max(second, min(best, keys[e]));
        best = max(best, keys[e]);
    }
    return key_of(float_of(best) + float_of(second));
}

FUNCTION void rule_out_groups(ENV)
{
    BARRIER();
    if (THREAD < args.groups)
        worths[THREAD] = worth_of(env, THREAD);
    BARRIER();
    ROLLED
    for (uint e = THREAD; e < args.experts; e += TD_GROUP_SIZE) {
        uint own = e / (args.experts / args.groups), place = 0U;
        for (uint group = 0U; group < args.groups; group++)
            place += comes_before(worths[group], group, worths[own], own) ? 1U : 0U;
        if (place >= args.group_picks)
            keys[e] = RULED_OUT;
    }
}

/* The count stops once it is past the picks. */
FUNCTION uint place_of(ENV, uint expert)
{
    uint key = keys[expert], place = 0U;
    ROLLED
    for (uint first = 0U; first < args.experts && place < args.picks; first += TD_ROUTE_STEP) {
        UNROLL
        for (uint i = 0U; i < TD_ROUTE_STEP; i++)
            place += keys[first + i] > key - (first + i < expert ? 1U : 0U) ? 1U : 0U;
    }
    return place;
}

/* The invocation's best expert of those without a bit in `placed`, or TD_NONE. */
FUNCTION uint best_unplaced(ENV, uint placed)
{
    uint best = TD_NONE, best_key = RULED_OUT;
    ROLLED
    for (uint e = THREAD; e < args.experts; e += TD_GROUP_SIZE) {
        if ((placed >> e / TD_GROUP_SIZE & 1U) == 0U && keys[e] > best_key) {
            best = e;
            best_key = keys[e];
        }
    }
    return best;
}

FUNCTION void choose_experts(ENV)
{
    uint placed = 0U, expert = best_unplaced(env, placed);
    ROLLED
    while (expert != TD_NONE) {
        uint place = place_of(env, expert);
        if (place >= args.picks)
            break;
        chosen[place] = expert;
        placed |= 1U << expert / TD_GROUP_SIZE;
        expert = best_unplaced(env, placed);
    }
}

/* `scale` is that of the keys, if they are scores. */
FUNCTION void store_picks(ENV, score_scale scale)
{
    if (THREAD >= args.picks)
        return;
    if (args.uses_sigmoid == 0U && !chooses_by_scores(env)) {
        scale.largest = logits[chosen[0]];
        if (args.renormalise == 0U)
            scale = find_softmax_scale(env);
    }
    if (args.renormalise != 0U) {
        scale.total = 0.0F;
        for (uint pick = 0U; pick < args.picks; pick++)
            scale.total += term_of(env, scale, chosen[pick]);
    }
    ROLLED
    for (uint pick = THREAD; pick < args.picks; pick += TD_GROUP_SIZE) {
        uint expert = chosen[pick];
        float weight = term_of(env, scale, expert) / scale.total * args.scale;
        expert_map[GROUP_Y * args.picks + pick] = expert;
        pick_weights[GROUP_Y * args.picks + pick] =
            args.has_scales != 0U ? weight * expert_scales[expert] : weight;
    }
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    for (uint e = THREAD; e < args.experts; e += TD_GROUP_SIZE)
        logits[e] = load_logit(env, e);

    score_scale scale;
    scale.largest = 0.0F;
    scale.total = 1.0F;
    if (args.uses_sigmoid == 0U && chooses_by_scores(env)) {
        BARRIER();
        scale = find_softmax_scale(env);
    }
    store_keys(env, scale);
    if (args.groups != 0U)
        rule_out_groups(env);
    BARRIER();
    choose_experts(env);
    BARRIER();
    store_picks(env, scale);
    END_OF_KERNEL();
}
