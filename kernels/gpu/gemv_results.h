/* The end of a GEMV (gpu/gemv.h): from the invocations' sums to the outputs of all the ops that it
 * stands for.
 *
 * Lanes add up their sums by shuffles as far as a subgroup reaches, and leave them in `staged`, for
 * four inputs at a time. Each result then has an invocation of its own, which adds up the rest. */

#define SHARE_TERMS (TD_GROUP_SIZE / TD_GROUP_SHARES)

/* How many neighbours add up by shuffles. */
FUNCTION uint shuffle_width(ENV)
{
    uint subgroup = SUBGROUP >= 32U ? 32U : SUBGROUP >= 16U ? 16U : SUBGROUP >= 8U ? 8U : 1U;
    return min(subgroup, 1U << team_bits(env));
}

FUNCTION gemv_sums add_neighbours(ENV, gemv_sums sums)
{
    UNROLL
    for (uint bit = 0U; bit < 5U; bit++) {
        if (bit >= quad_bits_of_piece(env) && (1U << bit) < shuffle_width(env)) {
            UNROLL
            for (uint i = 0U; i < INPUTS; i++)
                sums.of[i] = sums.of[i] + SHUFFLE_XOR(sums.of[i], 1U << bit);
        }
    }
    return sums;
}

/* The total for the piece's row `n`, of the team whose sums start at staged[first]. */
FUNCTION float add_lanes(ENV, uint first, uint n)
{
    uint step = max(shuffle_width(env), 1U << quad_bits_of_piece(env));
    float4 sum = four_times(0.0F);
    for (uint at = n / 4U; at < 1U << team_bits(env); at += step)
        sum = sum + floats_of(staged[first + at]);
    float even = n % 4U < 2U ? sum.x : sum.z, odd = n % 4U < 2U ? sum.y : sum.w;
    return n % 2U == 0U ? even : odd;
}

/* For a folded NORM, terms[THREAD] has some of the squares of input THREAD / (TD_GROUP_SIZE /
 * INPUTS). They are added up as in gpu/group.h, between barriers that the sums need anyway. */
FUNCTION void add_share_of_squares(ENV)
{
    if (!folds(env, TD_FOLD_NORM) || THREAD >= TD_GROUP_SHARES)
        return;
    float sum = 0.0F;
    UNROLL
    for (uint i = 0U; i < SHARE_TERMS; i++)
        sum += terms[THREAD * SHARE_TERMS + i];
    terms[TD_GROUP_SIZE + THREAD] = sum;
}

FUNCTION float norm_factor(ENV, uint nth_input)
{
    float squares = 0.0F;
    UNROLL
    for (uint i = 0U; i < TD_GROUP_SHARES / INPUTS; i++)
        squares += terms[TD_GROUP_SIZE + nth_input * (TD_GROUP_SHARES / INPUTS) + i];
    return inverse_rms(squares, args.cols, args.epsilon);
}

/* The folded NORM's own output, of which the first few work-groups each write a stretch. */
FUNCTION void store_normed(ENV)
{
    uint fours = args.cols / 4U, count = GROUP_Z == 0U ? own_outputs(env) * fours : 0U;
    uint invocations = (args.pairs << cut_count(env)) * TD_GROUP_SIZE;
    ROLLED
    for (uint i = GROUP_X * TD_GROUP_SIZE + THREAD; i < count; i += invocations) {
        uint at = input_at(env, i / fours) + i % fours;
        normed[at] = inputs[at] * norm_factor(env, i / fours) * norm_weights[i % fours];
    }
}

/* The result that an invocation finishes. Its loads come before the barriers, and have their time.
 */
RECORD(gemv_result)
{
    bool exists;
    uint nth_output, nth_row; /* of the work-group's */
    uint sums_at;             /* its team's, in `staged` */
    uint at;                  /* in `outputs` */
    float biases[2];          /* for each factor of a gate */
    float pick_weight;

    /* The row's final value, which is a COMBINE's if one is folded in, is added to the residual. */
    bool is_final;
    uint final_at;
    float residual_before;
};

/* The results of a split GEMV are partial, so only the first split has the bias. */
FUNCTION float bias_of(ENV, tile_place place, uint row)
{
    return place.bias_at == TD_NONE || GROUP_Z != 0U ? 0.0F : bias[place.bias_at + row];
}

FUNCTION uint results_in_piece(ENV)
{
    return (args.is_gated != 0U ? 2U : 4U) << quad_bits_of_piece(env);
}

FUNCTION gemv_result find_result(ENV, uint first_input, uint expert)
{
    uint bits = INPUTS == 1U ? team_bits(env) : TD_GROUP_BITS - 2U, set = THREAD >> bits;
    gemv_result r;
    r.nth_output = first_input + set;
    r.nth_row = low_bits_of(THREAD, bits);
    r.sums_at = set << team_bits(env);

    quad_place own = place_quad(env, low_bits_of(r.nth_row / 4U, quad_bits_of_piece(env)));
    tile_place place = own_tile(env, own.side, expert);
    uint row = place.row + 4U * own.in_tile + r.nth_row % 4U, col = place.out_col + row;
    uint output_row = nth_output(env, r.nth_output);
    r.exists =
        r.nth_output < own_outputs(env) && r.nth_row < results_in_piece(env) && row < place.rows;
    r.at = (output_row * args.splits + GROUP_Z) * args.out_stride + col;
    r.is_final = r.exists && (!combines(env) || set == 0U);
    r.final_at = (combines(env) ? GROUP_Y : output_row) * args.out_stride + col;

    r.biases[0] = r.biases[1] = r.pick_weight = r.residual_before = 0.0F;
    if (r.exists)
        r.biases[0] = bias_of(env, place, row);
    if (r.exists && args.is_gated != 0U)
        r.biases[1] = bias_of(env, own_tile(env, 1U, expert), row);
    if (r.exists && combines(env))
        r.pick_weight = pick_weights[output_row];
    if (r.is_final && folds(env, TD_FOLD_ADDITION))
        r.residual_before = residual[r.final_at];
    return r;
}

/* The MATMUL's own output. */
FUNCTION float store_product(ENV, gemv_result r)
{
    float factor = folds(env, TD_FOLD_NORM) ? norm_factor(env, r.nth_output) : 1.0F;
    float value = add_lanes(env, r.sums_at, r.nth_row) * factor + r.biases[0];
    if (args.store != TD_STORE) {
        float first = value, second = value;
        if (args.is_gated != 0U)
            second =
                add_lanes(env, r.sums_at, results_in_piece(env) + r.nth_row) * factor + r.biases[1];
        else
            first = outputs[r.at];
        value = gated(args.store, first, second);
    }
    outputs[r.at] = value;
    return value;
}

/* The folded COMBINE's output, from what each team has left in `terms`. */
FUNCTION float store_combined(ENV, gemv_result r)
{
    float sum = 0.0F;
    for (uint pick = 0U; pick < args.outputs_per_row; pick++)
        sum += terms[(pick << team_bits(env)) + r.nth_row];
    combined[r.final_at] = sum;
    return sum;
}

FUNCTION void finish_four(ENV, gemv_sums sums, uint first_input, uint expert)
{
    gemv_result r = find_result(env, first_input, expert);
    BARRIER();
    add_share_of_squares(env);
    UNROLL
    for (uint i = 0U; i < INPUTS; i++) {
        if (i / 4U == first_input / 4U)
            staged[i % 4U * TD_GROUP_SIZE + THREAD] = bits_of(sums.of[i]);
    }
    BARRIER();
    float value = r.exists ? store_product(env, r) : 0.0F;
    if (combines(env))
        terms[THREAD] = r.pick_weight * value;
    if (INPUTS == 1U) /* PoCL miscompiles a barrier that depends on an argument */
        BARRIER();
    if (r.is_final && combines(env))
        value = store_combined(env, r);
    if (r.is_final && folds(env, TD_FOLD_ADDITION))
        residual[r.final_at] = r.residual_before + value;
}

FUNCTION void finish(ENV, gemv_sums sums, uint expert)
{
    sums = add_neighbours(env, sums);
    ROLLED
    for (uint first = 0U; first < INPUTS; first += 4U)
        finish_four(env, sums, first, expert);
    if (folds(env, TD_FOLD_NORM))
        store_normed(env);
}
