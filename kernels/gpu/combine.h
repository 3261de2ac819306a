/* COMBINE. Grid: width / TD_GROUP_SIZE, rows. */

FUNCTION void run_kernel(ENV)
{
    uint col = GROUP_X * TD_GROUP_SIZE + THREAD;
    if (GROUP_Y >= list_count(env) || col >= args.width)
        return;
    float sum = 0.0F;
    for (uint pick = GROUP_Y * args.count; pick < (GROUP_Y + 1U) * args.count; pick++)
        sum += pick_weights[pick] * inputs[pick * args.in_stride + col];
    outputs[GROUP_Y * args.out_stride + col] = sum;
}
