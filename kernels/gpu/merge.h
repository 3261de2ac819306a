/* MERGE. Grid: heads, records. */

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint record = record_at(env, GROUP_Y, TD_MERGE_WORDS);
    uint from = table[record + TD_MERGE_FROM] * args.in_stride;
    uint to = table[record + TD_MERGE_TO] * args.out_stride;
    bool keep = table[record + TD_MERGE_KEEP] != 0U;

    /* The log-sum-exp is replaced in place, so one invocation reads it for all. */
    if (THREAD == 0U) {
        uint lse_at = args.count * args.width + GROUP_X;
        float theirs = inputs[from + lse_at], mine = keep ? outputs[to + lse_at] : theirs;
        float largest = fmaxf(mine, theirs);
        mine = keep ? expf(mine - largest) : 0.0F;
        theirs = expf(theirs - largest);
        outputs[to + lse_at] = largest + logf(mine + theirs);
        reduce_f[0] = mine / (mine + theirs);
        reduce_f[1] = theirs / (mine + theirs);
    }
    BARRIER();
    for (uint d = THREAD; d < args.width; d += TD_GROUP_SIZE) {
        uint at = GROUP_X * args.width + d;
        float mine = keep ? outputs[to + at] : 0.0F;
        outputs[to + at] = mine * reduce_f[0] + inputs[from + at] * reduce_f[1];
    }
    END_OF_KERNEL();
}
