/* MATMUL in f32 register tiles, for devices without matrix units.
 *
 * Each step decodes 32 columns of the weights into shared memory, beside those of the inputs, while
 * the next step's loads are under way. */
#include "gpu/register_tiles.h"

/* The octet that has these four columns. Four of f32 lie as an octet of 16-bit weights does. */
FUNCTION octet_bits load_four(ENV, uint tile, uint col)
{
    return load_octet(env, tile, THREAD % 4U, KIND == TD_LAYOUT_F32 ? 2U * col : col & ~4U);
}

FUNCTION four_columns weights_of(ENV, octet_bits bits, uint col)
{
    if (KIND != TD_LAYOUT_F32)
        return decode_four(env, bits, col);
    four_columns w;
    w.of[0] = floats_of(bits.a);
    w.of[1] = floats_of(bits.b);
    w.of[2] = floats_of(bits.c);
    w.of[3] = floats_of(bits.d);
    return w;
}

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

FUNCTION void run_kernel(ENV)
{
    gemm_work work = find_work(env);
    if (work.count == 0U)
        return;
    gather(env, work);

    uint tile = decoded_tile(env, work), own_col = THREAD / 16U * 4U;
    uint from[GEMM_ROOM];
    octet_bits bits = load_four(env, tile, 32U * work.begin + own_col);
    float4 x[GEMM_ROOM];
    UNROLL
    for (uint i = 0U; i < GEMM_SHARE; i++) {
        from[i] = input_of(env, own_row(i)) * (args.in_stride / 4U) + THREAD % 8U;
        x[i] = inputs[from[i] + 8U * work.begin];
    }

    gemm_sums sums = no_sums(env);
    for (uint col = 32U * work.begin; col < 32U * work.end; col += 32U) {
        if (TD_HAS_FEW_REGISTERS(SUBGROUP))
            bits = load_four(env, tile, col + own_col);
        four_columns w = weights_of(env, bits, own_col);
        uint next = min(col + 32U, 32U * work.end - 32U);
        bits = load_four(env, tile, next + own_col);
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
        finish_quads(env, work, own_pair(work), own_row(i), THREAD % 4U, sums.a[0], sums.b[0]);
        sums = without_first(env, sums);
    }
    END_OF_KERNEL();
}
