/* MATMUL of quantised weights by int8 inputs (gpu/rounded.h), on integer tensor cores.
 *
 * Weights go from memory to the A fragments without shared memory, a step ahead. Lane (g, t) takes
 * octet t of each run of 32 columns, and its B fragments are the same octet of input g. Where each
 * 16 columns have their own factors, it takes four columns of each half, for two shorter products.
 *
 * The inputs pass through two buffers in `staged`, each of STEP_RUNS runs in all: many runs of a
 * few inputs, or two runs of 128.
 *
 * Every run has its own scales, so each product starts afresh and is scaled in f32, and that work
 * is what bounds the kernel. Converting an integer would be a third instruction for each sum, and
 * a slow one. So a product starts from the bits of 1.5 * 2^23, which makes its result a float that
 * is too large by just that, and the multiply-add that scales it takes the excess off. */
#include "cuda/fragments.cuh"
#include "gpu/gated_rounding.h"

static constexpr uint STEP_RUNS = 256U, BUFFER = STEP_RUNS * TD_ROUNDED_PIECES;
static constexpr uint COPIES = BUFFER / TD_GROUP_SIZE, MOST_OWN_RUNS = 4U;
static constexpr uint EXCESS_BITS = 0x4b400000U;

/* Where a copy passes through registers, there are enough for half of a step's at a time. */
FUNCTION uint waves()
{
    return ptx_copy::TAKES_REGISTERS ? 2U : 1U;
}

/* The runs that a warp multiplies in a step. */
FUNCTION uint own_runs()
{
    return STEP_RUNS / INPUTS / depth();
}

FUNCTION float input_scale(ENV, [[maybe_unused]] uint index)
{
    return 1.0F;
}

/* The parts of a run that have their own factors. */
FUNCTION uint run_parts()
{
    return HAS_HALVES != 0U ? 2U : 1U;
}

/* The lane's first or second four columns of a run. */
FUNCTION uint own_col(uint which)
{
    return HAS_HALVES != 0U ? 16U * which + THREAD % 4U * 4U : THREAD % 4U * 8U + 4U * which;
}

/* What a lane loads for a step. The four lanes of a quad all need the same factors, so each loads
 * and decodes those of every fourth part, and the others fetch them from it. */
struct step_bits {
    octet_bits octets[MOST_OWN_RUNS][2];
    factor_bits factors[MOST_OWN_RUNS / 2U];
};

FUNCTION uint own_factors()
{
    return (own_runs() * run_parts() + 3U) / 4U;
}

/* Run `index` of the warp's, which start at `first`. The split's last stands in for any past it. */
FUNCTION void load_run(ENV, step_bits &bits, uint tile, uint first, uint index, uint end)
{
    UNROLL
    for (uint h = 0U; h < run_parts(); h++) {
        uint col = 32U * min(first + index, end - 1U) + (own_col(h) & ~4U);
        bits.octets[index][h] = load_octet(env, tile, THREAD / 4U % 4U, col);
    }
}

FUNCTION void load_own_factors(ENV, step_bits &bits, uint tile, uint first, uint end)
{
    UNROLL
    for (uint i = 0U; i < own_factors(); i++) {
        uint part = (4U * i + THREAD % 4U) % (own_runs() * run_parts());
        uint col = 32U * min(first + part / run_parts(), end - 1U) + 16U * (part % run_parts());
        bits.factors[i] = load_factors(env, tile, THREAD / 4U % 4U, col);
    }
}

struct step_factors {
    quad_factors of[MOST_OWN_RUNS / 2U];
};

/* A scale times EXCESS_BITS must be exact, which it is if the scale's two lowest bits are zero.
 * Only E4M3 scales can have that many bits. */
FUNCTION step_factors decode_own_factors(ENV, const step_bits &bits)
{
    step_factors f;
    UNROLL
    for (uint i = 0U; i < own_factors(); i++) {
        f.of[i] = decode_factors(env, bits.factors[i]);
        if (has_e4m3_scales(env))
            f.of[i].scale = floats_of(bits_of(f.of[i].scale) & ~3U);
    }
    return f;
}

/* A quad's first and second four columns of a run, and the factors of each part. `excess` is what
 * EXCESS_BITS add to a scaled product. */
struct quad_run {
    uint4 levels[2];
    float4 scale[2], offset[2], excess[2];
};

FUNCTION quad_run decode_run(ENV, const step_bits &bits, const step_factors &f, uint index)
{
    quad_run w = {};
    UNROLL
    for (uint i = 0U; i < 2U; i++)
        w.levels[i] = centred_levels(env, bits.octets[index][i % run_parts()], own_col(i));
    UNROLL
    for (uint h = 0U; h < run_parts(); h++) {
        uint part = index * run_parts() + h;
        w.scale[h] = ptx_from_member(f.of[part / 4U].scale, part % 4U);
        if (HAS_MIN != 0U)
            w.offset[h] = ptx_from_member(f.of[part / 4U].offset, part % 4U);
        w.excess[h] = w.scale[h] * BITS_TO_FLOAT(EXCESS_BITS);
    }
    return w;
}

/* A value for each of a quad's rows, or for each of two inputs, in the places of a product's sums.
 */
FUNCTION float4 by_row(float4 of_quad, uint product)
{
    return product == 0U ? FLOAT4(of_quad.x, of_quad.x, of_quad.y, of_quad.y)
                         : FLOAT4(of_quad.z, of_quad.z, of_quad.w, of_quad.w);
}

FUNCTION float4 by_input(float even, float odd)
{
    return FLOAT4(even, odd, even, odd);
}

FUNCTION uint2 two_rows(uint4 of_quad, uint product)
{
    return product == 0U ? make_uint2(of_quad.x, of_quad.y) : make_uint2(of_quad.z, of_quad.w);
}

FUNCTION float4 scaled(uint4 sums, const quad_run &w, uint part, uint product)
{
    float4 x = floats_of(sums), scale = by_row(w.scale[part], product);
    float4 excess = by_row(w.excess[part], product);
    return FLOAT4(fmaf(x.x, scale.x, -excess.x), fmaf(x.y, scale.y, -excess.y),
                  fmaf(x.z, scale.z, -excess.z), fmaf(x.w, scale.w, -excess.w));
}

/* A buffer is [piece][input]. Odd pieces have their inputs swapped by fours, which puts the two
 * halves of a run in different banks. */
FUNCTION uint piece_at(uint piece, uint input)
{
    return piece * INPUTS + (input ^ (piece % 2U * 4U));
}

/* Where a run's inputs are: in the warp's share of a buffer, which starts at an even piece. */
struct staged_run {
    uint at, piece;
    uint4 start; /* of each product */
};

/* Word `word` of the third pieces of the lane's two inputs. */
FUNCTION float4 input_factors(staged_run run, uint n, uint word)
{
    uint at = 4U * (run.at + 8U * n + piece_at(run.piece + 2U, THREAD % 4U * 2U)) + word;
    return by_input(view_as<float>(staged)[at], view_as<float>(staged)[at + 4U]);
}

FUNCTION void add_eight(fragments &sums, const quad_run &w, staged_run run, uint n)
{
    uint input = THREAD % 32U / 4U, member = THREAD % 4U, at = run.at + 8U * n;
    float4 scales = input_factors(run, n, TD_ROUNDED_SCALE);
    if (HAS_HALVES == 0U) {
        uint piece = at + piece_at(run.piece + member / 2U, input);
        uint2 x = view_as<uint2>(staged)[2U * piece + member % 2U];
        UNROLL
        for (uint m = 0U; m < 2U; m++) {
            uint4 dots =
                ptx_mma_32_bytes(run.start, two_rows(w.levels[0], m), two_rows(w.levels[1], m), x);
            sums.of[n][m] = sums.of[n][m] + scaled(dots, w, 0U, m) * scales;
        }
        return;
    }
    UNROLL
    for (uint h = 0U; h < 2U; h++) {
        uint x = view_as<uint>(staged)[4U * (at + piece_at(run.piece + h, input)) + member];
        UNROLL
        for (uint m = 0U; m < 2U; m++) {
            uint4 dots = ptx_mma_16_bytes(run.start, two_rows(w.levels[h], m), x);
            sums.of[n][m] = sums.of[n][m] + scaled(dots, w, h, m) * scales;
        }
    }
}

FUNCTION void take_offsets(fragments &sums, const quad_run &w, staged_run run, uint n)
{
    UNROLL
    for (uint h = 0U; h < run_parts(); h++) {
        float4 totals =
            input_factors(run, n, HAS_HALVES != 0U ? TD_ROUNDED_HALF_SUMS + h : TD_ROUNDED_SUM);
        UNROLL
        for (uint m = 0U; m < 2U; m++)
            sums.of[n][m] = sums.of[n][m] - by_row(w.offset[h], m) * totals;
    }
}

/* Inputs that the batch lacks are skipped a few eights at a time: a branch for each eight would
 * leave nothing to do while a product is under way. */
FUNCTION void add_run(fragments &sums, const quad_run &w, staged_run run, uint count)
{
    uint eights = INPUTS > 64U && waves() == 1U ? 4U : 2U;
    UNROLL
    for (uint first = 0U; first < INPUTS / 8U; first += eights) {
        if (first > 0U && 8U * first >= count)
            return;
        UNROLL
        for (uint i = 0U; i < eights; i++)
            add_eight(sums, w, run, first + i);
        if (HAS_MIN == 0U)
            continue;
        UNROLL
        for (uint i = 0U; i < eights; i++)
            take_offsets(sums, w, run, first + i);
    }
}

/* Two neighbouring lanes copy two neighbouring pieces, which are one sector. A lane's other copies
 * are a fixed number of pieces further, and in a batch of 128 every other is 64 inputs further. */
struct own_copies {
    ptx_copy of[COPIES];
    uint input, piece; /* of the first */
    uint rows_at[2];
};

FUNCTION uint inputs_further(uint copy)
{
    return copy * 64U % INPUTS;
}

FUNCTION uint pieces_further(uint copy)
{
    return copy * 64U / INPUTS * 2U;
}

FUNCTION own_copies find_copies(ENV)
{
    own_copies c;
    c.input = THREAD / 2U % INPUTS;
    c.piece = THREAD / 2U / INPUTS * 2U + THREAD % 2U;
    UNROLL
    for (uint i = 0U; i < 2U; i++)
        c.rows_at[i] =
            input_of(env, c.input + inputs_further(i)) * (args.cols / 32U * TD_ROUNDED_PIECES);
    return c;
}

/* Begins or ends one wave of the copies for the step that starts at `run`. What the batch or the
 * split lacks is not copied, and sums that are made from it are never stored. */
FUNCTION void copy_wave(own_copies &c, gemm_work work, uint run, uint buffer, uint wave,
                        bool begins)
{
    uint first = run * TD_ROUNDED_PIECES + c.piece, first_to = buffer + piece_at(c.piece, c.input);
    UNROLL
    for (uint i = wave * COPIES / waves(); i < (wave + 1U) * COPIES / waves(); i++) {
        uint piece = first + pieces_further(i);
        uint to = first_to + pieces_further(i) * INPUTS + inputs_further(i);
        if (c.input + inputs_further(i) >= work.count || piece >= work.end * TD_ROUNDED_PIECES)
            continue;
        if (begins)
            c.of[i].begin(staged, to, rounded, c.rows_at[i % 2U] + piece);
        else
            c.of[i].end(staged, to);
    }
}

/* With a pair for each warp, the block has two runs of results for each input. */
FUNCTION void store_and_round(ENV, gemm_work work, uint first)
{
    uint own_pair = THREAD / 4U % 4U, in_tile = THREAD % 4U;
    ROLLED
    for (uint eight = 0U; eight < min(work.count - first, STORED_INPUTS); eight += 8U) {
        uint input = eight + THREAD / 16U;
        finish_and_round(env, work, work.first_pair + own_pair, first + input, in_tile,
                         floats_of(staged[sum_at(own_pair, input, in_tile)]),
                         floats_of(staged[sum_at(own_pair, input, 4U + in_tile)]));
    }
}

FUNCTION void finish(ENV, gemm_work work, const fragments &sums)
{
    ROLLED
    for (uint first = 0U; first < work.count; first += STORED_INPUTS) {
        stage_fragments(sums, first);
        if (TILES == 4U && args.rounds_outputs != 0U)
            store_and_round(env, work, first);
        else
            store_staged(env, work, first);
    }
}

FUNCTION void run_kernel(ENV)
{
    gemm_work work = find_work(env);
    if (work.count == 0U)
        return;

    /* Were it a constant, ptxas would set four registers anew for every product. */
    if (THREAD == 0U)
        product_start[0] = UINT4(EXCESS_BITS, EXCESS_BITS, EXCESS_BITS, EXCESS_BITS);
    gather(env, work);
    const uint4 start = product_start[0];

    uint tile = own_tile(env, work), own_first = THREAD / 32U % 4U / TILES * own_runs();
    own_copies copies = find_copies(env);
    step_bits bits;
    fragments sums = {};
    UNROLL
    for (uint wave = 0U; wave < waves(); wave++)
        copy_wave(copies, work, work.begin, 0U, wave, true);
    load_own_factors(env, bits, tile, work.begin + own_first, work.end);
    UNROLL
    for (uint i = 0U; i < own_runs(); i++)
        load_run(env, bits, tile, work.begin + own_first, i, work.end);
    UNROLL
    for (uint wave = 0U; wave < waves(); wave++)
        copy_wave(copies, work, work.begin, 0U, wave, false);

    ROLLED
    for (uint run = work.begin, buffer = 0U; run < work.end; run += STEP_RUNS / INPUTS) {
        uint next = run + STEP_RUNS / INPUTS, other = BUFFER - buffer;
        uint own_at = buffer + own_first * TD_ROUNDED_PIECES * INPUTS;
        BARRIER(); /* this buffer is written, and the other has been read */
        copy_wave(copies, work, next, other, 0U, true);
        step_factors factors = decode_own_factors(env, bits);
        load_own_factors(env, bits, tile, next + own_first, work.end);
        UNROLL
        for (uint i = 0U; i < own_runs(); i++) {
            if (waves() == 2U && i == own_runs() / 2U) {
                copy_wave(copies, work, next, other, 0U, false);
                copy_wave(copies, work, next, other, 1U, true);
            }
            quad_run w = decode_run(env, bits, factors, i);
            load_run(env, bits, tile, next + own_first, i, work.end);
            if (run + own_first + i < work.end)
                add_run(sums, w, {own_at, i * TD_ROUNDED_PIECES, start}, work.count);
        }
        copy_wave(copies, work, next, other, waves() - 1U, false);
        buffer = other;
    }
    finish(env, find_work(env), sums); /* found again, it takes no registers in the loop */
}
