/* The end of a gated GEMM that also rounds its results to int8, for the MATMUL that follows. */
#define ROUNDED_WORDS rounded_outputs
#include "gpu/rounded.h"

FUNCTION float store_gated(ENV, tile_place gates, tile_place ups, uint output_row, uint col,
                           float gate_sum, float up_sum)
{
    float x = gated(args.store, biased(env, gates, col, gate_sum), biased(env, ups, col, up_sum));
    outputs[output_row * args.out_stride + col] = x;
    return x;
}

/* As finish_quads(), but every invocation must call it, and eight neighbours must have the quads of
 * an even pair and the next. The parts' rows are whole runs. */
FUNCTION void finish_and_round(ENV, gemm_work work, uint pair, uint index, uint in_tile, float4 a,
                               float4 b)
{
    tile_place gates = locate(env, pair, 0U, work.expert), ups = locate(env, pair, 1U, work.expert);
    uint row = gathered[index], col = gates.row + 4U * in_tile;
    bool is_stored = index < work.count && col < gates.rows;
    float4 x = four_times(0.0F);
    if (is_stored) {
        x.x = store_gated(env, gates, ups, row, col, a.x, b.x);
        x.y = store_gated(env, gates, ups, row, col + 1U, a.y, b.y);
        x.z = store_gated(env, gates, ups, row, col + 2U, a.z, b.z);
        x.w = store_gated(env, gates, ups, row, col + 3U, a.w, b.w);
    }
    round_four(env, row * gates.rows + col, is_stored, x);
}
