/* MATMUL by one slice of one part. Grid: tiles / TILES, output rows / INPUTS.
 *
 * Neighbouring invocations take the neighbouring rows of a tile, so their loads coalesce; LANES
 * such sets share out the columns. Each invocation keeps TILES x INPUTS sums in registers. With an
 * expert map, TILES and INPUTS are 1. `inputs` is a buffer of float4. */
#include "gpu/store.h"
#include "gpu/weights.h"

#define LANES (TD_GROUP_SIZE / TD_GPU_TILE_ROWS)

RECORD(operands)
{
    uint tile_at[TD_GPU_MAX_TILES], input_at[TD_GPU_MAX_INPUTS];
};

RECORD(block_sums)
{
    float of[TD_GPU_MAX_TILES * TD_GPU_MAX_INPUTS];
};

/* Past the last column an input row may hold anything, even NaN. */
FUNCTION float4 keep_leading(float4 x, uint count)
{
    return FLOAT4(x.x, count > 1U ? x.y : 0.0F, count > 2U ? x.z : 0.0F, count > 3U ? x.w : 0.0F);
}

FUNCTION block_sums add_plain_quad(ENV, block_sums sums, operands at, uint quad, uint count)
{
    float4 w[TD_GPU_MAX_TILES];
    UNROLL
    for (uint t = 0U; t < TILES; t++)
        w[t] = plain_quad(env, at.tile_at[t], THREAD % TD_GPU_TILE_ROWS, quad);
    UNROLL
    for (uint i = 0U; i < INPUTS; i++) {
        float4 x = keep_leading(inputs[at.input_at[i] + quad], count);
        UNROLL
        for (uint t = 0U; t < TILES; t++)
            sums.of[t * INPUTS + i] += dot(w[t], x);
    }
    return sums;
}

FUNCTION block_sums add_run(ENV, block_sums sums, operands at, uint col)
{
    weight_run runs[TD_GPU_MAX_TILES];
    UNROLL
    for (uint t = 0U; t < TILES; t++)
        runs[t] = read_run(env, at.tile_at[t], THREAD % TD_GPU_TILE_ROWS, col);
    for (uint quad = 0U; quad < 8U; quad += 2U) { /* 4-bit weights have two quads to a word */
        float4 first[TD_GPU_MAX_TILES], second[TD_GPU_MAX_TILES];
        UNROLL
        for (uint t = 0U; t < TILES; t++) {
            first[t] = run_quad(env, runs[t], quad & 6U);
            second[t] = run_quad(env, runs[t], quad | 1U);
        }
        UNROLL
        for (uint i = 0U; i < INPUTS; i++) {
            uint x_at = at.input_at[i] + col / 4U + quad;
            float4 x = inputs[x_at], y = inputs[x_at + 1U];
            UNROLL
            for (uint t = 0U; t < TILES; t++)
                sums.of[t * INPUTS + i] += dot(first[t], x) + dot(second[t], y);
        }
    }
    return sums;
}

FUNCTION block_sums multiply(ENV, operands at)
{
    block_sums sums;
    UNROLL
    for (uint i = 0U; i < TILES * INPUTS; i++)
        sums.of[i] = 0.0F;

    uint lane = THREAD / TD_GPU_TILE_ROWS;
    if (KIND == TD_LAYOUT_QUANT) {
        for (uint col = 32U * lane; col < args.cols; col += 32U * LANES)
            sums = add_run(env, sums, at, col);
        return sums;
    }
    for (uint quad = lane; quad < args.cols / 4U; quad += LANES)
        sums = add_plain_quad(env, sums, at, quad, 4U);
    if (lane == 0U && args.cols % 4U != 0U)
        sums = add_plain_quad(env, sums, at, args.cols / 4U, args.cols % 4U);
    return sums;
}

FUNCTION void run_kernel(ENV)
{
    uint count = list_count(env) * args.outputs_per_row, first = GROUP_Y * INPUTS;
    if (first >= count)
        return;
    uint expert = args.has_map != 0U ? expert_map[first] : 0U;
    uint tile = GROUP_X * TILES + (args.has_map != 0U ? 0U : args.slice_first);
    uint in_slice =
        expert * ((args.rows + TD_GPU_TILE_ROWS - 1U) / TD_GPU_TILE_ROWS) + tile - args.slice_first;
    if (in_slice >= args.slice_tiles)
        return;

    /* At the edges the last tile and the last input are repeated, and the results dropped. */
    operands at;
    UNROLL
    for (uint t = 0U; t < TILES; t++)
        at.tile_at[t] = min(in_slice + t, args.slice_tiles - 1U) * args.tile_words;
    UNROLL
    for (uint i = 0U; i < INPUTS; i++)
        at.input_at[i] =
            min(first + i, count - 1U) / args.outputs_per_input * (args.in_stride / 4U);
    block_sums sums = multiply(env, at);

    /* The set of invocations with lane i adds up, and stores, the sums of input i. */
    uint lane = THREAD / TD_GPU_TILE_ROWS, row_in_tile = THREAD % TD_GPU_TILE_ROWS;
    UNROLL
    for (uint t = 0U; t < TILES; t++) {
        BARRIER();
        UNROLL
        for (uint i = 0U; i < INPUTS; i++)
            partial[i * TD_GROUP_SIZE + THREAD] = sums.of[t * INPUTS + i];
        BARRIER();
        uint row = (tile + t) * TD_GPU_TILE_ROWS + row_in_tile;
        if (lane < INPUTS && first + lane < count && in_slice + t < args.slice_tiles &&
            row < args.rows) {
            float sum = 0.0F;
            for (uint other = 0U; other < LANES; other++)
                sum += partial[lane * TD_GROUP_SIZE + other * TD_GPU_TILE_ROWS + row_in_tile];
            store(env, sum, first + lane, row, expert * args.rows + row);
        }
    }
    END_OF_KERNEL();
}
