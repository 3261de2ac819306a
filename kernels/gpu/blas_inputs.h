/* Rows as f16 for a vendor's GEMM, each scaled by a power of two into that range. Grid: 1, rows. */
#include "gpu/group.h"

FUNCTION float input_or_zero(ENV, uint col)
{
    return col < args.cols ? inputs[GROUP_Y * args.in_stride + col] : 0.0F;
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    float largest = 0.0F;
    for (uint col = THREAD; col < args.cols; col += TD_GROUP_SIZE)
        largest = fmaxf(largest, fabsf(input_or_zero(env, col)));

    /* The largest lands in [2^14, 2^15). */
    uint exponent = max(FLOAT_TO_BITS(group_max(env, largest)) >> 23, 15U) - 14U;
    float factor = BITS_TO_FLOAT((254U - exponent) << 23);
    for (uint col = 2U * THREAD; col < args.pitch; col += 2U * TD_GROUP_SIZE)
        halves[(GROUP_Y * args.pitch + col) / 2U] =
            PACK_F16(input_or_zero(env, col) * factor, input_or_zero(env, col + 1U) * factor);
    if (THREAD == 0U)
        row_scales[GROUP_Y] = BITS_TO_FLOAT(exponent << 23);
    END_OF_KERNEL();
}
