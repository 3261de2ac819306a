/* MATMUL of two pairs by INPUTS rows in f32 register tiles, for devices without matrix units.
 *
 * Each step decodes 32 columns of the weights into shared memory, beside those of the inputs, while
 * the next step's loads are under way. An invocation sums a quad of both tiles of a pair, for every
 * 16th input. */
#include "gpu/pairs.h"
#include "gpu/quads.h"

#define GEMM_SHARE (INPUTS / 16U)
#define GEMM_ROOM (ROOM_FOR(INPUTS, TD_GEMM_MAX_INPUTS) / 16U)

RECORD(gemm_sums)
{
    float4 a[GEMM_ROOM], b[GEMM_ROOM];
};

FUNCTION four_columns staged_four(ENV, uint four, uint quad)
{
    four_columns w;
    UNROLL
    for (uint i = 0U; i < 4U; i++)
        w.of[i] = staged_weights[(4U * four + i) * 16U + quad];
    return w;
}

FUNCTION gemm_sums add_step(ENV, gemm_sums sums)
{
    ROLLED
    for (uint four = 0U; four < 8U; four++) {
        four_columns a = staged_four(env, four, THREAD % 8U),
                     b = staged_four(env, four, 8U + THREAD % 8U);
        UNROLL
        for (uint i = 0U; i < GEMM_SHARE; i++) {
            float4 x = staged_inputs[i * TD_GROUP_SIZE + THREAD / 8U * 8U + four];
            sums.a[i] = add_four(sums.a[i], a, x);
            sums.b[i] = add_four(sums.b[i], b, x);
        }
    }
    return sums;
}

FUNCTION void multiply(ENV)
{
    uint pair = 2U * GROUP_X + THREAD / 4U % 2U, quad = THREAD % 4U, own_col = THREAD / 16U * 4U;
    uint tile = locate(env, pair, THREAD / 8U % 2U, GROUP_Z).at, from[GEMM_ROOM];
    octet_bits bits = load_octet(env, tile, quad, own_col & ~4U);
    float4 x[GEMM_ROOM];
    gemm_sums sums;
    UNROLL
    for (uint i = 0U; i < GEMM_SHARE; i++) {
        from[i] =
            input_of(env, gathered[16U * i + THREAD / 8U], gathered[0]) * (args.in_stride / 4U) +
            THREAD % 8U;
        x[i] = inputs[from[i]];
        sums.a[i] = sums.b[i] = four_times(0.0F);
    }

    for (uint col = 0U; col < args.cols; col += 32U) {
        if (TD_HAS_FEW_REGISTERS(SUBGROUP))
            bits = load_octet(env, tile, quad, col + (own_col & ~4U));
        four_columns w = decode_four(env, bits, own_col);
        uint next = min(col + 32U, args.cols - 32U);
        bits = load_octet(env, tile, quad, next + (own_col & ~4U));
        BARRIER();
        UNROLL
        for (uint i = 0U; i < 4U; i++)
            staged_weights[(own_col + i) * 16U + THREAD % 16U] = w.of[i];
        UNROLL
        for (uint i = 0U; i < GEMM_SHARE; i++) {
            staged_inputs[i * TD_GROUP_SIZE + THREAD] =
                TD_HAS_FEW_REGISTERS(SUBGROUP) ? inputs[from[i] + col / 4U] : x[i];
            x[i] = inputs[from[i] + next / 4U];
        }
        BARRIER();
        sums = add_step(env, sums);
    }
    ROLLED
    for (uint i = 0U; i < GEMM_SHARE; i++) {
        uint row = gathered[16U * i + THREAD / 8U];
        if (row != TD_NONE)
            store_quads(env, pair, GROUP_Z, row, quad, sums.a[0], sums.b[0]);
        UNROLL
        for (uint later = 1U; later < GEMM_SHARE; later++) {
            sums.a[later - 1U] = sums.a[later];
            sums.b[later - 1U] = sums.b[later];
        }
    }
}

#include "gpu/gather.h"
