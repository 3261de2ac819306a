/* The second half of ATTENTION: folds each record's splits. Grid: heads, records. */
#include "gpu/splits.h"

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint record = record_at(env, GROUP_Y, TD_KV_WORDS);
    uint begin = table[record + TD_KV_BEGIN], end = table[record + TD_KV_END];
    uint first = begin / TD_SPLIT_TOKENS;
    uint used = begin < end ? min((end - 1U) / TD_SPLIT_TOKENS + 1U - first, args.splits) : 0U;
    uint row = table[record + TD_KV_ROW] * args.out_stride;
    uint lse_at = args.heads * args.dim + GROUP_X;

    float largest = TD_EMPTY_LSE;
    for (uint i = 0U; i < used; i++)
        largest = fmaxf(largest, parts[part_at(env, GROUP_Y, (first + i) % args.splits) + lse_at]);

    for (uint d = THREAD; d < args.dim; d += TD_GROUP_SIZE) {
        float sum = 0.0F, total = used == 0U ? 1.0F : 0.0F;
        for (uint i = 0U; i < used; i++) {
            uint part = part_at(env, GROUP_Y, (first + i) % args.splits);
            float weight = expf(parts[part + lse_at] - largest);
            sum += weight * parts[part + GROUP_X * args.dim + d];
            total += weight;
        }
        outputs[row + GROUP_X * args.dim + d] = sum / total;
        if (d == 0U)
            outputs[row + lse_at] = largest + logf(total);
    }
}
