/* Reductions over a work-group. Needs TD_REDUCE_ARRAYS. */

FUNCTION float group_reduce(ENV, float value, bool is_max)
{
    BARRIER(); /* the last result has been read */
    reduce_f[THREAD] = value;
    BARRIER();
    for (uint width = TD_GROUP_SIZE / 2U; width > 0U; width /= 2U) {
        if (THREAD < width) {
            float a = reduce_f[THREAD], b = reduce_f[THREAD + width];
            reduce_f[THREAD] = is_max ? fmaxf(a, b) : a + b;
        }
        BARRIER();
    }
    return reduce_f[0];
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

/* The index that precedes all others; an invocation with nothing to offer passes TD_NONE. */
FUNCTION uint group_argmax(ENV, float value, uint index)
{
    BARRIER();
    reduce_f[THREAD] = value;
    reduce_u[THREAD] = index;
    BARRIER();
    for (uint width = TD_GROUP_SIZE / 2U; width > 0U; width /= 2U) {
        uint other = THREAD + width;
        if (THREAD < width &&
            precedes(reduce_f[other], reduce_u[other], reduce_f[THREAD], reduce_u[THREAD])) {
            reduce_f[THREAD] = reduce_f[other];
            reduce_u[THREAD] = reduce_u[other];
        }
        BARRIER();
    }
    return reduce_u[0];
}
