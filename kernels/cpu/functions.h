/* Functions of each float alone. */
#ifndef TD_CPU_FUNCTIONS_H
#define TD_CPU_FUNCTIONS_H

#include <math.h>
#include <stddef.h>

typedef enum td_unary {
    TD_UNARY_SIGMOID,
    TD_UNARY_SILU,
    TD_UNARY_GELU, /* the tanh form */
    TD_UNARY_EXACT_GELU,
    TD_UNARY_TANH, /* NaN for an infinity */
} td_unary;

/* `out` may be `in`. Cutting a row at a multiple of 16 changes no bit of the result. */
typedef void td_unary_fn(td_unary unary, const float *in, size_t count, float *out);

td_unary_fn td_apply_unary;

static inline float td_sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

#endif
