/* A MATMUL's input rows as int8. Grid: rows, columns / TD_ROUNDED_COLS. `rows` is the inputs of
 * each listed row. */
#define ROUNDED_WORDS rounded
#include "gpu/rounded.h"

FUNCTION void run_kernel(ENV)
{
    if (GROUP_X >= list_count(env) * args.rows)
        return;
    uint col = 4U * (GROUP_Y * TD_GROUP_SIZE + THREAD);
    float4 x = inputs[(GROUP_X * args.in_stride + min(col, args.cols - 4U)) / 4U];
    round_four(env, GROUP_X * args.cols + col, col < args.cols, x);
    END_OF_KERNEL();
}
