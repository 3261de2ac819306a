/* MOVE_ROWS, on buffers of words. Grid: bands of the width (`count` of them), records. */

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint from = GROUP_Y, to = GROUP_Y;
    if (table[TD_LIST_AT(args.list)] != 0U) {
        uint record = record_at(env, GROUP_Y, TD_MOVE_WORDS);
        from = table[record + TD_MOVE_FROM];
        to = table[record + TD_MOVE_TO];
    }
    for (uint i = GROUP_X * TD_GROUP_SIZE + THREAD; i < args.width; i += args.count * TD_GROUP_SIZE)
        outputs[to * args.out_stride + i] = inputs[from * args.in_stride + i];
}
