/* ROPE_KV. Grid: query heads and then any KV heads, records. */
#include "gpu/bank_stores.h"
#include "gpu/group.h"
#include "gpu/pages.h"
#include "gpu/rotation.h"

FUNCTION float norm_scale(ENV, uint head)
{
    float squares = 0.0F;
    for (uint d = THREAD; d < args.dim; d += TD_GROUP_SIZE)
        squares += inputs[head + d] * inputs[head + d];
    return inverse_rms(group_sum(env, squares), args.dim, args.epsilon);
}

/* One dimension of the Walsh-Hadamard transform of `turned`. */
FUNCTION float transformed(ENV, uint d)
{
    uint run = TD_HADAMARD_RUN(args.dim);
    float sum = 0.0F;
    for (uint other = 0U; other < run; other++) {
        float x = turned[d - d % run + other];
        sum += is_negative_at(d, other) ? -x : x;
    }
    return sum * rsqrtf(TO_FLOAT(run));
}

/* Dimension `d` of the finished key, or of the finished value. */
FUNCTION float element(ENV, bool is_value, uint d)
{
    if (d >= args.dim)
        return 0.0F;
    return is_value ? values[d] : mixed[d];
}

#include "gpu/append.h"

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint record = record_at(env, GROUP_Y, TD_KV_WORDS);
    uint row = table[record + TD_KV_ROW], angles = table[record + TD_KV_ANGLES_AT];
    uint head = row * args.in_stride + GROUP_X * args.dim;
    bool is_query = GROUP_X < args.heads;
    float scale = args.has_norm != 0U ? norm_scale(env, head) : 1.0F, value_scale = 1.0F;
    if (is_query && args.scales_queries != 0U)
        scale *= BITS_TO_FLOAT(table[angles + args.rotated_dim]);
    if (!is_query && args.normalises_values != 0U)
        value_scale = norm_scale(env, head + args.values_after);

    for (uint d = THREAD; d < args.dim; d += TD_GROUP_SIZE) {
        turned[d] = rotated(env, head, is_query ? 0U : args.dim, angles, d) * scale;
        if (!is_query)
            values[d] = inputs[head + args.values_after + d] * value_scale;
    }
    BARRIER();
    for (uint d = THREAD; d < args.dim; d += TD_GROUP_SIZE) {
        mixed[d] = KV_TYPE == TD_KV_Q8_0 ? transformed(env, d) : turned[d];
        if (is_query)
            outputs[row * args.out_stride + GROUP_X * args.dim + d] = mixed[d];
    }
    BARRIER();
    if (!is_query && table[record + TD_KV_APPEND] != TD_NONE)
        append_token(env, table[record + TD_KV_APPEND], GROUP_X - args.heads);
    END_OF_KERNEL();
}
