/* NORM. Grid: 1, rows. An invocation reads back only what it wrote itself. */
#include "gpu/group.h"

FUNCTION float row_value(ENV, uint row, uint col)
{
    return outputs[row * args.out_stride + col];
}

#include "gpu/halves.h"

FUNCTION float add_delta(ENV, uint col)
{
    if (col >= args.width)
        return 0.0F;
    float x = residual[GROUP_Y * args.in_stride + col];
    if (args.delta_stride != 0U) {
        x += delta[GROUP_Y * args.delta_stride + col];
        residual[GROUP_Y * args.in_stride + col] = x;
    }
    return x;
}

FUNCTION void put(ENV, uint col, float scale)
{
    if (col < args.width)
        outputs[GROUP_Y * args.out_stride + col] =
            residual[GROUP_Y * args.in_stride + col] * scale * weight[col];
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    float squares = 0.0F;
    for (uint col = 2U * THREAD; col < args.width; col += 2U * TD_GROUP_SIZE) {
        float x = add_delta(env, col), y = add_delta(env, col + 1U);
        squares += x * x + y * y;
    }
    float scale = inverse_rms(group_sum(env, squares), args.width, args.epsilon);
    for (uint col = 2U * THREAD; col < args.width; col += 2U * TD_GROUP_SIZE) {
        put(env, col, scale);
        put(env, col + 1U, scale);
    }
    if (args.has_halves != 0U)
        halve_row(env, GROUP_Y, args.width);
    END_OF_KERNEL();
}
