/* The tuned MATMUL kernels work on *pairs* of tiles: two neighbours in a part, or with a gate the
 * same tile of both parts. A float4 holds one value for each of a *quad* of a tile's rows. */
#include "gpu/gate.h"

RECORD(tile_place)
{
    uint at;        /* its first word; that of some other tile if it has no rows */
    uint row, rows; /* its first, and the part's; it has none if row >= rows */
    uint out_col, bias_at;
};

/* Indexing by a variable would put the arguments in memory. */
#define OF_PART(field, part) \
    ((part) == 0U ? args.field[0] : (part) == 1U ? args.field[1] : args.field[2])

FUNCTION tile_place locate(ENV, uint pair, uint side, uint expert)
{
    uint part = pair >= args.first_pair[2] ? 2U : pair >= args.first_pair[1] ? 1U : 0U;
    uint tile = 2U * (pair - OF_PART(first_pair, part)) + side;
    if (args.is_gated != 0U) {
        part = side;
        tile = pair;
    }
    if (args.has_map == 0U)
        tile += args.slice_first;

    tile_place place;
    place.row = tile * TD_GPU_TILE_ROWS;
    place.rows = OF_PART(rows, part);
    uint tiles = (place.rows + TD_GPU_TILE_ROWS - 1U) / TD_GPU_TILE_ROWS;
    uint in_slice = expert * tiles + tile - args.slice_first;
    if (tile >= tiles || in_slice >= args.slice_tiles) {
        in_slice = 0U;
        place.row = place.rows;
    }
    place.at = OF_PART(weights_at, part) + in_slice * args.tile_words;
    place.out_col = OF_PART(out_col, part);
    place.bias_at = OF_PART(bias_at, part);
    if (place.bias_at != TD_NONE)
        place.bias_at += expert * place.rows;
    return place;
}

FUNCTION float biased(ENV, tile_place place, uint row, float sum)
{
    return place.bias_at == TD_NONE ? sum : sum + bias[place.bias_at + row];
}

FUNCTION void store_one(ENV, tile_place place, uint output_row, uint row, float sum)
{
    if (row >= place.rows)
        return;
    uint at = output_row * args.out_stride + place.out_col + row;
    sum = biased(env, place, row, sum);
    outputs[at] = args.store == TD_STORE ? sum : gated(args.store, outputs[at], sum);
}

/* Finishes a quad of each tile of a pair. The loop stays rolled, to keep the kernels small. */
FUNCTION void store_quads(ENV, uint pair, uint expert, uint output_row, uint quad, float4 a,
                          float4 b)
{
    tile_place first = locate(env, pair, 0U, expert), second = locate(env, pair, 1U, expert);
    ROLLED
    for (uint i = 4U * quad; i < 4U * quad + 4U; i++) {
        uint row = first.row + i;
        if (args.is_gated == 0U) {
            store_one(env, first, output_row, row, a.x);
            store_one(env, second, output_row, second.row + i, b.x);
        } else if (row < first.rows) {
            outputs[output_row * args.out_stride + row] =
                gated(args.store, biased(env, first, row, a.x), biased(env, second, row, b.x));
        }
        a = FLOAT4(a.y, a.z, a.w, a.x);
        b = FLOAT4(b.y, b.z, b.w, b.x);
    }
}

FUNCTION uint output_count(ENV)
{
    return list_count(env) * args.outputs_per_row;
}
