/* Tiles of a matrix as plain rows for a vendor's GEMM. An invocation writes 32 weights of a row.
 * Grid: columns / 256, tiles. */
#include "gpu/weights.h"

FUNCTION float4 plain_or_zero(ENV, uint tile, uint row, uint quad)
{
    if (4U * quad >= args.cols)
        return FLOAT4(0.0F, 0.0F, 0.0F, 0.0F);
    return plain_quad(env, tile, row, quad);
}

FUNCTION void put(ENV, uint at, float4 a, float4 b)
{
    if (args.is_f16 != 0U) {
        expanded[at / 8U] =
            UINT4(PACK_F16(a.x, a.y), PACK_F16(a.z, a.w), PACK_F16(b.x, b.y), PACK_F16(b.z, b.w));
    } else {
        expanded[at / 4U] = bits_of(a);
        expanded[at / 4U + 1U] = bits_of(b);
    }
}

FUNCTION void run_kernel(ENV)
{
    uint row = THREAD % TD_GPU_TILE_ROWS, col = 256U * GROUP_X + THREAD / TD_GPU_TILE_ROWS * 32U;
    if (list_count(env) == 0U || col >= args.pitch)
        return;
    uint tile = (args.first_tile + GROUP_Y) * args.tile_words;
    uint at = (GROUP_Y * TD_GPU_TILE_ROWS + row) * args.pitch + col;
    if (KIND == TD_LAYOUT_QUANT) {
        weight_run run = read_run(env, tile, row, col);
        for (uint quad = 0U; quad < 8U; quad += 2U)
            put(env, at + 4U * quad, run_quad(env, run, quad), run_quad(env, run, quad + 1U));
    } else {
        for (uint quad = 0U; quad < 8U; quad += 2U)
            put(env, at + 4U * quad, plain_or_zero(env, tile, row, col / 4U + quad),
                plain_or_zero(env, tile, row, col / 4U + quad + 1U));
    }
}
