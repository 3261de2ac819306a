/* Rounding to int8 for kernels whose invocations have pairs of columns. They offer up to
 * TD_ROUNDED_COLS columns, and then all round them together. The rows go to `halves`, since such a
 * kernel leaves either those or f16. Needs TD_ROUNDED_PAIRS_ARRAYS. */
#define ROUNDED_WORDS halves
#include "gpu/rounded.h"

/* Odd pairs lie apart from even ones, in other banks. */
FUNCTION void offer_to_round(ENV, uint pair, float2 x)
{
    unrounded[pair % 2U * TD_ODD_PAIRS_AT + pair / 2U] = x;
}

/* The first `count` columns that were offered, whose first has that index among all the rows'. */
FUNCTION void round_offered(ENV, uint index, uint count)
{
    BARRIER();
    bool is_kept = 4U * THREAD < count;
    float2 even = unrounded[is_kept ? THREAD : 0U];
    float2 odd = unrounded[TD_ODD_PAIRS_AT + (is_kept ? THREAD : 0U)];
    round_four(env, index + 4U * THREAD, is_kept, FLOAT4(even.x, even.y, odd.x, odd.y));
}
