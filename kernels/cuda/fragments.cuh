/* What the two GEMM kernels for tensor cores share: who holds which sums, and how they are stored.
 *
 * The four warps take a pair each, or share out the columns where TILES is under 4. A product does
 * not mind the order of its rows, so lane (g, t) takes quad g of the pair, as rows g and g + 8 of
 * two products. For each eight inputs it then holds that quad's sums for inputs 2t and 2t + 1.
 *
 * At the end the sums pass through `staged`, 32 inputs at a time. That adds up the warps which
 * shared a pair, and gives neighbouring lanes neighbouring outputs. The including kernel defines
 * input_scale(), by which a sum is multiplied last. */
#include "gpu/gather.h"
#include "gpu/quads.h"

static constexpr uint STORED_INPUTS = 32U;

struct fragments {
    float4 of[TD_GEMM_MAX_BATCH / 8U][2]; /* the quad's first two rows, and its last two */
};

/* The warps that share a pair. */
FUNCTION uint depth()
{
    return 4U / TILES;
}

FUNCTION uint own_tile(ENV, gemm_work work)
{
    return locate(env, work.first_pair + THREAD / 32U % TILES, THREAD / 16U % 2U, work.expert).at;
}

/* Each input's quads are rotated, so that no bank is met twice by lanes that write two quads of
 * four even or odd inputs, or that read the first tiles of two warps or of two inputs. */
FUNCTION uint sum_at(uint warp, uint input, uint quad)
{
    return 8U * (warp * STORED_INPUTS + input) + (quad + input + input % 2U * 3U + 4U * warp) % 8U;
}

FUNCTION void stage_eight(uint first_input, float4 upper, float4 lower)
{
    uint warp = THREAD / 32U, input = first_input + THREAD % 4U * 2U, quad = THREAD % 32U / 4U;
    staged[sum_at(warp, input, quad)] = bits_of(FLOAT4(upper.x, upper.z, lower.x, lower.z));
    staged[sum_at(warp, input + 1U, quad)] = bits_of(FLOAT4(upper.y, upper.w, lower.y, lower.w));
}

/* Of one of the 32 rows of one of the block's pairs. */
FUNCTION float staged_sum(uint pair, uint input, uint row)
{
    float sum = 0.0F;
    UNROLL
    for (uint along = 0U; along < depth(); along++)
        sum +=
            view_as<float>(staged)[4U * sum_at(along * TILES + pair, input, row / 4U) + row % 4U];
    return sum;
}

/* A lane keeps to one row of the weights, and goes through the inputs from `first` on. */
FUNCTION void store_sums(ENV, gemm_work work, uint first)
{
    uint own_pair = THREAD / 32U % TILES, pair = work.first_pair + own_pair, row = THREAD % 32U;
    if (pair >= args.pairs)
        return;
    tile_place place = locate(env, pair, row / TD_GPU_TILE_ROWS, work.expert);
    ROLLED
    for (uint i = THREAD / 32U / TILES; i < min(work.count - first, STORED_INPUTS); i += depth()) {
        uint output_row = gathered[first + i];
        float sum = staged_sum(own_pair, i, row) * input_scale(env, first + i);
        if (args.splits > 1U)
            outputs[partial_sums_at(env, output_row, pair) + row] = sum;
        else
            store_one(env, place, output_row, place.row + row % TD_GPU_TILE_ROWS, sum);
    }
}

/* The same, where a lane has a row of both tiles. */
FUNCTION void store_gated_sums(ENV, gemm_work work, uint first)
{
    uint own_pair = THREAD / 16U % TILES, pair = work.first_pair + own_pair, row = THREAD % 16U;
    tile_place gates = locate(env, pair, 0U, work.expert), ups = locate(env, pair, 1U, work.expert);
    uint col = gates.row + row;
    if (col >= gates.rows)
        return;
    float gate_bias = biased(env, gates, col, 0.0F), up_bias = biased(env, ups, col, 0.0F);
    ROLLED
    for (uint i = THREAD / 16U / TILES; i < min(work.count - first, STORED_INPUTS);
         i += 2U * depth()) {
        float scale = input_scale(env, first + i);
        float value = gated(args.store, staged_sum(own_pair, i, row) * scale + gate_bias,
                            staged_sum(own_pair, i, TD_GPU_TILE_ROWS + row) * scale + up_bias);
        outputs[gathered[first + i] * args.out_stride + col] = value;
    }
}

/* Stages the sums of the inputs from `first` on. */
FUNCTION void stage_fragments(const fragments &sums, uint first)
{
    BARRIER();
    UNROLL
    for (uint n = 0U; n < INPUTS / 8U; n++) {
        if (8U * n / STORED_INPUTS == first / STORED_INPUTS)
            stage_eight(8U * n % STORED_INPUTS, sums.of[n][0], sums.of[n][1]);
    }
    BARRIER();
}

FUNCTION void store_staged(ENV, gemm_work work, uint first)
{
    if (args.is_gated != 0U && args.splits == 1U)
        store_gated_sums(env, work, first);
    else
        store_sums(env, work, first);
}
