/* ELEMENTWISE. Grid: width / TD_ELEMENTWISE_COLS, rows. */
#include "gpu/formula.h"

#define OWN_COLS (TD_ELEMENTWISE_COLS / TD_GROUP_SIZE)

FUNCTION float updated(ENV, uint col)
{
    uint at = GROUP_Y * args.out_stride + col;
    float x = args.in_stride == 0U
                  ? outputs[at]
                  : inputs[GROUP_Y * args.in_stride + args.in_first + col * args.in_step];
    float y = mapped(args.function, args.scale, x);
    if (args.other_stride != 0U)
        y *= others[GROUP_Y * args.other_stride + args.other_first + col];
    if (args.adds != 0U)
        y += outputs[at];
    if (args.multiplies != 0U)
        y *= outputs[at];
    return args.has_factor != 0U ? y * factor[0] : y;
}

/* All loads come before the first store, which a compiler would not move them past. */
FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint first = GROUP_X * TD_ELEMENTWISE_COLS + THREAD;
    float results[OWN_COLS];
    UNROLL
    for (uint i = 0U; i < OWN_COLS; i++) {
        uint col = first + i * TD_GROUP_SIZE;
        results[i] = col < args.width ? updated(env, col) : 0.0F;
    }
    UNROLL
    for (uint i = 0U; i < OWN_COLS; i++) {
        uint col = first + i * TD_GROUP_SIZE;
        if (col < args.width)
            outputs[GROUP_Y * args.out_stride + col] = results[i];
    }
}
