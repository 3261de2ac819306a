/* MATMUL of quantised weights by int8 inputs (gpu/rounded.h), with packed dot products.
 *
 * Each step stages two runs of 32 columns in shared memory, while the next step's loads are under
 * way: the weights as signed bytes with their factors, and the inputs as they are. A run's products
 * are summed as integers, and scaled once. */
#include "gpu/register_tiles.h"

#include "gpu/gated_rounding.h"

#define STEP_PIECES (2U * TD_ROUNDED_PIECES)

RECORD(input_pieces)
{
    uint4 of[GEMM_ROOM];
};

/* Six of eight neighbouring invocations each load a piece, for each of their rows. */
FUNCTION input_pieces load_inputs(ENV, uint run)
{
    uint row_pieces = args.cols / 32U * TD_ROUNDED_PIECES;
    uint piece = min(run * TD_ROUNDED_PIECES + min(THREAD % 8U, STEP_PIECES - 1U), row_pieces - 1U);
    input_pieces x;
    UNROLL
    for (uint i = 0U; i < GEMM_SHARE; i++)
        x.of[i] = rounded[input_of(env, own_row(i)) * row_pieces + piece];
    return x;
}

/* The invocation's octet of the step that starts at `run`. */
FUNCTION uint octet_col(ENV, uint run)
{
    return min(32U * run + THREAD / 16U * 8U, args.cols - 8U);
}

FUNCTION void stage_step(ENV, octet_bits bits, input_pieces x)
{
    uint octet = THREAD / 16U, own_quad = THREAD % 16U;
    staged_levels[32U * octet + own_quad] = centred_levels(env, bits, 8U * octet);
    staged_levels[32U * octet + 16U + own_quad] = centred_levels(env, bits, 8U * octet + 4U);

    /* Each 16 columns have two octets, of which one gives the scales and the other the offsets. */
    quad_factors f = decode_factors(env, bits.factors);
    staged_factors[THREAD] = octet % 2U == 0U ? f.scale : f.offset;
    UNROLL
    for (uint i = 0U; i < GEMM_SHARE; i++) {
        if (THREAD % 8U < STEP_PIECES)
            staged_inputs[own_row(i) * STEP_PIECES + THREAD % 8U] = x.of[i];
    }
}

/* One run of a quad of rows. */
RECORD(quad_run)
{
    uint4 bytes[8];
    quad_factors factors[2];
};

FUNCTION quad_run staged_run(ENV, uint run, uint staged_quad)
{
    quad_run weight;
    UNROLL
    for (uint i = 0U; i < 8U; i++)
        weight.bytes[i] = staged_levels[(8U * run + i) * 16U + staged_quad];
    UNROLL
    for (uint h = 0U; h < 2U; h++) {
        weight.factors[h].scale = staged_factors[(2U * run + h) * 32U + staged_quad];
        weight.factors[h].offset = staged_factors[(2U * run + h) * 32U + 16U + staged_quad];
    }
    return weight;
}

#define DOT_HALF(row, h, v, sum)                         \
    DOT4(weight.bytes[4U * (h)].row, v.x,                \
         DOT4(weight.bytes[4U * (h) + 1U].row, v.y,      \
              DOT4(weight.bytes[4U * (h) + 2U].row, v.z, \
                   DOT4(weight.bytes[4U * (h) + 3U].row, v.w, sum))))
#define DOT_FIRST(row) TO_FLOAT(DOT_HALF(row, 0U, first, 0))
#define DOT_SECOND(row) TO_FLOAT(DOT_HALF(row, 1U, second, 0))
#define DOT_BOTH(row) TO_FLOAT(DOT_HALF(row, 1U, second, DOT_HALF(row, 0U, first, 0)))
#define FOR_ROWS(DOT) FLOAT4(DOT(x), DOT(y), DOT(z), DOT(w))

/* `at` is the input's first piece. */
FUNCTION float4 add_products(ENV, float4 sums, quad_run weight, uint at)
{
    uint4 first = staged_inputs[at], second = staged_inputs[at + 1U];
    float4 about = floats_of(staged_inputs[at + 2U]);
    if (HAS_HALVES == 0U) {
        sums = sums + FOR_ROWS(DOT_BOTH) * weight.factors[0].scale * about.x;
        return HAS_MIN != 0U ? sums - weight.factors[0].offset * about.y : sums;
    }
    float4 scaled = FOR_ROWS(DOT_FIRST) * weight.factors[0].scale +
                    FOR_ROWS(DOT_SECOND) * weight.factors[1].scale;
    sums = sums + scaled * about.x;
    if (HAS_MIN != 0U)
        sums = sums - weight.factors[0].offset * about.z - weight.factors[1].offset * about.w;
    return sums;
}

/* An expert's last batch is seldom full, so each 16 rows are skipped if it lacks them. */
FUNCTION gemm_sums add_run(ENV, gemm_sums sums, uint run, uint count)
{
    UNROLL
    for (uint side = 0U; side < 2U; side++) {
        quad_run weight = staged_run(env, run, 8U * side + THREAD % 8U);
        UNROLL
        for (uint i = 0U; i < GEMM_SHARE; i++) {
            uint at = own_row(i) * STEP_PIECES + run * TD_ROUNDED_PIECES;
            if (i > 0U && 16U * i >= count)
                continue;
            if (side == 0U)
                sums.a[i] = add_products(env, sums.a[i], weight, at);
            else
                sums.b[i] = add_products(env, sums.b[i], weight, at);
        }
    }
    return sums;
}

FUNCTION void finish_sums(ENV, gemm_work work, gemm_sums sums)
{
    ROLLED
    for (uint i = 0U; i < GEMM_SHARE; i++) {
        if (args.rounds_outputs != 0U)
            finish_and_round(env, work, own_pair(work), own_row(i), THREAD % 4U, sums.a[0],
                             sums.b[0]);
        else
            finish_quads(env, work, own_pair(work), own_row(i), THREAD % 4U, sums.a[0], sums.b[0]);
        sums = without_first(env, sums);
    }
}

FUNCTION void run_kernel(ENV)
{
    gemm_work work = find_work(env);
    if (work.count == 0U)
        return;
    gather(env, work);

    uint tile = decoded_tile(env, work);
    octet_bits bits = load_octet(env, tile, THREAD % 4U, octet_col(env, work.begin));
    input_pieces x = load_inputs(env, work.begin);
    gemm_sums sums = no_sums(env);
    for (uint run = work.begin; run < work.end; run += 2U) {
        if (TD_HAS_FEW_REGISTERS(SUBGROUP)) {
            bits = load_octet(env, tile, THREAD % 4U, octet_col(env, run));
            x = load_inputs(env, run);
        }
        BARRIER();
        stage_step(env, bits, x);
        uint next = min(run + 2U, work.end - 1U) & ~1U;
        bits = load_octet(env, tile, THREAD % 4U, octet_col(env, next));
        x = load_inputs(env, next);
        BARRIER();
        ROLLED
        for (uint i = 0U; i < min(2U, work.end - run); i++)
            sums = add_run(env, sums, i, work.count);
    }
    finish_sums(env, work, sums);
    END_OF_KERNEL();
}
