/* What the two GEMM kernels for devices without matrix units share. A work-group takes two pairs.
 * An invocation sums one quad of both tiles of a pair, for every 16th row of the batch. */
#include "gpu/gather.h"
#include "gpu/quads.h"

#define GEMM_SHARE (INPUTS / 16U)
#define GEMM_ROOM (ROOM_FOR(INPUTS, TD_GEMM_MAX_INPUTS) / 16U)

RECORD(gemm_sums)
{
    float4 a[GEMM_ROOM], b[GEMM_ROOM];
};

FUNCTION gemm_sums no_sums(ENV)
{
    gemm_sums sums;
    UNROLL
    for (uint i = 0U; i < GEMM_SHARE; i++)
        sums.a[i] = sums.b[i] = four_times(0.0F);
    return sums;
}

/* The batch's row for the invocation's sum `share`. */
FUNCTION uint own_row(uint share)
{
    return 16U * share + THREAD / 8U;
}

FUNCTION uint own_pair(gemm_work work)
{
    return work.first_pair + THREAD / 4U % 2U;
}

/* The tile that the invocation decodes from. It takes quad THREAD % 4, and stages it as number
 * THREAD % 16 of the work-group's quads, of which the first eight are those of the first tiles. */
FUNCTION uint decoded_tile(ENV, gemm_work work)
{
    return locate(env, own_pair(work), THREAD / 8U % 2U, work.expert).at;
}

/* The sums moved down a place, for a rolled loop, which cannot index registers. */
FUNCTION gemm_sums without_first(ENV, gemm_sums sums)
{
    UNROLL
    for (uint i = 1U; i < GEMM_SHARE; i++) {
        sums.a[i - 1U] = sums.a[i];
        sums.b[i - 1U] = sums.b[i];
    }
    return sums;
}
