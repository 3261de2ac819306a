/* LAYER_NORM. Grid: 1, rows. The mean is taken off before the squares are summed, so that a row far
 * from zero keeps its variance. */
#include "gpu/group.h"

FUNCTION float sum_at(ENV, uint col)
{
    return inputs[GROUP_Y * args.in_stride + col] + delta[GROUP_Y * args.delta_stride + col];
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    float total = 0.0F;
    for (uint col = THREAD; col < args.width; col += TD_GROUP_SIZE)
        total += sum_at(env, col);
    float mean = group_sum(env, total) / TO_FLOAT(args.width);

    float squares = 0.0F;
    for (uint col = THREAD; col < args.width; col += TD_GROUP_SIZE) {
        float centred = sum_at(env, col) - mean;
        squares += centred * centred;
    }
    float scale = inverse_rms(group_sum(env, squares), args.width, args.epsilon);

    for (uint col = THREAD; col < args.width; col += TD_GROUP_SIZE)
        outputs[GROUP_Y * args.out_stride + col] =
            (sum_at(env, col) - mean) * scale * weight[col] + shift[col];
    END_OF_KERNEL();
}
