/* The functions of ELEMENTWISE, which other kernels use too. NaN in gives NaN out. */
#include "abi/gelu.h"
#include "gpu/gate.h"

FUNCTION bool is_nan(float x)
{
    return magnitude_bits(x) > 0x7f800000U;
}

/* The clamp keeps exp() finite. */
FUNCTION float sigmoid(float x)
{
    return is_nan(x) ? x : 1.0F / (1.0F + expf(fminf(-x, 80.0F)));
}

/* GLSL's tanh() may overflow, and has no relative accuracy near 0, where this takes a continued
 * fraction. */
FUNCTION float soft_cap(float x, float cap)
{
    if (!is_finite(x))
        return BITS_TO_FLOAT(FLOAT_TO_BITS(x) | 0x00400000U);
    float y = x / cap, square = y * y;
    if (fabsf(y) < 1.0F)
        return x * ((945.0F + square * (105.0F + square)) /
                    (945.0F + square * (420.0F + 15.0F * square)));
    return cap * (2.0F * sigmoid(2.0F * y) - 1.0F);
}

FUNCTION float exact_gelu(float x)
{
    float a = fminf(fabsf(x), TD_GELU_REACH), log_tail = 0.0F;
#define ADD_TERM(coefficient) log_tail = log_tail * a + (coefficient);
    TD_LOG_TAIL_TERMS(ADD_TERM)
    return 0.5F * x + 0.5F * fabsf(x) - a * expf(log_tail);
}

/* scale * function(x), for a TD_MAP value. */
FUNCTION float mapped(uint function, float scale, float x)
{
    if (function == TD_MAP_SOFT_CAP)
        return soft_cap(x, scale);
    if (function == TD_MAP_SIGMOID)
        return scale * sigmoid(x);
    if (function == TD_MAP_EXACT_GELU)
        return scale * exact_gelu(x);
    if (function == TD_MAP_IDENTITY)
        return scale * x;
    return scale * gate(function == TD_MAP_SILU ? TD_STORE_SILU : TD_STORE_GELU, x);
}
