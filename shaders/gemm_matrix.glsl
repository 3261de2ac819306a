/* MATMUL of TILES pairs by INPUTS = 16 * TILES rows with VK_KHR_cooperative_matrix, in products of
 * MATRIX_M weight rows, MATRIX_N inputs and MATRIX_K columns.
 *
 * Each step decodes an octet for every invocation into f16 rows in `staged`, followed by the inputs'
 * rows (gpu/halves.h), while the next step's loads are under way. So fewer pairs go deeper. */
#include "cooperative.glsl"
#include "gpu/gather.h"
#include "gpu/quads.h"

const uint OCTETS = 16U / TILES;
const uint PITCH = OCTETS + 1U; /* odd, which spreads the rows over the banks */
const uint INPUTS_AT = 32U * TILES * PITCH;

/* Subgroups form a grid over the blocks of the output; any that are left over only load. */
const uint ROW_BLOCKS = 32U * TILES / MATRIX_M, INPUT_BLOCKS = 16U * TILES / MATRIX_N;
const uint DOWN = SUBGROUPS < ROW_BLOCKS ? SUBGROUPS : ROW_BLOCKS;
const uint ACROSS = SUBGROUPS / DOWN < INPUT_BLOCKS ? SUBGROUPS / DOWN : INPUT_BLOCKS;
const uint OWN_ROWS = ROW_BLOCKS / DOWN, OWN_INPUTS = INPUT_BLOCKS / ACROSS;

SUM_BLOCK sums[OWN_ROWS * OWN_INPUTS];

uint own_row(uint i)
{
    return (gl_SubgroupID % DOWN * OWN_ROWS + i) * MATRIX_M;
}

void add_step()
{
    UNROLL
    for (uint octet = 0U; octet < OCTETS; octet += MATRIX_K / 8U) {
        LEFT_BLOCK w[OWN_ROWS];
        UNROLL
        for (uint i = 0U; i < OWN_ROWS; i++)
            coopMatLoad(w[i], staged, own_row(i) * PITCH + octet, PITCH, BY_ROWS);
        UNROLL
        for (uint j = 0U; j < OWN_INPUTS; j++) {
            RIGHT_BLOCK x;
            uint first = (j * ACROSS + gl_SubgroupID / DOWN) * MATRIX_N;
            coopMatLoad(x, staged, INPUTS_AT + first * PITCH + octet, PITCH, BY_COLUMNS);
            UNROLL
            for (uint i = 0U; i < OWN_ROWS; i++)
                sums[j * OWN_ROWS + i] = coopMatMulAdd(w[i], x, sums[j * OWN_ROWS + i]);
        }
    }
}

/* `staged` holds the quads of MATRIX_N inputs, from `first` on. */
void store_block(ENV, gemm_work work, uint first)
{
    for (uint item = THREAD; item < MATRIX_N * 4U * TILES; item += TD_GROUP_SIZE) {
        uint index = first + item / (4U * TILES), at = item / 4U * 8U + item % 4U;
        float scale = row_scales[input_of(env, index)];
        finish_quads(env, work, work.first_pair + item / 4U % TILES, index, item % 4U,
                     floats_of(staged[at]) * scale, floats_of(staged[at + 4U]) * scale);
    }
}

void finish(ENV, gemm_work work)
{
    UNROLL
    for (uint j = 0U; j < OWN_INPUTS; j++) {
        for (uint column = 0U; column < ACROSS; column++) {
            BARRIER();
            if (gl_SubgroupID / DOWN == column) {
                UNROLL
                for (uint i = 0U; i < OWN_ROWS; i++)
                    coopMatStore(sums[j * OWN_ROWS + i], staged, own_row(i) / 4U, 8U * TILES,
                                 BY_COLUMNS);
            }
            BARRIER();
            store_block(env, work, (j * ACROSS + column) * MATRIX_N);
        }
    }
}

void run_kernel(ENV)
{
    gemm_work work = find_work(env);
    if (work.count == 0U)
        return;
    gather(env, work);

    /* Eight neighbours take four octets of two quads, whose rows then lie in different banks. */
    uint rest = THREAD / 8U, quad = rest % (4U * TILES) * 2U + THREAD % 2U;
    uint octet = rest / (4U * TILES) * 4U + THREAD / 2U % 4U;
    uint begin = 4U * work.begin, last = 4U * work.end - 1U;
    uint tile = locate(env, work.first_pair + quad / 8U, quad / 4U % 2U, work.expert).at;
    octet_bits bits = load_octet(env, tile, quad % 4U, 8U * min(begin + octet, last));

    uint x_octet = THREAD % OCTETS, from[2];
    uint4 x[2];
    UNROLL
    for (uint i = 0U; i < 2U; i++) {
        from[i] = input_of(env, (i * TD_GROUP_SIZE + THREAD) / OCTETS) * (args.cols / 8U);
        x[i] = halves[from[i] + min(begin + x_octet, last)];
    }
    UNROLL
    for (uint i = 0U; i < OWN_ROWS * OWN_INPUTS; i++)
        sums[i] = SUM_BLOCK(0.0F);

    /* Past the last column, weights are repeated and inputs are zero. */
    for (uint first = begin; first <= last; first += OCTETS) {
        octet_halves w = decode_halves(env, bits, 8U * min(first + octet, last));
        bits = load_octet(env, tile, quad % 4U, 8U * min(first + OCTETS + octet, last));
        BARRIER();
        UNROLL
        for (uint i = 0U; i < 4U; i++)
            staged[(4U * quad + i) * PITCH + octet] = w.of[i];
        UNROLL
        for (uint i = 0U; i < 2U; i++) {
            uint at = INPUTS_AT + (i * TD_GROUP_SIZE + THREAD) / OCTETS * PITCH + x_octet;
            staged[at] = first + x_octet <= last ? x[i] : UINT4(0U, 0U, 0U, 0U);
            x[i] = halves[from[i] + min(first + OCTETS + x_octet, last)];
        }
        BARRIER();
        if (gl_SubgroupID < DOWN * ACROSS)
            add_step();
    }
    finish(env, work);
}
