/* MATMUL for INPUTS rows, bound by reading the weights. Grid: pieces of pairs, output rows /
 * INPUTS, splits. gpu/gemv_shape.h says who takes what.
 *
 * Against quantised weights, the work-group first rounds 128 *runs* of 32 input columns to int8,
 * one for each invocation, into `staged`: 16 bytes, 16 more, then the scale and two sums.
 *
 * It may do the work of the ops beside it too (backends/gpu/folds.h). With a NORM folded in, its
 * inputs are the residual times the norm's weights. The norm's factor is the same for all of a
 * row's products, so it waits until they are summed, and the squares are summed on the way. */
#include "gpu/pairs.h"
#include "gpu/quads.h"

#include "gpu/gemv_shape.h"

#include "gpu/gemv_results.h"

/* The quad of rows that an invocation multiplies, in the runs from `begin` to `end`. */
RECORD(gemv_task)
{
    uint tile, in_tile, begin, end;
    bool is_idle; /* its team has no pick */
};

RECORD(run_bits)
{
    uint4 low[8], high[2];
    factor_bits factors[2];
};

/* Adding 1.5 * 2^23 leaves the nearest integer in the low bits. */
FUNCTION uint to_bytes(float4 x)
{
    uint4 bits = bits_of(x + four_times(12582912.0F)) & 255U;
    return bits.x | bits.y << 8 | bits.z << 16 | bits.w << 24;
}

FUNCTION void stage_run(ENV, uint row_at, uint run)
{
    float4 x[8];
    UNROLL
    for (uint i = 0U; i < 8U; i++)
        x[i] = inputs[row_at + 8U * run + i];
    if (folds(env, TD_FOLD_NORM)) {
        float squares = terms[THREAD];
        UNROLL
        for (uint i = 0U; i < 8U; i++) {
            squares += dot(x[i], x[i]);
            x[i] = x[i] * norm_weights[8U * run + i];
        }
        terms[THREAD] = squares;
    }

    uint largest = 0U; /* as bits, where NaN is above every number */
    UNROLL
    for (uint i = 0U; i < 8U; i++) {
        uint4 bits = bits_of(x[i]) & 0x7fffffffU;
        largest = max(max(largest, max(bits.x, bits.y)), max(bits.z, bits.w));
    }
    float scale = BITS_TO_FLOAT(max(largest, 0x08000000U)) / 127.0F, inverse = 1.0F / scale;
    float sums[2];
    UNROLL
    for (uint h = 0U; h < 2U; h++) {
        uint4 q = UINT4(to_bytes(x[4U * h] * inverse), to_bytes(x[4U * h + 1U] * inverse),
                        to_bytes(x[4U * h + 2U] * inverse), to_bytes(x[4U * h + 3U] * inverse));
        staged[h * TD_GROUP_SIZE + THREAD] = q;
        uint ones = 0x01010101U;
        sums[h] = TO_FLOAT(DOT4(q.x, ones, DOT4(q.y, ones, DOT4(q.z, ones, DOT4(q.w, ones, 0)))));
    }
    staged[2U * TD_GROUP_SIZE + THREAD] = bits_of(FLOAT4(sums[0], sums[1], scale, 0.0F));
}

FUNCTION run_bits load_run(ENV, gemv_task task, uint run)
{
    uint col = 32U * run;
    run_bits bits;
    UNROLL
    for (uint i = 0U; i < 8U; i++)
        bits.low[i] = i < stored_low_bits(env) ? load_plane(env, task.tile, task.in_tile, col,
                                                            LOW_AT + 4U * i, stored_low_bits(env))
                                               : UINT4(0U, 0U, 0U, 0U);
    UNROLL
    for (uint i = 0U; i < 2U; i++)
        bits.high[i] = i < stored_high_bits(env)
                           ? load_plane(env, task.tile, task.in_tile, col, HIGH_AT + 4U * i,
                                        stored_high_bits(env))
                           : UINT4(0U, 0U, 0U, 0U);
    bits.factors[0] = load_factors(env, task.tile, task.in_tile, col);
    bits.factors[1] = bits.factors[0];
    if (HAS_HALVES != 0U)
        bits.factors[1] = load_factors(env, task.tile, task.in_tile, col + 16U);
    return bits;
}

#define DOT16(row, q, v) \
    DOT4(q[0].row, v.x, DOT4(q[1].row, v.y, DOT4(q[2].row, v.z, DOT4(q[3].row, v.w, 0))))

/* The first or second 16 columns of a run. */
FUNCTION gemv_sums add_half(ENV, gemv_sums sums, run_bits bits, quad_factors f, uint item, uint h)
{
    uint4 q[4];
    UNROLL
    for (uint i = 0U; i < 4U; i++) {
        uint four = 4U * h + i;
        uint4 low = bits.low[TD_QUAD_WORD(four, stored_low_bits(env))];
        if (CODES != 0U)
            low = expand_octets(env, low, bits.high[0], bits.factors[h], four / 2U);
        q[i] = levels(env, low, bits.high[TD_QUAD_WORD(four, HIGH_BITS)], four);
    }
    UNROLL
    for (uint i = 0U; i < INPUTS; i++) {
        uint at = i * (TD_GROUP_SIZE / INPUTS) + item;
        uint4 x = staged[h * TD_GROUP_SIZE + at];
        float4 about = floats_of(staged[2U * TD_GROUP_SIZE + at]);
        float x_sum = h == 0U ? about.x : about.y;
        float4 dots = FLOAT4(TO_FLOAT(DOT16(x, q, x)), TO_FLOAT(DOT16(y, q, x)),
                             TO_FLOAT(DOT16(z, q, x)), TO_FLOAT(DOT16(w, q, x)));
        sums.of[i] =
            sums.of[i] + ((dots - TO_FLOAT(ZERO) * x_sum) * f.scale - f.offset * x_sum) * about.z;
    }
    return sums;
}

/* Intel's compiler would find a loop too large to unroll, and put `bits` in memory to index it. */
FUNCTION gemv_sums add_run(ENV, gemv_sums sums, run_bits bits, uint item)
{
    quad_factors f = decode_factors(env, bits.factors[0]);
    sums = add_half(env, sums, bits, f, item, 0U);
    if (HAS_HALVES != 0U)
        f = decode_factors(env, bits.factors[1]);
    return add_half(env, sums, bits, f, item, 1U);
}

/* Each team stages as many runs as it has invocations, shared equally among its inputs. */
FUNCTION gemv_sums add_quantised(ENV, gemv_sums sums, gemv_task task)
{
    uint staged_bits = team_bits(env) - TD_GEMV_INPUT_BITS(INPUTS);
    uint from = input_at(env, THREAD >> staged_bits), own = low_bits_of(THREAD, staged_bits);
    uint team_at = THREAD - low_bits_of(THREAD, team_bits(env)), lanes = lane_count(env);
    uint run = task.is_idle ? task.end : task.begin + own_lane(env);
    run_bits next = load_run(env, task, min(run, task.end - 1U));
    for (uint first = task.begin; first < task.end; first += 1U << staged_bits) {
        BARRIER();
        if (first + own < task.end)
            stage_run(env, from, first + own);
        BARRIER();
        ROLLED
        for (; run < min(first + (1U << staged_bits), task.end); run += lanes) {
            run_bits bits = next;
            if (TD_HAS_FEW_REGISTERS(SUBGROUP))
                bits = load_run(env, task, run);
            else if (run + lanes < task.end)
                next = load_run(env, task, run + lanes);
            sums = add_run(env, sums, bits, team_at + run - first);
        }
    }
    return sums;
}

/* The invocation's share of the squares of a whole input row, whichever columns its split has. */
FUNCTION float share_of_squares(ENV)
{
    uint sharers = TD_GROUP_SIZE / INPUTS, fours = args.cols / 4U;
    uint from = input_at(env, THREAD / sharers);
    float squares = 0.0F;
    ROLLED
    for (uint first = THREAD % sharers; first < fours; first += 8U * sharers) {
        UNROLL
        for (uint i = 0U; i < 8U; i++) {
            float4 x = inputs[from + min(first + i * sharers, fours - 1U)];
            squares += first + i * sharers < fours ? dot(x, x) : 0.0F;
        }
    }
    return squares;
}

FUNCTION four_columns load_f32_four(ENV, gemv_task task, uint col)
{
    four_columns w;
    UNROLL
    for (uint i = 0U; i < 4U; i++)
        w.of[i] = floats_of(weight_quads[task.tile / 4U + 4U * (col + i) + task.in_tile]);
    return w;
}

/* A folded NORM's weights go into the matrix's, once for all inputs. */
FUNCTION four_columns scale_columns(four_columns w, float4 by)
{
    w.of[0] = w.of[0] * by.x;
    w.of[1] = w.of[1] * by.y;
    w.of[2] = w.of[2] * by.z;
    w.of[3] = w.of[3] * by.w;
    return w;
}

/* Eight columns of f32 are as many loads as the other kinds have with those that they make ahead.
 */
FUNCTION gemv_sums add_plain(ENV, gemv_sums sums, gemv_task task)
{
    uint from[TD_GPU_MAX_INPUTS], end = 32U * task.end, step = 8U * lane_count(env);
    uint col = task.is_idle ? end : 32U * task.begin + 8U * own_lane(env);
    UNROLL
    for (uint i = 0U; i < INPUTS; i++)
        from[i] = input_at(env, i + (THREAD >> team_bits(env)));
    octet_bits next = load_octet(env, task.tile, task.in_tile, min(col, end - 8U));
    if (folds(env, TD_FOLD_NORM))
        terms[THREAD] = share_of_squares(env);
    ROLLED
    for (; col < end; col += step) {
        four_columns a, b;
        if (KIND == TD_LAYOUT_F32) {
            a = load_f32_four(env, task, col);
            b = load_f32_four(env, task, col + 4U);
        } else {
            a = decode_four(env, next, 0U);
            b = decode_four(env, next, 4U);
            if (col + step < end)
                next = load_octet(env, task.tile, task.in_tile, col + step);
        }
        if (folds(env, TD_FOLD_NORM)) {
            a = scale_columns(a, norm_weights[col / 4U]);
            b = scale_columns(b, norm_weights[col / 4U + 1U]);
        }
        UNROLL
        for (uint i = 0U; i < INPUTS; i++)
            sums.of[i] = add_four(add_four(sums.of[i], a, inputs[from[i] + col / 4U]), b,
                                  inputs[from[i] + col / 4U + 1U]);
    }
    return sums;
}

FUNCTION void run_kernel(ENV)
{
    if (first_output(env) >= output_count(env))
        return;
    uint team = THREAD >> team_bits(env), runs = args.cols / 32U;
    uint expert = args.has_map != 0U ? expert_map[nth_output(env, team)] : 0U;
    quad_place own = place_quad(env, low_bits_of(THREAD, quad_bits_of_piece(env)));
    gemv_task task;
    task.tile = own_tile(env, own.side, expert).at;
    task.in_tile = own.in_tile;
    task.begin = runs * GROUP_Z / args.splits;
    task.end = runs * (GROUP_Z + 1U) / args.splits;
    task.is_idle = team >= own_outputs(env);

    terms[THREAD] = 0.0F;
    gemv_sums sums;
    UNROLL
    for (uint i = 0U; i < INPUTS; i++)
        sums.of[i] = four_times(0.0F);
    if (KIND == TD_LAYOUT_QUANT)
        sums = add_quantised(env, sums, task);
    else
        sums = add_plain(env, sums, task);
    finish(env, sums, expert);
    END_OF_KERNEL();
}
