/* Stores the listed rows of what a vendor's GEMM left. Grid: `rows` / TD_GROUP_SIZE, input rows. */
#include "gpu/store.h"

FUNCTION void run_kernel(ENV)
{
    uint row = GROUP_X * TD_GROUP_SIZE + THREAD;
    if (GROUP_Y >= list_count(env) || row >= args.rows)
        return;
    float sum = products[GROUP_Y * args.in_stride + row];
    if (args.is_f16 != 0U)
        sum *= row_scales[GROUP_Y];
    store(env, sum, GROUP_Y, args.first_row + row, args.first_row + row);
}
