/* Joining a record's partials by their log-sum-exps. Needs gpu/splits.h. */

/* The loads of this many partials are in flight together. */
#define FOLD_BATCH 8U

/* Writes columns `col` and the next of the record's result, with their head's log-sum-exp if they
 * are its first, and returns them. */
FUNCTION float2 fold_pair(ENV, uint index, uint col)
{
    record_splits splits = splits_of(env, index);
    uint lse_at = args.heads * args.dim + col / args.dim;
    float largest = TD_EMPTY_LSE, total = splits.used == 0U ? 1.0F : 0.0F;
    float2 sum = FLOAT2(0.0F, 0.0F);
    ROLLED
    for (uint first = 0U; first < splits.used; first += FOLD_BATCH) {
        float lses[FOLD_BATCH], before = largest;
        float2 pairs[FOLD_BATCH];
        UNROLL
        for (uint i = 0U; i < FOLD_BATCH; i++) {
            uint at = used_partial_at(env, splits, min(first + i, splits.used - 1U));
            lses[i] = partials[at + lse_at];
            pairs[i] = FLOAT2(partials[at + col], partials[at + col + 1U]);
            largest = fmaxf(largest, lses[i]);
        }
        float fade = expf(before - largest);
        sum = sum * fade;
        total *= fade;
        UNROLL
        for (uint i = 0U; i < FOLD_BATCH; i++) {
            float weight = first + i < splits.used ? expf(lses[i] - largest) : 0.0F;
            sum += pairs[i] * weight;
            total += weight;
        }
    }
    uint row_at = field_of(env, index, TD_KV_ROW) * args.out_stride;
    outputs[row_at + col] = sum.x / total;
    outputs[row_at + col + 1U] = sum.y / total;
    if (col % args.dim == 0U)
        outputs[row_at + lse_at] = largest + logf(total);
    return FLOAT2(sum.x / total, sum.y / total);
}
