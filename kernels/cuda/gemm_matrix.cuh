/* MATMUL of TILES pairs by INPUTS = 16 * TILES rows on tensor cores, in f16.
 *
 * Weights go from memory to the A fragments without shared memory. A quantised one is decoded in
 * f32, and so is rounded once. Lane (g, t) takes octet t of each 32 columns, and its B fragments
 * are the same octet of input g. The inputs are f16 (gpu/halves.h), and pass through two buffers in
 * `staged`, each of two runs of 32 columns for every warp along the columns. */
#include "cuda/fragments.cuh"

static constexpr uint BUFFER = 512U, COPIES = BUFFER / TD_GROUP_SIZE;

FUNCTION float input_scale(ENV, uint index)
{
    return row_scales[input_of(env, index)];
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
        copies[i].end(staged, to + i * TD_GROUP_SIZE + THREAD, i > 0U);
}

FUNCTION void run_kernel(ENV)
{
    gemm_work work = find_work(env);
    if (work.count == 0U)
        return;
    gather(env, work);

    uint tile = own_tile(env, work), quad = THREAD / 4U % 4U, own_col = THREAD % 4U * 8U;
    uint own_run = THREAD / 32U / TILES * 2U, end = work.end, from[COPIES];
    UNROLL
    for (uint i = 0U; i < COPIES; i++) {
        uint which = (i * TD_GROUP_SIZE + THREAD) / 4U % INPUTS;
        from[i] = input_of(env, which) * (args.cols / 8U) + THREAD % 4U;
    }

    ptx_copy copies[COPIES];
    octet_bits bits[2];
    fragments sums = {};
    begin_copies(copies, from, work.begin, 0U);
    UNROLL
    for (uint i = 0U; i < 2U; i++)
        bits[i] =
            load_octet(env, tile, quad, 32U * min(work.begin + own_run + i, end - 1U) + own_col);
    end_copies(copies, 0U);

    for (uint run = work.begin, buffer = 0U; run < end; run += 2U * depth(), buffer ^= BUFFER) {
        uint next = run + 2U * depth();
        BARRIER(); /* this buffer is written, and the other has been read */
        begin_copies(copies, from, next, buffer ^ BUFFER);
        UNROLL
        for (uint i = 0U; i < 2U; i++) {
            octet_halves w = decode_halves(env, bits[i], own_col);
            if (next + own_run + i < end)
                bits[i] = load_octet(env, tile, quad, 32U * (next + own_run + i) + own_col);
            if (run + own_run + i < end)
                add_run(sums, w, buffer + (own_run + i) * 4U * INPUTS);
        }
        end_copies(copies, buffer ^ BUFFER);
    }
    ROLLED
    for (uint first = 0U; first < work.count; first += STORED_INPUTS) {
        stage_fragments(sums, first);
        store_staged(env, work, first);
    }
}
