/* NORM. Grid: 1, rows. */
#include "gpu/group.h"

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint at = GROUP_Y * args.in_stride;
    float squares = 0.0F;
    for (uint i = THREAD; i < args.width; i += TD_GROUP_SIZE) {
        float x = residual[at + i];
        if (args.delta_stride != 0U) {
            x += delta[GROUP_Y * args.delta_stride + i];
            residual[at + i] = x;
        }
        squares += x * x;
    }
    float scale = rsqrtf(group_sum(env, squares) / TO_FLOAT(args.width) + args.epsilon);
    for (uint i = THREAD; i < args.width; i += TD_GROUP_SIZE)
        outputs[GROUP_Y * args.out_stride + i] = residual[at + i] * scale * weight[i];
    END_OF_KERNEL();
}
