/* How a GEMV's work is dealt out (gpu/gemv.h).
 *
 * A pair of tiles has eight quads of rows. It is *cut* in half `args.cuts` times, and a work-group
 * takes one piece: 8, 4, 2 or 1 quads. With a gate, half of a piece's quads are in each tile.
 * Neighbouring invocations take the piece's quads, and such *lanes* share out the columns.
 *
 * A work-group that folds in a COMBINE takes all the picks of its row. Its invocations then form a
 * *team* for each, with lanes of its own. Any other work-group is one team.
 *
 *   invocation    0 1 2 3 | 4 5 6 7 | 8 ... 15 | 16 ...       one cut, eight teams
 *   quad          0 1 2 3 | 0 1 2 3 | 0 ...  3 |  0 ...
 *   lane             0    |    1    |  2 and 3 |  0 ...
 *   team                      0                |  1 ...
 *
 * All these counts are powers of two, and a name that ends in `bits` is the logarithm of one. */

FUNCTION bool folds(ENV, uint fold)
{
    return (args.folds & fold) != 0U;
}

/* This and the next spell out what INPUTS rules out, so that a compiler drops the code for it. */
FUNCTION bool combines(ENV)
{
    return INPUTS == 1U && folds(env, TD_FOLD_COMBINE);
}

FUNCTION uint cut_count(ENV)
{
    return min(args.cuts, TD_GEMV_MAX_CUTS(INPUTS));
}

FUNCTION uint quad_bits_of_piece(ENV)
{
    return TD_GEMV_MAX_CUTS(1U) - cut_count(env);
}

/* Of the invocations in a team. */
FUNCTION uint team_bits(ENV)
{
    return TD_GROUP_BITS - (combines(env) ? TD_GEMV_PICK_BITS(args.outputs_per_row) : 0U);
}

FUNCTION uint low_bits_of(uint x, uint bits)
{
    return x & ((1U << bits) - 1U);
}

FUNCTION uint own_lane(ENV)
{
    return low_bits_of(THREAD, team_bits(env)) >> quad_bits_of_piece(env);
}

FUNCTION uint lane_count(ENV)
{
    return 1U << (team_bits(env) - quad_bits_of_piece(env));
}

/* The work-group's output rows: one for each of its INPUTS, or for each team that has a pick. */
FUNCTION uint first_output(ENV)
{
    return GROUP_Y * (combines(env) ? args.outputs_per_row : INPUTS);
}

FUNCTION uint own_outputs(ENV)
{
    return combines(env) ? args.outputs_per_row
                         : min(INPUTS, output_count(env) - first_output(env));
}

/* The last stands in for any past it. */
FUNCTION uint nth_output(ENV, uint n)
{
    return first_output(env) + min(n, own_outputs(env) - 1U);
}

/* The first float4 of that output row's input. */
FUNCTION uint input_at(ENV, uint n)
{
    return nth_output(env, n) / args.outputs_per_input * (args.in_stride / 4U);
}

RECORD(quad_place)
{
    uint side, in_tile;
};

/* Where the piece's nth quad is in the pair. */
FUNCTION quad_place place_quad(ENV, uint n)
{
    uint piece = low_bits_of(GROUP_X, cut_count(env)), bits = quad_bits_of_piece(env);
    quad_place place;
    if (args.is_gated != 0U) {
        place.side = n >> (bits - 1U);
        place.in_tile = (piece << (bits - 1U)) + low_bits_of(n, bits - 1U);
    } else {
        place.side = ((piece << bits) + n) / 4U;
        place.in_tile = ((piece << bits) + n) % 4U;
    }
    return place;
}

FUNCTION tile_place own_tile(ENV, uint side, uint expert)
{
    return locate(env, GROUP_X >> cut_count(env), side, expert);
}

RECORD(gemv_sums)
{
    float4 of[ROOM_FOR(INPUTS, TD_GPU_MAX_INPUTS)];
};
