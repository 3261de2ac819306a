/* The second half of ATTENTION: folds each record's splits. Grid: heads / band, records.
 *
 * It may also leave its rows as gpu/halves.h does. The result is a mean of values, so with F16
 * pages it needs no scale, and each head can have a work-group. Q8_0 pages hold larger values: one
 * work-group then takes all the heads, and so can find the row's scale. KV_TYPE is set only
 * together with `has_halves`. */
#include "gpu/group.h"
#include "gpu/splits.h"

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

/* Columns `col` and the next. */
FUNCTION float2 fold_pair(ENV, uint record, uint col)
{
    uint begin = table[record + TD_KV_BEGIN], end = table[record + TD_KV_END];
    uint first = begin / TD_SPLIT_TOKENS;
    uint used = begin < end ? min((end - 1U) / TD_SPLIT_TOKENS + 1U - first, args.splits) : 0U;
    uint row_at = table[record + TD_KV_ROW] * args.out_stride;
    uint lse_at = args.heads * args.dim + col / args.dim;

    float largest = TD_EMPTY_LSE;
    for (uint i = 0U; i < used; i++)
        largest =
            fmaxf(largest, partials[partial_at(env, GROUP_Y, (first + i) % args.splits) + lse_at]);

    float x = 0.0F, y = 0.0F, total = used == 0U ? 1.0F : 0.0F;
    for (uint i = 0U; i < used; i++) {
        uint partial = partial_at(env, GROUP_Y, (first + i) % args.splits);
        float weight = expf(partials[partial + lse_at] - largest);
        x += weight * partials[partial + col];
        y += weight * partials[partial + col + 1U];
        total += weight;
    }
    outputs[row_at + col] = x / total;
    outputs[row_at + col + 1U] = y / total;
    if (col % args.dim == 0U)
        outputs[row_at + lse_at] = largest + logf(total);
    return FLOAT2(x / total, y / total);
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint record = record_at(env, GROUP_Y, TD_KV_WORDS), row = table[record + TD_KV_ROW];
    uint cols = args.heads * args.dim, own_cols = args.band * args.dim;
    for (uint i = 2U * THREAD; i < own_cols; i += 2U * TD_GROUP_SIZE) {
        uint col = GROUP_X * own_cols + i;
        float2 pair = fold_pair(env, record, col);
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
