/* The first half of ATTENTION for a prompt on tensor cores, for heads of HEAD_DIM, with an online
 * softmax over pages.
 *
 * All warps multiply by the same tiles (page_tiles.cuh), each of which is on its way while the one
 * before it is in use. A warp keeps up to 128 sums a lane, and so has
 *
 *   up to 128 dimensions   two *strips* of 16 q_rows, which share every fragment of K and V
 *   256                    one strip
 *   512                    half of one. It takes half of each tile's dimensions, and exchanges its
 *                          part of the scores with its neighbour
 *
 * Lane (g, t) holds the q_rows g and g + 8 of a strip, and the scores of the tokens 2t and 2t + 1
 * of each half of the page. Some fragments of Q stay in shared memory, to leave it registers.
 *
 * Scores are in bits: a token's weight is 2 to the power of its score plus the q_row's `offset`.
 * The softmax is *lazy*. The offset falls only once a weight would exceed 2^CEILING_BITS, so after
 * the first pages the sums are seldom rescaled, and the lanes need not compare their scores.
 */
#include "gpu/q_tile.h"

#include "cuda/q_lanes.cuh"
#include "gpu/page_factors.h"

#include "cuda/page_tiles.cuh"

#define STRIPS (HEAD_DIM <= 128U ? 2U : 1U)
#define OWN_DIM (TILE_DIM / KEY_TURNS) /* of a tile */

/* The fragments of Q that are in registers. Where a tile must wait in registers too, heads of 128
 * hold fewer. Wider heads would need to, but their tiles leave no shared memory for the rest. */
#define MOST_HELD 10U
#define HELD_FRAGMENTS (HEAD_DIM == 128U && ptx_copy::TAKES_REGISTERS ? 6U : MOST_HELD)

/* In `staged`, after the two tiles. Each lane has its own words of both. */
#define FRAGMENTS_AT (2U * PAGE_TILE_WORDS)
#define EXCHANGED_AT (FRAGMENTS_AT + (16U - HELD_FRAGMENTS) * TD_GROUP_SIZE)

/* The largest weight is set to 2^BOOST_BITS, so that small ones stay clear of f16's subnormals. */
#define BOOST_BITS 12.0F
#define CEILING_BITS 15.0F
#define LOG2_E 1.44269504F

struct lane_row {
    float scale; /* a power of two, so that a product times it is exactly a score */
    float offset, total;
    uint begin, end;
};

struct lane_state {
    uint4 queries[MOST_HELD];
    float4
        sums[32]; /* by octet, then by strip; x and y of the first q_row, z and w of the second */
    lane_row rows[4];
};

/* By strip, then by half of the page. */
struct page_scores {
    float4 of[2][2];
};

FUNCTION uint q_row_of(uint row)
{
    return THREAD / 32U / KEY_TURNS * 16U * STRIPS + 8U * row + THREAD % 32U / 4U;
}

/* Where this warp's dimensions start in a tile. */
FUNCTION uint own_first()
{
    return THREAD / 32U % KEY_TURNS * OWN_DIM;
}

/* The head's dimension that is this warp's `nth`. */
FUNCTION uint dimension_of(uint nth)
{
    return nth / OWN_DIM * TILE_DIM + own_first() + nth % OWN_DIM;
}

/* For all the Q8_0 tokens of the split. */
FUNCTION float2 find_factors(ENV, record_run run)
{
    float2 least = FLOAT2(1.0F, 1.0F);
    if (KV_TYPE == TD_KV_F16)
        return least;
    for (uint chunk = run.first_chunk_at; chunk < run.end; chunk += args.splits * TD_SPLIT_TOKENS) {
        for (uint block = THREAD / 32U; block < HEAD_DIM / 32U; block += 4U) {
            float2 own = factors_of_quad(env, run, chunk + THREAD % 32U * 4U, block);
            least = FLOAT2(fminf(least.x, own.x), fminf(least.y, own.y));
        }
    }
    staged[EXCHANGED_AT + THREAD] = bits_of(FLOAT4(least.x, least.y, 0.0F, 0.0F));
    BARRIER();
    for (uint other = 0U; other < TD_GROUP_SIZE; other++) {
        float4 theirs = floats_of(staged[EXCHANGED_AT + other]);
        least = FLOAT2(fminf(least.x, theirs.x), fminf(least.y, theirs.y));
    }
    return least;
}

/* Each query is scaled by a power of two into f16's range. Of every 16 dimensions, lane t has the
 * four from 4t on, which are a row of a tile of keys. */
FUNCTION void load_queries(ENV, lane_state &lane, record_run run, float key_factor)
{
    uint4 fragments[16];
    UNROLL
    for (uint row = 0U; row < 2U * STRIPS; row++) {
        q_row_task task = task_of(env, run, q_row_of(row));
        float4 q[16];
        float largest = 0.0F;
        UNROLL
        for (uint i = 0U; i < TILE_DIM / 16U; i++) {
            q[i] = inputs[task.query_at + dimension_of(16U * i) / 4U + THREAD % 4U] *
                   (args.scale * LOG2_E);
            largest = largest_magnitude(largest, q[i]);
        }
        uint exponent = max(FLOAT_TO_BITS(over_four_lanes(largest, true)) >> 23, 15U) - 14U;
        float scale = BITS_TO_FLOAT(exponent << 23) / key_factor;
        lane.rows[row] = {scale, -TD_EMPTY_LSE, 0.0F, task.begin, task.end};
        UNROLL
        for (uint i = 0U; i < TILE_DIM / 16U; i++) {
            float4 x = q[i] * BITS_TO_FLOAT((254U - exponent) << 23);
            uint4 &fragment = fragments[i * STRIPS + row / 2U];
            (row % 2U ? fragment.y : fragment.x) = PACK_F16(x.x, x.y);
            (row % 2U ? fragment.w : fragment.z) = PACK_F16(x.z, x.w);
        }
    }
    UNROLL
    for (uint i = 0U; i < STRIPS * TILE_DIM / 16U; i++) {
        if (i < HELD_FRAGMENTS)
            lane.queries[i] = fragments[i];
        else
            staged[FRAGMENTS_AT + (i - HELD_FRAGMENTS) * TD_GROUP_SIZE + THREAD] = fragments[i];
    }
}

FUNCTION uint4 query_fragment(const lane_state &lane, uint i)
{
    if (i < HELD_FRAGMENTS)
        return lane.queries[i];
    return staged[FRAGMENTS_AT + (i - HELD_FRAGMENTS) * TD_GROUP_SIZE + THREAD];
}

/* One of this lane's two bundles among the warp's `nth` 16 dimensions of the tile. */
FUNCTION uint key_word(uint turn, uint nth, uint bundle, uint token)
{
    uint first = tile_at(turn) + 2U * own_first() + 32U * nth;
    uint at = first + key_at(THREAD % 4U, 4U * bundle + token / 4U);
    return ((const uint *)&staged[at])[token % 4U];
}

FUNCTION void add_scores(const lane_state &lane, page_scores &scores, uint turn)
{
    UNROLL
    for (uint i = 0U; i < OWN_DIM / 16U; i++) {
        uint4 q[2];
        UNROLL
        for (uint strip = 0U; strip < STRIPS; strip++)
            q[strip] = query_fragment(lane, (turn * OWN_DIM / 16U + i) * STRIPS + strip);
        UNROLL
        for (uint side = 0U; side < 2U; side++) {
            uint token = 8U * side + THREAD % 32U / 4U;
            uint low = key_word(turn, i, 0U, token), high = key_word(turn, i, 1U, token);
            UNROLL
            for (uint strip = 0U; strip < STRIPS; strip++)
                ptx_mma(scores.of[strip][side], q[strip], low, high);
        }
    }
}

/* With heads of 512 the two warps of a strip have scales of their own, so each applies its scale
 * before it hands its part to the other. */
FUNCTION void offer_scores(const lane_state &lane, page_scores &scores)
{
    UNROLL
    for (uint side = 0U; KEY_TURNS > 1U && side < 2U; side++) {
        float a = lane.rows[0].scale, b = lane.rows[1].scale;
        scores.of[0][side] = scores.of[0][side] * FLOAT4(a, a, b, b);
        staged[EXCHANGED_AT + side * TD_GROUP_SIZE + THREAD] = bits_of(scores.of[0][side]);
    }
}

/* What `page_scores` are still to be multiplied by. */
FUNCTION float scale_left(const lane_row &row)
{
    return KEY_TURNS > 1U ? 1.0F : row.scale;
}

FUNCTION void add_neighbours_scores(page_scores &scores)
{
    UNROLL
    for (uint side = 0U; KEY_TURNS > 1U && side < 2U; side++) {
        uint4 theirs = staged[EXCHANGED_AT + side * TD_GROUP_SIZE + (THREAD ^ 32U)];
        scores.of[0][side] = scores.of[0][side] + floats_of(theirs);
    }
}

/* The `nth` of the four scores that this lane has of a q_row. */
FUNCTION float &score_of(page_scores &scores, uint row, uint nth)
{
    float4 &four = scores.of[row / 2U][nth / 2U];
    return row % 2U ? (nth % 2U ? four.w : four.z) : (nth % 2U ? four.y : four.x);
}

FUNCTION void hide_unseen(const lane_state &lane, page_scores &scores, uint first)
{
    UNROLL
    for (uint i = 0U; i < 8U * STRIPS; i++) {
        uint row = i / 4U, nth = i % 4U,
             token = first + nth / 2U * 8U + THREAD % 4U * 2U + nth % 2U;
        if (!is_within(token, lane.rows[row].begin, lane.rows[row].end))
            score_of(scores, row, nth) = BITS_TO_FLOAT(0xff800000U); /* minus infinity */
    }
}

/* The one for a q_row whose largest score is `top`. */
FUNCTION float offset_for(float top)
{
    float boosted = BOOST_BITS - top;
    return top + boosted > CEILING_BITS ? -top : boosted; /* a huge score rounds the boost up */
}

FUNCTION void follow_largest(lane_state &lane, page_scores &scores)
{
    float own[4], fades[4];
    bool is_behind = false;
    UNROLL
    for (uint row = 0U; row < 2U * STRIPS; row++) {
        own[row] = fmaxf(fmaxf(score_of(scores, row, 0U), score_of(scores, row, 1U)),
                         fmaxf(score_of(scores, row, 2U), score_of(scores, row, 3U)));
        is_behind |= own[row] * scale_left(lane.rows[row]) + lane.rows[row].offset > CEILING_BITS;
    }
    if (!ptx_any(is_behind))
        return;
    UNROLL
    for (uint row = 0U; row < 2U * STRIPS; row++) {
        float top = over_four_lanes(own[row], true) * scale_left(lane.rows[row]);
        float offset = fminf(lane.rows[row].offset, offset_for(top));
        fades[row] = ptx_exp2(offset - lane.rows[row].offset);
        lane.rows[row].offset = offset;
        lane.rows[row].total *= fades[row];
    }
    UNROLL
    for (uint i = 0U; i < STRIPS * TILE_DIM / 8U; i++) {
        float a = fades[i % STRIPS * 2U], b = fades[i % STRIPS * 2U + 1U];
        lane.sums[i] = lane.sums[i] * FLOAT4(a, a, b, b);
    }
}

/* Gives each strip's weights as an A fragment. */
FUNCTION void soften(lane_state &lane, page_scores &scores, uint4 (&weights_of)[2])
{
    follow_largest(lane, scores);
    UNROLL
    for (uint row = 0U; row < 2U * STRIPS; row++) {
        float x[4];
        UNROLL
        for (uint i = 0U; i < 4U; i++) {
            x[i] = ptx_exp2(score_of(scores, row, i) * scale_left(lane.rows[row]) +
                            lane.rows[row].offset);
            lane.rows[row].total += x[i];
        }
        uint4 &fragment = weights_of[row / 2U];
        (row % 2U ? fragment.y : fragment.x) = PACK_F16(x[0], x[1]);
        (row % 2U ? fragment.w : fragment.z) = PACK_F16(x[2], x[3]);
    }
}

FUNCTION void add_values(lane_state &lane, const uint4 (&weights_of)[2], uint turn)
{
    UNROLL
    for (uint octet = 0U; octet < OWN_DIM / 8U; octet += 2U) {
        /* Only the last three bits of an octet are permuted, so the rest is a constant offset. */
        uint near = TILE_DIM % 64U == 0U ? octet % 8U : octet % 4U;
        uint at =
            value_at(THREAD % 16U, near + THREAD / 16U % 2U) + own_first() / 8U + octet - near;
        uint4 v = ptx_load_transposed(staged, tile_at(turn) + at);
        uint first = (turn % KEY_TURNS * OWN_DIM / 8U + octet) * STRIPS;
        UNROLL
        for (uint strip = 0U; strip < STRIPS; strip++) {
            ptx_mma(lane.sums[first + strip], weights_of[strip], v.x, v.y);
            ptx_mma(lane.sums[first + STRIPS + strip], weights_of[strip], v.z, v.w);
        }
    }
}

FUNCTION void store_q_rows(ENV, const lane_state &lane, record_run run, float value_factor)
{
    UNROLL
    for (uint row = 0U; row < 2U * STRIPS; row++) {
        q_row_task task = task_of(env, run, ptx_afresh(q_row_of(row)));
        float total = over_four_lanes(lane.rows[row].total, false);
        if (total == 0.0F || task.begin == task.end)
            continue;
        float inverse = 1.0F / total / value_factor;
        UNROLL
        for (uint octet = 0U; octet < TILE_DIM / 8U; octet++) {
            float4 sum = lane.sums[octet * STRIPS + row / 2U];
            uint at = task.out_at + dimension_of(8U * octet) + THREAD % 4U * 2U;
            partials[at] = (row % 2U ? sum.z : sum.x) * inverse;
            partials[at + 1U] = (row % 2U ? sum.w : sum.y) * inverse;
        }
        if (THREAD % 4U == 0U && own_first() == 0U)
            partials[task.lse_at] = logf(total) - lane.rows[row].offset / LOG2_E;
    }
}

FUNCTION void run_kernel(ENV)
{
    record_run run = find_run(env, TD_PROMPT_Q_ROWS(HEAD_DIM));
    if (run.records == 0U)
        return;
    tile_in_flight tile;
    page_place page = place_of(env, run, first_step(run, TD_PAGE_TOKENS));
    begin_tile(env, tile, run, page, 0U);
    float2 factors = find_factors(env, run);
    lane_state lane = {};
    load_queries(env, lane, run, factors.x);

    /* Every q_row sees the tokens between these two. */
    uint common_begin = field_of(env, GROUP_Y + run.records - 1U, TD_KV_BEGIN);
    uint common_end = field_of(env, GROUP_Y, TD_KV_END);
    ROLLED
    while (page.first < run.end) {
        page_place next = place_of(env, run, next_step(env, page.first, TD_PAGE_TOKENS));
        page_scores scores = {};
        uint4 weights_of[2];
        UNROLL
        for (uint turn = 0U; turn < 2U * KEY_TURNS; turn++) {
            end_tile(tile, factors, turn);
            BARRIER();
            if (turn + 1U < 2U * KEY_TURNS)
                begin_tile(env, tile, run, page, turn + 1U);
            else if (next.first < run.end)
                begin_tile(env, tile, run, next, 0U);

            if (turn < KEY_TURNS)
                add_scores(lane, scores, turn);
            if (turn + 1U == KEY_TURNS)
                offer_scores(lane, scores);
            if (turn == KEY_TURNS) {
                add_neighbours_scores(scores);
                if (page.first < common_begin || page.first + TD_PAGE_TOKENS > common_end)
                    hide_unseen(lane, scores, page.first);
                soften(lane, scores, weights_of);
            }
            if (turn >= KEY_TURNS)
                add_values(lane, weights_of, turn);
        }
        page = next;
    }
    store_q_rows(env, lane, run, factors.y);
}
