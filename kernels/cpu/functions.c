#include "cpu/functions.h"

static float unary_at(td_unary unary, float x)
{
    switch (unary) {
    case TD_UNARY_SIGMOID:
        return td_sigmoid(x);
    case TD_UNARY_SILU:
        return x * td_sigmoid(x);
    case TD_UNARY_GELU:
        return 0.5F * x * (1 + tanhf(0.797884561F * (x + 0.044715F * x * x * x)));
    case TD_UNARY_EXACT_GELU:
        return 0.5F * x * erfcf(-0.707106781F * x);
    default:
        return isinf(x) ? NAN : tanhf(x);
    }
}

void td_apply_unary(td_unary unary, const float *in, size_t count, float *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = unary_at(unary, in[i]);
}
