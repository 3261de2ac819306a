/* The GEMM kernels' grid is: blocks of pairs, output rows / INPUTS, 1. With an expert map it is:
 * blocks of pairs, 1, experts; and a work-group takes all of its expert's rows, INPUTS at a time.
 * The including kernel defines multiply(), for the output rows that are in `gathered`. */

FUNCTION void gather(ENV, uint first, uint before)
{
    BARRIER();
    if (THREAD < INPUTS)
        gathered[THREAD] =
            args.has_map == 0U && first + THREAD < output_count(env) ? first + THREAD : TD_NONE;
    BARRIER();
    for (uint row = THREAD; args.has_map != 0U && row < output_count(env); row += TD_GROUP_SIZE) {
        if (expert_map[row] != GROUP_Z)
            continue;
        if (before - first < INPUTS)
            gathered[before - first] = row;
        before++;
    }
    BARRIER();
}

FUNCTION void run_kernel(ENV)
{
    uint own = 0U, before = 0U, end = 0U;
    for (uint row = THREAD; args.has_map != 0U && row < output_count(env); row += TD_GROUP_SIZE)
        own += expert_map[row] == GROUP_Z ? 1U : 0U;
    tally[THREAD] = own;
    BARRIER();
    for (uint other = 0U; args.has_map != 0U && other < TD_GROUP_SIZE; other++) {
        before = other == THREAD ? end : before;
        end += tally[other];
    }
    if (args.has_map == 0U)
        end = min((GROUP_Y + 1U) * INPUTS, output_count(env));

    for (uint first = GROUP_Y * INPUTS; first < end; first += INPUTS) {
        gather(env, first, before);
        multiply(env);
    }
    END_OF_KERNEL();
}
