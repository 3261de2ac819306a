/* The first half of ATTENTION for a few rows on tensor cores, for heads of HEAD_DIM, with an online
 * softmax.
 *
 * A warp takes 16 q_rows and 32 tokens at a time. With fewer than there is room for, as in a
 * decode, the warps share out the tokens instead, and merge at the end. Pages go straight into B
 * fragments: lane (g, t) loads the keys of tokens 4g to 4g + 3, so it gets the scores of tokens 8t
 * to 8t + 7, and then loads octet g of every 64 dimensions of those tokens' values. It holds the
 * q_rows g and g + 8.
 *
 * A wide head would not fit a warp's registers. It goes to a *team* of neighbouring warps, one for
 * each section, which add up their scores through shared memory and then all take the same softmax.
 */
#include "gpu/q_tile.h"

#include "cuda/q_lanes.cuh"
#include "gpu/page_factors.h"

FUNCTION uint sections()
{
    return TD_HEAD_SECTIONS(HEAD_DIM);
}

FUNCTION uint section_dim()
{
    return HEAD_DIM / sections();
}

/* The first dimension of this warp's section. */
FUNCTION uint first_dim()
{
    return THREAD / 32U % sections() * TD_SECTION_DIM;
}

struct warp_state {
    uint4 queries[TD_SECTION_DIM / 16U];
    float4 sums[TD_SECTION_DIM / 8U]; /* x and y of the first q_row, z and w of the second */
    float scale[2], largest[2], total[2];
    float value_factor; /* that the sums have in them; the same in every lane */
    q_row_task tasks[2];
};

/* Each query is scaled by a power of two into f16's range. */
FUNCTION void load_queries(warp_state &w)
{
    UNROLL
    for (uint q_row = 0U; q_row < 2U; q_row++) {
        float4 q[TD_SECTION_DIM / 16U];
        float largest = 0.0F;
        UNROLL
        for (uint i = 0U; i < section_dim() / 16U; i++) {
            q[i] = inputs[w.tasks[q_row].query_at + first_dim() / 4U + 4U * i + THREAD % 4U];
            largest = largest_magnitude(largest, q[i]);
        }
        uint exponent = max(FLOAT_TO_BITS(over_four_lanes(largest, true)) >> 23, 15U) - 14U;
        w.scale[q_row] = BITS_TO_FLOAT(exponent << 23) * args.scale;
        UNROLL
        for (uint i = 0U; i < section_dim() / 16U; i++) {
            float4 x = q[i] * BITS_TO_FLOAT((254U - exponent) << 23);
            (q_row ? w.queries[i].y : w.queries[i].x) = PACK_F16(x.x, x.y);
            (q_row ? w.queries[i].w : w.queries[i].z) = PACK_F16(x.z, x.w);
        }
    }
}

/* The scale words of this lane's eight tokens for a block, as two quads. */
FUNCTION four_words own_scales(ENV, record_run run, uint first, uint block)
{
    uint page = page_near(env, run, first + THREAD % 4U * 8U);
    uint at = scales_at(env, head_at(env, page, run.kv_head) / 4U, block, THREAD % 2U * 2U);
    return load_four(env, bank_of(env, page), UINT4(at, at + 1U, at, at));
}

/* scores[j] is of tokens 8t + j and 8t + 4 + j. Q8_0's scales apply to the products of its bytes.
 */
FUNCTION void score(ENV, const warp_state &w, record_run run, uint first, float4 (&scores)[4])
{
    uint page = page_near(env, run, first + THREAD % 32U / 4U * 4U), bank = bank_of(env, page);
    uint at = head_at(env, page, run.kv_head) / 4U + THREAD / 4U % 4U, t = THREAD % 4U;
    UNROLL
    for (uint block = 0U; block < section_dim() / 32U; block++) {
        uint head_block = first_dim() / 32U + block;
        const uint4 &q0 = w.queries[2U * block], &q1 = w.queries[2U * block + 1U];
        if (KV_TYPE == TD_KV_F16) {
            uint own = at + 64U * head_block + 8U * t;
            four_words k = load_four(env, bank, UINT4(own, own + 4U, own + 32U, own + 36U));
            UNROLL
            for (uint j = 0U; j < 4U; j++) {
                ptx_mma(scores[j], q0, word_of(k.of[0], j), word_of(k.of[1], j));
                ptx_mma(scores[j], q1, word_of(k.of[2], j), word_of(k.of[3], j));
            }
            continue;
        }
        uint own = at + 32U * head_block + 4U * t;
        four_words k = load_four(env, bank, UINT4(own, own + 16U, own, own));
        four_words scales = own_scales(env, run, first, head_block);
        UNROLL
        for (uint j = 0U; j < 4U; j++) {
            uint a = word_of(k.of[0], j), b = word_of(k.of[1], j);
            float4 sum = four_times(0.0F);
            ptx_mma(sum, q0, bytes_as_halves(a, 0U), bytes_as_halves(a, 2U));
            ptx_mma(sum, q1, bytes_as_halves(b, 0U), bytes_as_halves(b, 2U));
            float x = BITS_TO_FLOAT(word_of(scales.of[0], j) << 16),
                  y = BITS_TO_FLOAT(word_of(scales.of[1], j) << 16);
            scores[j] = scores[j] + sum * FLOAT4(x, y, x, y);
        }
    }
}

/* Scales the scores, and adds up those of a team. The two halves of `handed` take turns, so one
 * barrier is enough. */
FUNCTION void finish_scores(const warp_state &w, float4 (&scores)[4], uint turn)
{
    UNROLL
    for (uint j = 0U; j < 4U; j++)
        scores[j] = scores[j] * FLOAT4(w.scale[0], w.scale[0], w.scale[1], w.scale[1]);
    if (sections() == 1U)
        return;
    uint own = turn % 2U * 4U * TD_GROUP_SIZE + THREAD,
         team = own - first_dim() / TD_SECTION_DIM * 32U;
    UNROLL
    for (uint j = 0U; j < 4U; j++)
        handed[own + j * TD_GROUP_SIZE] = scores[j];
    BARRIER();
    UNROLL
    for (uint j = 0U; j < 4U; j++) {
        scores[j] = handed[team + j * TD_GROUP_SIZE];
        UNROLL
        for (uint section = 1U; section < sections(); section++)
            scores[j] = scores[j] + handed[team + j * TD_GROUP_SIZE + 32U * section];
    }
}

FUNCTION void fade_sums(warp_state &w, float first, float second)
{
    w.total[0] *= first;
    w.total[1] *= second;
    UNROLL
    for (uint i = 0U; i < section_dim() / 8U; i++)
        w.sums[i] = w.sums[i] * FLOAT4(first, first, second, second);
}

/* Gives the weights as the A fragments of this lane's first four tokens and of its last four. They
 * are 2^12 times too large, as are the totals, so that small ones stay clear of f16's subnormals.
 */
FUNCTION void soften(warp_state &w, const float4 (&scores)[4], uint first, uint4 (&weights_of)[2])
{
    float fades[2];
    UNROLL
    for (uint q_row = 0U; q_row < 2U; q_row++) {
        float x[8], largest = w.largest[q_row];
        bool is_seen[8];
        UNROLL
        for (uint i = 0U; i < 8U; i++) {
            float4 s = scores[i % 4U];
            is_seen[i] =
                is_within(first + THREAD % 4U * 8U + i, w.tasks[q_row].begin, w.tasks[q_row].end);
            x[i] = q_row ? (i < 4U ? s.z : s.w) : (i < 4U ? s.x : s.y);
            largest = is_seen[i] ? fmaxf(largest, x[i]) : largest;
        }
        largest = over_four_lanes(largest, true);
        fades[q_row] = FAST_EXP(w.largest[q_row] - largest);
        w.largest[q_row] = largest;
        UNROLL
        for (uint i = 0U; i < 8U; i++)
            x[i] = is_seen[i] ? 4096.0F * FAST_EXP(x[i] - largest) : 0.0F;
        UNROLL
        for (uint u = 0U; u < 2U; u++) {
            (q_row ? weights_of[u].y : weights_of[u].x) = PACK_F16(x[4U * u], x[4U * u + 1U]);
            (q_row ? weights_of[u].w : weights_of[u].z) = PACK_F16(x[4U * u + 2U], x[4U * u + 3U]);
        }
        w.total[q_row] =
            w.total[q_row] * fades[q_row] + x[0] + x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7];
    }
    UNROLL
    for (uint i = 0U; i < section_dim() / 8U; i++)
        w.sums[i] = w.sums[i] * FLOAT4(fades[0], fades[0], fades[1], fades[1]);
}

FUNCTION void change_value_factor(warp_state &w, float factor)
{
    if (factor == w.value_factor)
        return;
    float change = factor / w.value_factor;
    UNROLL
    for (uint i = 0U; i < section_dim() / 8U; i++)
        w.sums[i] = w.sums[i] * change;
    w.value_factor = factor;
}

/* Lowers the factor as far as the Q8_0 values of the 32 tokens from `first` on need. */
FUNCTION void fit_values(ENV, warp_state &w, record_run run, uint first)
{
    uint block = first_dim() / 32U + THREAD / 8U % (section_dim() / 32U);
    float factor = factors_of_quad(env, run, first + THREAD % 8U * 4U, block).y;
    UNROLL
    for (uint mask = 1U; mask < section_dim() / 4U; mask *= 2U)
        factor = fminf(factor, ptx_shuffle_xor(factor, mask));
    change_value_factor(w, fminf(factor, w.value_factor));
}

FUNCTION uint4 value_as_halves(uint4 bits, float factor)
{
    if (KV_TYPE == TD_KV_F16)
        return bits;
    float scale = BITS_TO_FLOAT(bits.z) * factor;
    uint scales = PACK_F16(scale, scale);
    return UINT4(scaled_halves(bits.x, 0U, scales), scaled_halves(bits.x, 2U, scales),
                 scaled_halves(bits.y, 0U, scales), scaled_halves(bits.y, 2U, scales));
}

/* sums[8 * band + e] is of dimensions 64 * band + 16t + e, and 8 more. */
FUNCTION void add_values(ENV, warp_state &w, record_run run, uint first,
                         const uint4 (&weights_of)[2])
{
    uint token = first + THREAD % 4U * 8U, page = page_near(env, run, token);
    uint bank = bank_of(env, page), head = head_at(env, page, run.kv_head) / 4U;
    UNROLL
    for (uint step = 0U; step < section_dim() / 32U; step++) {
        uint band = step / 2U, u = step % 2U;
        four_words v = load_values(env, run, bank, head, token + 4U * u,
                                   first_dim() / 8U + 8U * band + THREAD % 32U / 4U);
        UNROLL
        for (uint i = 0U; i < 4U; i++)
            v.of[i] = value_as_halves(v.of[i], w.value_factor);
        UNROLL
        for (uint e = 0U; e < 8U; e++) {
            uint pick = e % 2U ? 0x7632U : 0x5410U;
            ptx_mma(w.sums[8U * band + e], weights_of[u],
                    PERMUTE_BYTES(word_of(v.of[0], e / 2U), word_of(v.of[1], e / 2U), pick),
                    PERMUTE_BYTES(word_of(v.of[2], e / 2U), word_of(v.of[3], e / 2U), pick));
        }
    }
}

/* The warps from `distance` to twice that hand their state to those below, lane to lane. */
FUNCTION void merge_warps(warp_state &w, uint distance)
{
    uint warp = THREAD / 32U, at = warp % distance * 17U * 32U + THREAD % 32U;
    BARRIER();
    if (warp / distance == 1U) {
        handed[at] = FLOAT4(w.largest[0], w.largest[1], w.total[0], w.total[1]);
        UNROLL
        for (uint i = 0U; i < section_dim() / 8U; i++)
            handed[at + 32U * (i + 1U)] = w.sums[i];
    }
    BARRIER();
    if (warp >= distance)
        return;
    float4 theirs = handed[at];
    float first = fmaxf(w.largest[0], theirs.x), second = fmaxf(w.largest[1], theirs.y);
    fade_sums(w, FAST_EXP(w.largest[0] - first), FAST_EXP(w.largest[1] - second));
    w.largest[0] = first;
    w.largest[1] = second;
    float a = FAST_EXP(theirs.x - first), b = FAST_EXP(theirs.y - second);
    w.total[0] += theirs.z * a;
    w.total[1] += theirs.w * b;
    UNROLL
    for (uint i = 0U; i < section_dim() / 8U; i++)
        w.sums[i] = w.sums[i] + handed[at + 32U * (i + 1U)] * FLOAT4(a, a, b, b);
}

FUNCTION void store_q_rows(const warp_state &w)
{
    UNROLL
    for (uint q_row = 0U; q_row < 2U; q_row++) {
        float total = over_four_lanes(w.total[q_row], false), inverse = 1.0F / total;
        if (total == 0.0F)
            continue;
        UNROLL
        for (uint i = 0U; i < section_dim() / 8U; i++) {
            uint at =
                w.tasks[q_row].out_at + first_dim() + i / 8U * 64U + THREAD % 4U * 16U + i % 8U;
            partials[at] = (q_row ? w.sums[i].z : w.sums[i].x) * inverse;
            partials[at + 8U] = (q_row ? w.sums[i].w : w.sums[i].y) * inverse;
        }
        if (THREAD % 4U == 0U && first_dim() == 0U)
            partials[w.tasks[q_row].lse_at] = w.largest[q_row] + logf(total / 4096.0F);
    }
}

FUNCTION void run_kernel(ENV)
{
    record_run run = find_run(env, TD_MATRIX_Q_ROWS(HEAD_DIM));
    if (run.records == 0U)
        return;
    uint q_rows = run.records * args.band, tiles = q_rows > 32U ? 4U : q_rows > 16U ? 2U : 1U;
    uint team = THREAD / 32U / sections(), teams = 4U / sections(), turn = 0U;
    warp_state w = {};
    w.value_factor = 1.0F;
    UNROLL
    for (uint q_row = 0U; q_row < 2U; q_row++) {
        w.tasks[q_row] = task_of(env, run, team % tiles * 16U + 8U * q_row + THREAD % 32U / 4U);
        w.largest[q_row] = TD_EMPTY_LSE;
    }
    load_queries(w);

    for (uint chunk = run.first_chunk_at; chunk < run.end; chunk += args.splits * TD_SPLIT_TOKENS) {
        /* With barriers, all teams go on while the first has tokens. */
        uint end = min(chunk + TD_SPLIT_TOKENS, run.end), lead = team / tiles * 32U;
        if (sections() > 1U)
            end += lead;
        ROLLED
        for (uint first = chunk + lead; first < end; first += 32U * teams / tiles) {
            float4 scores[4] = {};
            uint4 weights_of[2];
            if (KV_TYPE == TD_KV_Q8_0)
                fit_values(env, w, run, first);
            score(env, w, run, first, scores);
            finish_scores(w, scores, turn++);
            soften(w, scores, first, weights_of);
            add_values(env, w, run, first, weights_of);
        }
    }
    change_value_factor(w, 1.0F);
    for (uint distance = 2U; distance >= tiles * sections(); distance /= 2U)
        merge_warps(w, distance);
    if (team < tiles)
        store_q_rows(w);
}
