/* A MATMUL's input rows as f16. Grid: 1, rows. `rows` is the inputs of each listed row. */
#include "gpu/group.h"

FUNCTION float row_value(ENV, uint row, uint col)
{
    return col < args.cols ? inputs[row * args.in_stride + col] : 0.0F;
}

#include "gpu/halves.h"

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env) * args.rows)
        return;
    halve_row(env, GROUP_Y, args.pitch);
    END_OF_KERNEL();
}
