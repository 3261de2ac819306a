/* EMBED from one slice. Grid: quads / TD_GROUP_SIZE, rows. */
#include "gpu/weights.h"

FUNCTION void run_kernel(ENV)
{
    uint quad = GROUP_X * TD_GROUP_SIZE + THREAD, col = 4U * quad;
    if (GROUP_Y >= list_count(env) || col >= args.cols)
        return;
    uint record = record_at(env, GROUP_Y, TD_EMBED_WORDS);
    uint token = table[record + TD_EMBED_TOKEN];
    if (token == TD_NONE)
        token = slots[table[record + TD_EMBED_SLOT]];

    float4 values = FLOAT4(0.0F, 0.0F, 0.0F, 0.0F);
    if (token < args.rows) {
        uint tile = token / TD_GPU_TILE_ROWS - args.slice_first, row = token % TD_GPU_TILE_ROWS;
        if (tile >= args.slice_tiles)
            return;
        tile *= args.tile_words;
        if (KIND == TD_LAYOUT_QUANT)
            values = run_quad(env, read_run(env, tile, row, col / 32U * 32U), quad % 8U);
        else
            values = plain_quad(env, tile, row, quad);
    }

    uint at = GROUP_Y * args.out_stride + col;
    outputs[at] = values.x * args.scale;
    if (col + 1U < args.cols)
        outputs[at + 1U] = values.y * args.scale;
    if (col + 2U < args.cols)
        outputs[at + 2U] = values.z * args.scale;
    if (col + 3U < args.cols)
        outputs[at + 3U] = values.w * args.scale;
}
