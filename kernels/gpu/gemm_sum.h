/* Finishes a GEMM that was split along its columns. Grid: pairs / 32, output rows. */
#include "gpu/pairs.h"

FUNCTION void run_kernel(ENV)
{
    uint pair = (GROUP_X * TD_GROUP_SIZE + THREAD) / 4U, quad = THREAD % 4U;
    if (GROUP_Y >= output_count(env) || pair >= args.pairs)
        return;
    float4 a = four_times(0.0F), b = a;
    for (uint split = 0U; split < args.splits; split++) {
        uint at = ((GROUP_Y * args.pairs + pair) * args.splits + split) * 8U + quad;
        a = a + partial_sums[at];
        b = b + partial_sums[at + 4U];
    }
    store_quads(env, pair, 0U, GROUP_Y, quad, a, b);
}
