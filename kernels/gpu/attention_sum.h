/* The second half of ATTENTION: folds each record's splits. Grid: heads / band, records.
 *
 * It may also leave its rows as gpu/halves.h does. The result is a mean of values, so with F16
 * pages it needs no scale, and each head can have a work-group. Q8_0 pages hold larger values: one
 * work-group then takes all the heads, and so can find the row's scale. KV_TYPE is set only
 * together with `has_halves`. */
#include "gpu/group.h"
#include "gpu/splits.h"

#include "gpu/fold.h"

FUNCTION float row_value(ENV, uint row, uint col)
{
    return outputs[row * args.out_stride + col];
}

#include "gpu/halves.h"
#include "gpu/rounded_pairs.h"

/* Rounding may leave a mean just above the largest value. */
FUNCTION float within_f16(float x)
{
    return is_finite(x) ? fminf(fmaxf(x, -TD_F16_MAX), TD_F16_MAX) : x;
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint record = record_at(env, GROUP_Y, TD_KV_WORDS), row = table[record + TD_KV_ROW];
    uint cols = args.heads * args.dim, own_cols = args.band * args.dim;
    for (uint i = 2U * THREAD; i < own_cols; i += 2U * TD_GROUP_SIZE) {
        uint col = GROUP_X * own_cols + i;
        float2 pair = fold_pair(env, GROUP_Y, col);
        if (KV_TYPE == TD_KV_F16 && args.has_halves != 0U) {
            halves[(row * cols + col) / 2U] = PACK_F16(within_f16(pair.x), within_f16(pair.y));
            if (col == 0U)
                row_scales[row] = 1.0F;
        }
        if (args.rounds != 0U)
            offer_to_round(env, i / 2U, pair);
    }
    if (args.rounds != 0U) {
        round_offered(env, row * cols + GROUP_X * own_cols, own_cols);
        END_OF_KERNEL();
    }
    if (KV_TYPE == TD_KV_Q8_0 && args.has_halves != 0U) {
        halve_row(env, row, cols);
        END_OF_KERNEL();
    }
}
