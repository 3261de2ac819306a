/* Reductions over a work-group, in two barriers each. Needs TD_REDUCE_ARRAYS.
 *
 * Every invocation *offers* a value. TD_GROUP_SHARES of them each reduce a *share* of the offers,
 * and then all reduce the shares' results, in the same order. The offers are read before the second
 * barrier, and the results are written after the first, so one reduction can follow another with no
 * barrier between them. */

#define SHARES_AT TD_GROUP_SIZE

FUNCTION float sum_or_max(float a, float b, bool is_max)
{
    return is_max ? fmaxf(a, b) : a + b;
}

FUNCTION float group_reduce(ENV, float value, bool is_max)
{
    offered_values[THREAD] = value;
    BARRIER();
    if (THREAD < TD_GROUP_SHARES) {
        UNROLL
        for (uint i = TD_GROUP_SHARES; i < TD_GROUP_SIZE; i += TD_GROUP_SHARES)
            value = sum_or_max(value, offered_values[i + THREAD], is_max);
        offered_values[SHARES_AT + THREAD] = value;
    }
    BARRIER();
    float result = offered_values[SHARES_AT];
    UNROLL
    for (uint share = 1U; share < TD_GROUP_SHARES; share++)
        result = sum_or_max(result, offered_values[SHARES_AT + share], is_max);
    return result;
}

FUNCTION float group_sum(ENV, float value)
{
    return group_reduce(env, value, false);
}

FUNCTION float group_max(ENV, float value)
{
    return group_reduce(env, value, true);
}

/* Whether (a, index_a) is chosen over (b, index_b): larger, or equal and earlier. */
FUNCTION bool precedes(float a, uint index_a, float b, uint index_b)
{
    return index_a != TD_NONE && (index_b == TD_NONE || a > b || (a == b && index_a < index_b));
}

RECORD(group_offer)
{
    float value;
    uint index;
};

FUNCTION group_offer best_offer(ENV, uint first, uint step, uint count)
{
    group_offer best;
    best.value = offered_values[first];
    best.index = offered_indices[first];
    for (uint i = 1U; i < count; i++) {
        float value = offered_values[first + i * step];
        uint index = offered_indices[first + i * step];
        if (precedes(value, index, best.value, best.index)) {
            best.value = value;
            best.index = index;
        }
    }
    return best;
}

/* The index that precedes all others; an invocation with nothing to offer passes TD_NONE. */
FUNCTION uint group_argmax(ENV, float value, uint index)
{
    offered_values[THREAD] = value;
    offered_indices[THREAD] = index;
    BARRIER();
    if (THREAD < TD_GROUP_SHARES) {
        group_offer best =
            best_offer(env, THREAD, TD_GROUP_SHARES, TD_GROUP_SIZE / TD_GROUP_SHARES);
        offered_values[SHARES_AT + THREAD] = best.value;
        offered_indices[SHARES_AT + THREAD] = best.index;
    }
    BARRIER();
    return best_offer(env, SHARES_AT, 1U, TD_GROUP_SHARES).index;
}
