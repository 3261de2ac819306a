/* SINK. Grid: a row's values / TD_GROUP_SIZE, rows. */
#include "gpu/formula.h"

FUNCTION void run_kernel(ENV)
{
    uint col = GROUP_X * TD_GROUP_SIZE + THREAD, cols = args.count * args.width;
    if (GROUP_Y >= list_count(env) || col >= cols)
        return;
    uint row_at = GROUP_Y * args.out_stride, head = col / args.width;
    outputs[row_at + col] *= sigmoid(outputs[row_at + cols + head] - sink_scores[head]);
}
