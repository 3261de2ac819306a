/* NORM. Grid: heads, rows. An invocation reads back only what it wrote itself.
 *
 * One work-group has a whole row, so its time is that of its trips to memory. Each invocation thus
 * holds INPUTS pairs of columns in registers, and the work-group a *stretch* of the row. All the
 * loads for a row of one stretch come before the first store, and so can be on their way at once.
 * A load past the row's end takes the last column, since a branch would make it a trip of its own.
 *
 * It may also multiply its results by the SiLU of `gates`, in place of an ELEMENTWISE. */
#include "gpu/gate.h"
#include "gpu/group.h"
#include "gpu/rounded_pairs.h"

#define HELD (2U * INPUTS)
#define STRETCH (HELD * TD_GROUP_SIZE)

RECORD(stretch)
{
    float of[ROOM_FOR(HELD, 2U * TD_NORM_MAX_PAIRS)];
};

FUNCTION float row_value(ENV, uint row, uint col)
{
    return outputs[row * args.out_stride + col];
}

#include "gpu/halves.h"

/* The column of the invocation's ith value, in the stretch that starts at `first`. */
FUNCTION uint held_col(uint first, uint i)
{
    return first + 2U * (i / 2U * TD_GROUP_SIZE + THREAD) + i % 2U;
}

FUNCTION uint loaded_col(ENV, uint first, uint i)
{
    return min(held_col(first, i), args.width - 1U);
}

/* Of the work-group's head, in rows that are `stride` apart. */
FUNCTION uint head_at(ENV, uint stride)
{
    return GROUP_Y * stride + GROUP_X * args.width;
}

/* The last column is another invocation's, which may be writing it, so this one load does branch,
 * or is predicated. Past the end it gives zeros. */
FUNCTION stretch load_residual(ENV, uint first)
{
    stretch x;
    UNROLL
    for (uint i = 0U; i < HELD; i++) {
        uint col = held_col(first, i);
        x.of[i] = col < args.width ? residual[head_at(env, args.in_stride) + col] : 0.0F;
    }
    return x;
}

/* All loads come before the first store, which a compiler would not move them past. */
FUNCTION stretch add_delta(ENV, uint first)
{
    stretch x = load_residual(env, first), deltas;
    if (args.delta_stride == 0U)
        return x;
    UNROLL
    for (uint i = 0U; i < HELD; i++)
        deltas.of[i] = delta[head_at(env, args.delta_stride) + loaded_col(env, first, i)];
    UNROLL
    for (uint i = 0U; i < HELD; i++) {
        if (held_col(first, i) < args.width) {
            x.of[i] += deltas.of[i];
            residual[head_at(env, args.in_stride) + held_col(first, i)] = x.of[i];
        }
    }
    return x;
}

FUNCTION float squares_of(ENV, stretch x)
{
    float squares = 0.0F;
    UNROLL
    for (uint i = 0U; i < HELD; i++)
        squares += x.of[i] * x.of[i];
    return squares;
}

/* The weights, times any gates. Only the form for one pair has those. */
FUNCTION stretch load_factors(ENV, uint first)
{
    stretch factors;
    UNROLL
    for (uint i = 0U; i < HELD; i++)
        factors.of[i] = weight[loaded_col(env, first, i)];
    if (INPUTS == 1U && args.gates_stride != 0U) {
        uint at = head_at(env, args.gates_stride) + args.gates_first;
        float even = gates[at + loaded_col(env, first, 0U)];
        float odd = gates[at + loaded_col(env, first, 1U)];
        factors.of[0] *= gate(TD_STORE_SILU, even);
        factors.of[1] *= gate(TD_STORE_SILU, odd);
    }
    return factors;
}

FUNCTION stretch store_outputs(ENV, uint first, stretch x, float scale, stretch factors)
{
    UNROLL
    for (uint i = 0U; i < HELD; i++) {
        x.of[i] = x.of[i] * scale * factors.of[i];
        if (held_col(first, i) < args.width)
            outputs[head_at(env, args.out_stride) + held_col(first, i)] = x.of[i];
    }
    return x;
}

/* halve_row(), for a row that is all in registers. */
FUNCTION void halve_stretch(ENV, stretch y)
{
    float largest = 0.0F;
    UNROLL
    for (uint i = 0U; i < HELD; i++)
        largest = fmaxf(largest, fabsf(y.of[i]));
    float factor = choose_row_scale(env, GROUP_Y, largest);
    UNROLL
    for (uint i = 0U; i < HELD; i += 2U) {
        if (held_col(0U, i) < args.width)
            halves[(GROUP_Y * args.width + held_col(0U, i)) / 2U] =
                PACK_F16(y.of[i] * factor, y.of[i + 1U] * factor);
    }
}

/* Leaves the row as int8 too, two pairs from each invocation at a time. */
FUNCTION void round_stretch(ENV, stretch y)
{
    UNROLL
    for (uint i = 0U; i < INPUTS; i++) {
        uint first = i / 2U * TD_ROUNDED_COLS;
        offer_to_round(env, i % 2U * TD_GROUP_SIZE + THREAD,
                       FLOAT2(y.of[2U * i], y.of[2U * i + 1U]));
        if (i % 2U == 1U || INPUTS == 1U)
            round_offered(env, head_at(env, args.rounded_cols) + first,
                          max(args.width, first) - first);
    }
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    float squares = 0.0F;
    ROLLED
    for (uint first = STRETCH; first < args.width; first += STRETCH)
        squares += squares_of(env, add_delta(env, first));
    stretch factors = load_factors(env, 0U), x = add_delta(env, 0U);

    float scale =
        inverse_rms(group_sum(env, squares + squares_of(env, x)), args.width, args.epsilon);
    stretch y = store_outputs(env, 0U, x, scale, factors);
    if (args.width <= STRETCH) {
        if (args.has_halves != 0U)
            halve_stretch(env, y);
        if (args.rounded_cols != 0U)
            round_stretch(env, y);
    } else {
        ROLLED
        for (uint first = STRETCH; first < args.width; first += STRETCH)
            store_outputs(env, first, load_residual(env, first), scale, load_factors(env, first));
        if (args.has_halves != 0U)
            halve_row(env, GROUP_Y, args.width);
    }
    END_OF_KERNEL();
}
