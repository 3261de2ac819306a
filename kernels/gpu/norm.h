/* NORM. Grid: heads, rows. An invocation reads back only what it wrote itself.
 *
 * It may also multiply its results by the SiLU of `gates`, in place of an ELEMENTWISE. */
#include "gpu/gate.h"
#include "gpu/group.h"

FUNCTION float row_value(ENV, uint row, uint col)
{
    return outputs[row * args.out_stride + col];
}

#include "gpu/halves.h"

/* Of the work-group's head, in rows that are `stride` apart. */
FUNCTION uint col_at(ENV, uint stride, uint col)
{
    return GROUP_Y * stride + GROUP_X * args.width + col;
}

FUNCTION float add_delta(ENV, uint col)
{
    if (col >= args.width)
        return 0.0F;
    float x = residual[col_at(env, args.in_stride, col)];
    if (args.delta_stride != 0U) {
        x += delta[col_at(env, args.delta_stride, col)];
        residual[col_at(env, args.in_stride, col)] = x;
    }
    return x;
}

FUNCTION void put(ENV, uint col, float scale)
{
    if (col >= args.width)
        return;
    float x = residual[col_at(env, args.in_stride, col)] * scale * weight[col];
    if (args.gates_stride != 0U)
        x *= gate(TD_STORE_SILU, gates[col_at(env, args.gates_stride, args.gates_first + col)]);
    outputs[col_at(env, args.out_stride, col)] = x;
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
