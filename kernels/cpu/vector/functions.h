/* The kernel of cpu/functions.h. */
#ifndef TD_CPU_VECTOR_FUNCTIONS_H
#define TD_CPU_VECTOR_FUNCTIONS_H

#include "abi/gelu.h"
#include "cpu/vector/exp.h"

/* x * sigmoid(t). */
SPECIALISED floats times_sigmoid(floats x, floats t)
{
    floats e = exp_negative(-magnitude(t));
    return choose(t > 0, x, x * e) / (1 + e);
}

SPECIALISED floats exact_gelu(floats x)
{
    const floats a = -max_floats(-magnitude(x), splat(-TD_GELU_REACH));
    floats log_tail = splat(0);
#define ADD_TERM(coefficient) log_tail = fma_floats(log_tail, a, splat(coefficient));
    TD_LOG_TAIL_TERMS(ADD_TERM)
#undef ADD_TERM
    return fma_floats(-a, exp_negative(log_tail), fma_floats(x, splat(0.5F), 0.5F * magnitude(x)));
}

SPECIALISED floats unary_at(td_unary unary, floats x)
{
    if (unary == TD_UNARY_SIGMOID)
        return times_sigmoid(splat(1), x);
    if (unary == TD_UNARY_SILU)
        return times_sigmoid(x, x);
    if (unary == TD_UNARY_GELU)
        return times_sigmoid(x, 2 * 0.797884561F * (x + 0.044715F * x * x * x));
    if (unary == TD_UNARY_EXACT_GELU)
        return exact_gelu(x);
    floats e = exp_negative(-2 * magnitude(x));
    floats tanh = choose(x > 0, 1 - e, e - 1) / (1 + e);
    return choose(magnitude(x) < INFINITY, tanh, splat(NAN));
}

static void apply_unary(td_unary unary, const float *in, size_t count, float *out)
{
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store_floats(out + i, unary_at(unary, load_floats(in + i)));
    td_apply_unary(unary, in + i, count - i, out + i);
}

#endif
