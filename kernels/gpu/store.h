/* The end of MATMUL for one part: the bias, and the gate of what the part before left. */
#include "gpu/gate.h"

FUNCTION void store(ENV, float sum, uint output_row, uint col, uint bias_at)
{
    uint at = output_row * args.out_stride + args.out_col + col;
    if (args.has_bias != 0U)
        sum += bias[bias_at];
    if (args.store != TD_STORE)
        sum = gated(args.store, outputs[at], sum);
    outputs[at] = sum;
}
