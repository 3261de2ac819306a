/* The second half of ATTENTION: folds each record's splits. Grid: heads, records. */
#include "gpu/splits.h"

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint record = record_at(env, GROUP_Y, TD_KV_WORDS), span = tokens_per_split(env, record);
    uint used = (table[record + TD_KV_END] - table[record + TD_KV_BEGIN] + span - 1U) / span;
    uint row = table[record + TD_KV_ROW] * args.out_stride;
    uint lse_at = args.heads * args.dim + GROUP_X;

    float largest = TD_EMPTY_LSE;
    for (uint split = 0U; split < used; split++)
        largest = fmaxf(largest, parts[part_at(env, split) + lse_at]);

    for (uint d = THREAD; d < args.dim; d += TD_GROUP_SIZE) {
        float sum = 0.0F, total = used == 0U ? 1.0F : 0.0F;
        for (uint split = 0U; split < used; split++) {
            float weight = expf(parts[part_at(env, split) + lse_at] - largest);
            sum += weight * parts[part_at(env, split) + GROUP_X * args.dim + d];
            total += weight;
        }
        outputs[row + GROUP_X * args.dim + d] = sum / total;
        if (d == 0U)
            outputs[row + lse_at] = largest + logf(total);
    }
}
