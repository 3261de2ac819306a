/* How the GEMM kernels share out a MATMUL. Grid: batches, pairs / TILES, splits.
 *
 * A work-group multiplies TILES pairs by a *batch* of up to INPUTS output rows, over one split of
 * the columns. Batches come first in the grid, so that those which read the same weights run
 * together and find them in the cache.
 *
 * Without experts a batch is neighbouring rows. With them, gpu/sort_picks.h has made batches that
 * have one expert each, and `expert_map` is bound to its lists.
 *
 * Where there are several splits, `outputs` is bound to the partial sums that GEMM_SUM finishes. */
#include "gpu/pairs.h"

RECORD(gemm_work)
{
    uint first_pair, expert;
    uint first, count; /* the batch's rows, or their place in the sorted list */
    uint begin, end;   /* runs of 32 columns; `begin` is even */
};

FUNCTION bool is_in_slice(ENV, uint expert)
{
    uint tiles = (args.rows[0] + TD_GPU_TILE_ROWS - 1U) / TD_GPU_TILE_ROWS;
    return (expert + 1U) * tiles > args.slice_first &&
           expert * tiles < args.slice_first + args.slice_tiles;
}

/* A count of 0 means that there is nothing to do. */
FUNCTION gemm_work find_work(ENV)
{
    uint runs = args.cols / 32U, twos = (runs + 1U) / 2U;
    gemm_work work;
    work.first_pair = TILES * GROUP_Y;
    work.begin = 2U * (twos * GROUP_Z / args.splits);
    work.end = min(2U * (twos * (GROUP_Z + 1U) / args.splits), runs);
    if (args.has_map == 0U) {
        work.expert = 0U;
        work.first = GROUP_X * INPUTS;
        work.count = min(max(output_count(env), work.first) - work.first, INPUTS);
        return work;
    }
    uint batch = GROUP_X * TD_BATCH_WORDS;
    work.expert = expert_map[batch + TD_BATCH_EXPERT];
    work.first = expert_map[batch + TD_BATCH_FIRST];
    work.count = expert_map[batch + TD_BATCH_COUNT];
    if (!is_in_slice(env, work.expert))
        work.count = 0U;
    return work;
}

/* Fills `gathered` with the batch's output rows. The last is repeated to the array's end. */
FUNCTION void gather(ENV, gemm_work work)
{
    uint at = work.first + min(THREAD, work.count - 1U);
    gathered[THREAD] = args.has_map != 0U ? expert_map[at] : at;
    BARRIER();
}

/* The input row of the batch's row `index`. */
FUNCTION uint input_of(ENV, uint index)
{
    return gathered[index] / args.outputs_per_input;
}

/* Where this split's 32 sums of a pair start in `outputs`. */
FUNCTION uint partial_sums_at(ENV, uint output_row, uint pair)
{
    return ((output_row * args.pairs + pair) * args.splits + GROUP_Z) * 2U * TD_GPU_TILE_ROWS;
}

FUNCTION void store_partial_quad(ENV, uint at, float4 sums)
{
    outputs[at] = sums.x;
    outputs[at + 1U] = sums.y;
    outputs[at + 2U] = sums.z;
    outputs[at + 3U] = sums.w;
}

/* Stores a quad of each tile of a pair, for the batch's row `index` if it has one. */
FUNCTION void finish_quads(ENV, gemm_work work, uint pair, uint index, uint quad, float4 a,
                           float4 b)
{
    if (index >= work.count || pair >= args.pairs)
        return;
    if (args.splits == 1U) {
        store_quads(env, pair, work.expert, gathered[index], quad, a, b);
        return;
    }
    uint at = partial_sums_at(env, gathered[index], pair) + 4U * quad;
    store_partial_quad(env, at, a);
    store_partial_quad(env, at + TD_GPU_TILE_ROWS, b);
}
