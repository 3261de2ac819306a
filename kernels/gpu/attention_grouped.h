/* The first half of ATTENTION for INPUTS q_rows. */
#include "gpu/grouped.h"

FUNCTION void run_kernel(ENV)
{
    record_run run = find_run(env, INPUTS);
    if (run.records == 0U)
        return;
    q_row_task task = task_of(env, run, THREAD / 16U);
    for (uint i = THREAD % 16U; THREAD < 16U * INPUTS && i < args.dim / 4U; i += 16U)
        queries[THREAD / 16U * QUERY_PITCH + i] = inputs[task.query_at + i] * args.scale;
    attend_to_split(env, run, task);
}
