/* MATMUL of TILES pairs by INPUTS = 16 * TILES rows on tensor cores. The four warps take a pair
 * each, or share out the columns where there are fewer pairs: few rows need many blocks to fill a
 * card.
 *
 * Weights go from memory to the A fragments without shared memory. A product does not mind the
 * order of its rows or columns, so lane (g, t) takes quad g of the pair and octet t of each 32
 * columns, and its B fragments are the same octet of input g. The inputs are f16 (gpu/halves.h),
 * and pass through two buffers in `staged`, each of two runs of 32 columns for every warp along the
 * columns. */
#include "gpu/pairs.h"
#include "gpu/quads.h"

static constexpr uint BUFFER = 512U, COPIES = BUFFER / TD_GROUP_SIZE;

struct fragments {
    float4 of[TD_GEMM_MAX_INPUTS / 8U][2];
};

FUNCTION uint depth()
{
    return 4U / TILES;
}

/* A byte under 0x64 is the f16 1024 + byte, so all of this is in pairs of f16. Levels with a
 * minimum are centred first: rounding the two factors then errs less, and not all one way. A
 * coded layout's shift goes to its levels, where it is exact, as it is not in a subnormal scale. */
FUNCTION uint4 row_as_halves(uint first, uint second, float scale, float offset)
{
    uint flip = LOW_BITS == 8U || HAS_LOOKUP != 0U ? 0x80808080U : 0U;
    uint centre = HAS_MIN != 0U ? 1U << (LOW_BITS + HIGH_BITS - 1U) : 0U;
    offset -= scale * TO_FLOAT(centre);
    uint shift = CODES != 0U ? SCALE_SHIFT : 0U, unit = (0x3c00U - (shift << 10)) * 0x10001U;
    uint minus_zero = (0xe400U - (shift << 10) + (flip & 255U) + ZERO + centre) * 0x10001U;
    scale *= TO_FLOAT(1U << shift);
    uint scales = PACK_F16(scale, scale), offsets = PACK_F16(-offset, -offset), words[4];
    UNROLL
    for (uint i = 0U; i < 4U; i++) {
        uint biased_q =
            PERMUTE_BYTES((i < 2U ? first : second) ^ flip, 0x64U, i % 2U ? 0x4342U : 0x4140U);
        words[i] = ptx_fma_f16x2(ptx_fma_f16x2(biased_q, unit, minus_zero), scales, offsets);
    }
    return UINT4(words[0], words[1], words[2], words[3]);
}

FUNCTION octet_halves halves_of(ENV, octet_bits bits, uint col)
{
    if (KIND != TD_LAYOUT_QUANT)
        return decode_halves(env, bits, col);
    quad_factors f = decode_factors(env, bits.factors);
    uint4 a = octet_levels(env, bits, col & ~4U), b = octet_levels(env, bits, col | 4U);
    return {{row_as_halves(a.x, b.x, f.scale.x, f.offset.x),
             row_as_halves(a.y, b.y, f.scale.y, f.offset.y),
             row_as_halves(a.z, b.z, f.scale.z, f.offset.z),
             row_as_halves(a.w, b.w, f.scale.w, f.offset.w)}};
}

FUNCTION void add_run(fragments &sums, const octet_halves &w, uint at)
{
    UNROLL
    for (uint n = 0U; n < INPUTS / 8U; n++) {
        uint4 x = staged[at + 32U * n + THREAD % 32U];
        UNROLL
        for (uint m = 0U; m < 2U; m++) {
            uint4 upper = w.of[2U * m], lower = w.of[2U * m + 1U];
            ptx_mma(sums.of[n][m], UINT4(upper.x, lower.x, upper.y, lower.y), x.x, x.y);
            ptx_mma(sums.of[n][m], UINT4(upper.z, lower.z, upper.w, lower.w), x.z, x.w);
        }
    }
}

/* A buffer is [run][input][octet]. Past the last run, that one is copied again and left unused. */
FUNCTION void begin_copies(ptx_copy (&copies)[COPIES], const uint (&from)[COPIES], uint run,
                           uint to)
{
    UNROLL
    for (uint i = 0U; i < COPIES; i++) {
        uint item = i * TD_GROUP_SIZE + THREAD;
        uint source = min(run + item / (4U * INPUTS), args.cols / 32U - 1U);
        copies[i].begin(staged, to + item, halves, from[i] + 4U * source);
    }
}

FUNCTION void end_copies(ptx_copy (&copies)[COPIES], uint to)
{
    UNROLL
    for (uint i = 0U; i < COPIES; i++)
        copies[i].end(staged, to + i * TD_GROUP_SIZE + THREAD);
}

/* Each input's quads are rotated, so that eight lanes meet no bank twice, whether they take two
 * quads of four even or odd inputs, or four quads of two neighbours. */
FUNCTION uint sum_at(uint input, uint quad)
{
    return 8U * input + (quad + input + input % 2U * 3U) % 8U;
}

/* Eight inputs of each warp meet in `staged`. */
FUNCTION void finish_eight(ENV, uint first_input, float4 upper, float4 lower)
{
    uint input = THREAD / 32U * 8U + THREAD % 4U * 2U, quad = THREAD % 32U / 4U;
    BARRIER();
    staged[sum_at(input, quad)] = bits_of(FLOAT4(upper.x, upper.z, lower.x, lower.z));
    staged[sum_at(input + 1U, quad)] = bits_of(FLOAT4(upper.y, upper.w, lower.y, lower.w));
    BARRIER();

    uint row = gathered[first_input + THREAD % 32U / 4U];
    if (THREAD >= 32U * TILES || row == TD_NONE)
        return;
    float4 a = four_times(0.0F), b = a;
    UNROLL
    for (uint along = 0U; along < depth(); along++) {
        input = along * 8U * TILES + THREAD / 4U;
        a = a + floats_of(staged[sum_at(input, THREAD % 4U)]);
        b = b + floats_of(staged[sum_at(input, THREAD % 4U + 4U)]);
    }
    float scale = row_scales[row / args.outputs_per_input];
    store_quads(env, TILES * GROUP_X + THREAD / 32U, GROUP_Z, row, THREAD % 4U, a * scale,
                b * scale);
}

FUNCTION void multiply(ENV)
{
    uint warp = THREAD / 32U, quad = THREAD / 4U % 4U, own_col = THREAD % 4U * 8U;
    uint tile = locate(env, TILES * GROUP_X + warp % TILES, THREAD / 16U % 2U, GROUP_Z).at;
    uint runs = args.cols / 32U, own_run = warp / TILES * 2U, from[COPIES];
    UNROLL
    for (uint i = 0U; i < COPIES; i++) {
        uint which = (i * TD_GROUP_SIZE + THREAD) / 4U % INPUTS;
        from[i] = input_of(env, gathered[which], gathered[0]) * (args.cols / 8U) + THREAD % 4U;
    }

    ptx_copy copies[COPIES];
    octet_bits bits[2];
    fragments sums = {};
    begin_copies(copies, from, 0U, 0U);
    UNROLL
    for (uint i = 0U; i < 2U; i++)
        bits[i] = load_octet(env, tile, quad, 32U * min(own_run + i, runs - 1U) + own_col);
    end_copies(copies, 0U);

    for (uint run = 0U, buffer = 0U; run < runs; run += 2U * depth(), buffer ^= BUFFER) {
        uint next = run + 2U * depth();
        BARRIER(); /* this buffer is written, and the other has been read */
        begin_copies(copies, from, next, buffer ^ BUFFER);
        UNROLL
        for (uint i = 0U; i < 2U; i++) {
            octet_halves w = halves_of(env, bits[i], own_col);
            if (next + own_run + i < runs)
                bits[i] = load_octet(env, tile, quad, 32U * (next + own_run + i) + own_col);
            if (run + own_run + i < runs)
                add_run(sums, w, buffer + (own_run + i) * 4U * INPUTS);
        }
        end_copies(copies, buffer ^ BUFFER);
    }
    UNROLL
    for (uint n = 0U; n < INPUTS / 8U; n++)
        finish_eight(env, 8U * n, sums.of[n][0], sums.of[n][1]);
}

#include "gpu/gather.h"
