/* The second half of ATTENTION: folds each record's splits. Grid: heads, records. */
#include "gpu/splits.h"

/* As gpu/halves.h leaves a row. It is a mean of values, so it needs no scale to fit f16; with Q8_0
 * it saturates, as an f16 page would have. */
FUNCTION void put_halves(ENV, uint row, uint col, float x, float y)
{
    halves[(row * args.heads * args.dim + col) / 2U] = PACK_F16(
        fminf(fmaxf(x, -TD_F16_MAX), TD_F16_MAX), fminf(fmaxf(y, -TD_F16_MAX), TD_F16_MAX));
    if (col == 0U)
        row_scales[row] = 1.0F;
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint record = record_at(env, GROUP_Y, TD_KV_WORDS);
    uint begin = table[record + TD_KV_BEGIN], end = table[record + TD_KV_END];
    uint first = begin / TD_SPLIT_TOKENS;
    uint used = begin < end ? min((end - 1U) / TD_SPLIT_TOKENS + 1U - first, args.splits) : 0U;
    uint row = table[record + TD_KV_ROW];
    uint lse_at = args.heads * args.dim + GROUP_X;

    float largest = TD_EMPTY_LSE;
    for (uint i = 0U; i < used; i++)
        largest =
            fmaxf(largest, partials[partial_at(env, GROUP_Y, (first + i) % args.splits) + lse_at]);

    for (uint d = 2U * THREAD; d < args.dim; d += 2U * TD_GROUP_SIZE) {
        uint col = GROUP_X * args.dim + d;
        float x = 0.0F, y = 0.0F, total = used == 0U ? 1.0F : 0.0F;
        for (uint i = 0U; i < used; i++) {
            uint partial = partial_at(env, GROUP_Y, (first + i) % args.splits);
            float weight = expf(partials[partial + lse_at] - largest);
            x += weight * partials[partial + col];
            y += weight * partials[partial + col + 1U];
            total += weight;
        }
        outputs[row * args.out_stride + col] = x / total;
        outputs[row * args.out_stride + col + 1U] = y / total;
        if (d == 0U)
            outputs[row * args.out_stride + lse_at] = largest + logf(total);
        if (args.has_halves != 0U)
            put_halves(env, row, col, x / total, y / total);
    }
}
