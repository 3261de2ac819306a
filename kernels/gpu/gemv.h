/* MATMUL for INPUTS rows, bound by reading the weights. Grid: pairs, output rows / INPUTS, splits.
 *
 * Eight neighbouring invocations take the eight quads of a pair, and 16 such *lanes* share out the
 * runs of 32 columns. Against quantised weights, the work-group first rounds 128 runs of input to
 * int8, one for each invocation, into `staged`: 16 bytes, 16 more, then the scale and two sums. */
#include "gpu/pairs.h"
#include "gpu/quads.h"

#define GEMV_LANES (TD_GROUP_SIZE / 8U)
#define SUMS_PITCH (TD_GROUP_SIZE + 4U) /* neighbouring inputs are read from different banks */

RECORD(gemv_sums)
{
    float4 of[ROOM_FOR(INPUTS, TD_GPU_MAX_INPUTS)];
};

RECORD(run_bits)
{
    uint4 low[8], high[2];
    factor_bits factors[2];
};

FUNCTION uint input_at(ENV, uint input_index)
{
    uint row = min(GROUP_Y * INPUTS + input_index, output_count(env) - 1U) / args.outputs_per_input;
    return row * (args.in_stride / 4U);
}

/* Adding 1.5 * 2^23 leaves the nearest integer in the low bits. */
FUNCTION uint to_bytes(float4 x)
{
    uint4 bits = bits_of(x + four_times(12582912.0F)) & 255U;
    return bits.x | bits.y << 8 | bits.z << 16 | bits.w << 24;
}

FUNCTION void stage_run(ENV, uint at)
{
    float4 x[8];
    uint largest = 0U; /* as bits, where NaN is above every number */
    UNROLL
    for (uint i = 0U; i < 8U; i++) {
        x[i] = inputs[at + i];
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

FUNCTION run_bits load_run(ENV, uint tile, uint col)
{
    run_bits bits;
    UNROLL
    for (uint i = 0U; i < 8U; i++)
        bits.low[i] = i < stored_low_bits(env) ? load_plane(env, tile, THREAD % 4U, col,
                                                            LOW_AT + 4U * i, stored_low_bits(env))
                                               : UINT4(0U, 0U, 0U, 0U);
    UNROLL
    for (uint i = 0U; i < 2U; i++)
        bits.high[i] =
            i < stored_high_bits(env)
                ? load_plane(env, tile, THREAD % 4U, col, HIGH_AT + 4U * i, stored_high_bits(env))
                : UINT4(0U, 0U, 0U, 0U);
    bits.factors[0] = load_factors(env, tile, THREAD % 4U, col);
    bits.factors[1] = bits.factors[0];
    if (HAS_HALVES != 0U)
        bits.factors[1] = load_factors(env, tile, THREAD % 4U, col + 16U);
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

FUNCTION gemv_sums add_quantised(ENV, gemv_sums sums, uint tile, uint begin, uint end)
{
    uint staged_runs = TD_GROUP_SIZE / INPUTS, run = begin + THREAD / 8U;
    uint from = input_at(env, THREAD / staged_runs);
    run_bits next = load_run(env, tile, 32U * min(run, end - 1U));
    for (uint first = begin; first < end; first += staged_runs) {
        BARRIER();
        if (first + THREAD % staged_runs < end)
            stage_run(env, from + 8U * (first + THREAD % staged_runs));
        BARRIER();
        ROLLED
        for (; run < min(first + staged_runs, end); run += GEMV_LANES) {
            run_bits bits = next;
            if (TD_HAS_FEW_REGISTERS(SUBGROUP))
                bits = load_run(env, tile, 32U * run);
            else if (run + GEMV_LANES < end)
                next = load_run(env, tile, 32U * (run + GEMV_LANES));
            sums = add_run(env, sums, bits, run - first);
        }
    }
    return sums;
}

FUNCTION gemv_sums add_plain(ENV, gemv_sums sums, uint tile, uint begin, uint end)
{
    uint from[TD_GPU_MAX_INPUTS], col = 32U * begin + THREAD / 8U * 8U;
    UNROLL
    for (uint i = 0U; i < INPUTS; i++)
        from[i] = input_at(env, i);
    octet_bits next = load_octet(env, tile, THREAD % 4U, min(col, 32U * end - 8U));
    ROLLED
    for (; col < 32U * end; col += 8U * GEMV_LANES) {
        four_columns a = decode_four(env, next, 0U), b = decode_four(env, next, 4U);
        if (col + 8U * GEMV_LANES < 32U * end)
            next = load_octet(env, tile, THREAD % 4U, col + 8U * GEMV_LANES);
        UNROLL
        for (uint i = 0U; i < INPUTS; i++)
            sums.of[i] = add_four(add_four(sums.of[i], a, inputs[from[i] + col / 4U]), b,
                                  inputs[from[i] + col / 4U + 1U]);
    }
    return sums;
}

/* Four invocations for each of four inputs add up what the subgroups left. */
FUNCTION void finish_four(ENV, uint first_input, uint expert, uint width)
{
    uint which = first_input + THREAD / 4U, row = GROUP_Y * INPUTS + which, quad = THREAD % 4U;
    if (THREAD >= 16U || which >= INPUTS || row >= output_count(env))
        return;
    float4 a = four_times(0.0F), b = a;
    for (uint lane = 0U; lane < TD_GROUP_SIZE; lane += width) {
        uint at = THREAD / 4U * SUMS_PITCH + lane + quad;
        a = a + floats_of(staged[at]);
        b = b + floats_of(staged[at + 4U]);
    }
    if (args.splits == 1U) {
        store_quads(env, GROUP_X, expert, row, quad, a, b);
        return;
    }
    uint at = ((row * args.pairs + GROUP_X) * args.splits + GROUP_Z) * 8U + quad;
    partial_sums[at] = a;
    partial_sums[at + 4U] = b;
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y * INPUTS >= output_count(env))
        return;
    uint expert = args.has_map != 0U ? expert_map[GROUP_Y] : 0U;
    uint tile = locate(env, GROUP_X, THREAD / 4U % 2U, expert).at, runs = args.cols / 32U;
    uint begin = runs * GROUP_Z / args.splits, end = runs * (GROUP_Z + 1U) / args.splits;

    gemv_sums sums;
    UNROLL
    for (uint i = 0U; i < INPUTS; i++)
        sums.of[i] = four_times(0.0F);
    if (KIND == TD_LAYOUT_QUANT)
        sums = add_quantised(env, sums, tile, begin, end);
    else
        sums = add_plain(env, sums, tile, begin, end);

    uint width = SUBGROUP >= 32U ? 32U : SUBGROUP >= 16U ? 16U : 8U;
    UNROLL
    for (uint i = 0U; i < INPUTS; i++) {
        if (width > 8U)
            sums.of[i] = sums.of[i] + SHUFFLE_XOR(sums.of[i], 8U);
        if (width > 16U)
            sums.of[i] = sums.of[i] + SHUFFLE_XOR(sums.of[i], 16U);
    }
    ROLLED
    for (uint first = 0U; first < INPUTS; first += 4U) {
        BARRIER();
        UNROLL
        for (uint i = 0U; i < INPUTS; i++) {
            if (i / 4U == first / 4U)
                staged[i % 4U * SUMS_PITCH + THREAD] = bits_of(sums.of[i]);
        }
        BARRIER();
        finish_four(env, first, expert, width);
    }
    END_OF_KERNEL();
}
