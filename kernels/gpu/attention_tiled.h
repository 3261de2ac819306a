/* The first half of ATTENTION for a prompt, without matrix units: two small matrix products for
 * each *step* of 32 tokens, with an online softmax between them. Heads have up to HEAD_DIM
 * dimensions.
 *
 * The queries of 16 x INPUTS q_rows stay in shared memory as f16. A step's keys, and then its
 * values, pass through it as f32, in *slices* of 32 dimensions. Two tiles take turns, and each
 * slice is loaded while the one before it is multiplied.
 *
 * A *team* of eight invocations has INPUTS q_rows. Each *member* scores four of the step's tokens,
 * and then sums four of every slice's dimensions. */
#include "gpu/q_tile.h"

#define STEP_TOKENS 32U
#define TEAM (THREAD / 8U)
#define MEMBER (THREAD % 8U)

/* In `staged`, after the queries. A tile of keys is [dimension][quad of tokens], and one of values
 * is [token][quad of dimensions]. The weights are [q_row][quad of tokens]. */
#define TILES_AT 1024U
#define TILE_WORDS 256U
#define TOKEN_WEIGHTS_AT (TILES_AT + 2U * TILE_WORDS)

/* One for each of the team's q_rows. */
RECORD(team_quads)
{
    float4 of[ROOM_FOR(INPUTS, 4U)];
};

/* The vectors have an element for each q_row. */
RECORD(team_state)
{
    float4 scale, largest, total, fade;
    uint4 begin, end;
};

/* The pages from which this invocation loads a step. */
RECORD(step_pages)
{
    uint key_bank, key_head, value_bank, value_head;
};

RECORD(slice_words)
{
    uint4 data, scales;
};

FUNCTION float of_row(float4 x, uint r)
{
    return r == 0U ? x.x : r == 1U ? x.y : r == 2U ? x.z : x.w;
}

FUNCTION uint4 with_word(uint4 x, uint r, uint word)
{
    return UINT4(r == 0U ? word : x.x, r == 1U ? word : x.y, r == 2U ? word : x.z,
                 r == 3U ? word : x.w);
}

FUNCTION float4 with_row(float4 x, uint r, float y)
{
    return FLOAT4(r == 0U ? y : x.x, r == 1U ? y : x.y, r == 2U ? y : x.z, r == 3U ? y : x.w);
}

FUNCTION float4 larger(float4 a, float4 b)
{
    return FLOAT4(fmaxf(a.x, b.x), fmaxf(a.y, b.y), fmaxf(a.z, b.z), fmaxf(a.w, b.w));
}

FUNCTION float largest_of(float4 x)
{
    return fmaxf(fmaxf(x.x, x.y), fmaxf(x.z, x.w));
}

FUNCTION float4 exponentials(float4 x)
{
    return FLOAT4(expf(x.x), expf(x.y), expf(x.z), expf(x.w));
}

/* A word of one of the team's rows. Neighbouring teams find theirs in different banks. */
FUNCTION uint in_row(ENV, uint r, uint pitch, uint word)
{
    return (16U * r + TEAM) * pitch + (word ^ (TEAM % 8U));
}

/* The sum or the largest over the team. It passes through the weights, which must not be in use. */
FUNCTION float4 across_team(ENV, float4 x, bool is_max)
{
    staged[TOKEN_WEIGHTS_AT + THREAD] = bits_of(x);
    BARRIER();
    float4 all_members = floats_of(staged[TOKEN_WEIGHTS_AT + 8U * TEAM]);
    UNROLL
    for (uint member = 1U; member < 8U; member++) {
        float4 other = floats_of(staged[TOKEN_WEIGHTS_AT + 8U * TEAM + member]);
        all_members = is_max ? larger(all_members, other) : all_members + other;
    }
    BARRIER();
    return all_members;
}

/* Each query is scaled by a power of two into f16's range. */
FUNCTION team_state stage_queries(ENV, record_run run)
{
    team_state state;
    state.largest = four_times(TD_EMPTY_LSE);
    state.scale = state.total = state.fade = four_times(0.0F);
    state.begin = state.end = UINT4(0U, 0U, 0U, 0U);
    ROLLED
    for (uint r = 0U; r < INPUTS; r++) {
        q_row_task task = task_of(env, run, 16U * r + TEAM);
        float4 most = four_times(0.0F);
        for (uint i = MEMBER; i < args.dim / 4U; i += 8U)
            most = larger(most, floats_of(bits_of(inputs[task.query_at + i]) & 0x7fffffffU));
        float largest = largest_of(across_team(env, most, true));
        uint exponent = max(FLOAT_TO_BITS(largest) >> 23, 15U) - 14U;
        float factor = BITS_TO_FLOAT((254U - exponent) << 23);
        for (uint octet = MEMBER; octet < args.dim / 8U; octet += 8U) {
            float4 a = inputs[task.query_at + 2U * octet] * factor;
            float4 b = inputs[task.query_at + 2U * octet + 1U] * factor;
            staged[in_row(env, r, HEAD_DIM / 8U, octet)] = UINT4(
                PACK_F16(a.x, a.y), PACK_F16(a.z, a.w), PACK_F16(b.x, b.y), PACK_F16(b.z, b.w));
        }
        state.scale = with_row(state.scale, r, BITS_TO_FLOAT(exponent << 23) * args.scale);
        state.begin = with_word(state.begin, r, task.begin);
        state.end = with_word(state.end, r, task.end);
    }
    return state;
}

/* Of the keys, a team loads two dimensions, and a member four tokens. Of the values, four
 * neighbours load a token. */
FUNCTION step_pages pages_of_step(ENV, record_run run, uint first)
{
    uint of_keys = page_near(env, run, first + 4U * MEMBER);
    uint of_values = page_near(env, run, first + THREAD / 4U);
    step_pages pages;
    pages.key_bank = bank_of(env, of_keys);
    pages.key_head = head_at(env, of_keys, run.kv_head) / 4U;
    pages.value_bank = bank_of(env, of_values);
    pages.value_head = head_at(env, of_values, run.kv_head) / 4U;
    return pages;
}

FUNCTION slice_words fetch_slice(ENV, uint bank, uint at, uint scales)
{
    four_words loaded = load_four(env, bank, UINT4(at, KV_TYPE == TD_KV_F16 ? at : scales, at, at));
    slice_words words;
    words.data = loaded.of[0];
    words.scales = loaded.of[1];
    return words;
}

FUNCTION slice_words fetch_keys(ENV, step_pages pages, uint slice)
{
    uint pair = 16U * slice + TEAM, bundle = KV_TYPE == TD_KV_F16 ? pair : pair / 2U;
    return fetch_slice(env, pages.key_bank, pages.key_head + 4U * bundle + THREAD % 4U,
                       scales_at(env, pages.key_head, slice, THREAD % 4U));
}

FUNCTION slice_words fetch_values(ENV, step_pages pages, uint slice)
{
    uint place = THREAD / 4U % TD_PAGE_TOKENS, octet = 4U * slice + THREAD % 4U;
    uint at = pages.value_head + TD_VALUE_WORD(bundles(env), place, 0U) / 4U;
    return fetch_slice(env, pages.value_bank, at + (KV_TYPE == TD_KV_F16 ? octet : octet / 2U),
                       scales_at(env, pages.value_head, slice, place / 4U));
}

FUNCTION float2 key_pair(ENV, uint word, uint scales)
{
    if (KV_TYPE == TD_KV_F16)
        return UNPACK_F16(word);
    uint bytes = word >> TEAM % 2U * 16U;
    return FLOAT2(signed_byte(bytes), signed_byte(bytes >> 8)) * BITS_TO_FLOAT(scales << 16);
}

FUNCTION void stage_keys(ENV, slice_words k, uint tile)
{
    float2 a = key_pair(env, k.data.x, k.scales.x), b = key_pair(env, k.data.y, k.scales.y);
    float2 c = key_pair(env, k.data.z, k.scales.z), d = key_pair(env, k.data.w, k.scales.w);
    staged[tile + 16U * TEAM + MEMBER] = bits_of(FLOAT4(a.x, b.x, c.x, d.x));
    staged[tile + 16U * TEAM + 8U + MEMBER] = bits_of(FLOAT4(a.y, b.y, c.y, d.y));
}

/* Tokens outside the run, which may hold NaN, give zeros. Odd ones store their quads in the other
 * order, for the banks' sake. */
FUNCTION void stage_values(ENV, slice_words v, record_run run, uint first, uint tile)
{
    uint token = THREAD / 4U, kept = is_within(first + token, run.begin, run.end) ? TD_NONE : 0U;
    float scale = BITS_TO_FLOAT(word_of(v.scales, token % 4U) & 0xffff0000U);
    UNROLL
    for (uint i = 0U; i < 2U; i++) {
        uint side = i ^ (token % 2U);
        float4 four = KV_TYPE == TD_KV_F16
                          ? f16_quad(word_of(v.data, 2U * side), word_of(v.data, 2U * side + 1U))
                          : signed_bytes(word_of(v.data, THREAD % 2U * 2U + side)) * scale;
        staged[tile + 2U * THREAD + side] = bits_of(four) & kept;
    }
}

FUNCTION team_quads zero_quads(ENV)
{
    team_quads zeros;
    UNROLL
    for (uint r = 0U; r < INPUTS; r++)
        zeros.of[r] = four_times(0.0F);
    return zeros;
}

/* Adds four of a tile's rows, each times one element of every q_row's factors. */
FUNCTION team_quads add_products(ENV, team_quads sums, team_quads factors, uint at)
{
    float4 a = floats_of(staged[at + MEMBER]), b = floats_of(staged[at + 8U + MEMBER]);
    float4 c = floats_of(staged[at + 16U + MEMBER]), d = floats_of(staged[at + 24U + MEMBER]);
    UNROLL
    for (uint r = 0U; r < INPUTS; r++) {
        float4 f = factors.of[r];
        sums.of[r] = sums.of[r] + a * f.x + b * f.y + c * f.z + d * f.w;
    }
    return sums;
}

FUNCTION team_quads add_scores(ENV, team_quads scores, uint slice, uint tile)
{
    ROLLED
    for (uint octet = 0U; octet < 4U; octet++) {
        team_quads low, high;
        UNROLL
        for (uint r = 0U; r < INPUTS; r++) {
            uint4 q = staged[in_row(env, r, HEAD_DIM / 8U, 4U * slice + octet)];
            low.of[r] = f16_quad(q.x, q.y);
            high.of[r] = f16_quad(q.z, q.w);
        }
        scores = add_products(env, scores, low, tile + 64U * octet);
        scores = add_products(env, scores, high, tile + 64U * octet + 32U);
    }
    return scores;
}

FUNCTION team_quads faded_and_added(ENV, team_quads sums, float4 fade, team_quads added)
{
    UNROLL
    for (uint r = 0U; r < INPUTS; r++)
        sums.of[r] = sums.of[r] * of_row(fade, r) + added.of[r];
    return sums;
}

FUNCTION team_quads sum_values(ENV, uint tile)
{
    team_quads sums = zero_quads(env);
    ROLLED
    for (uint nth = 0U; nth < STEP_TOKENS / 4U; nth++) {
        team_quads factors;
        UNROLL
        for (uint r = 0U; r < INPUTS; r++)
            factors.of[r] = floats_of(staged[TOKEN_WEIGHTS_AT + in_row(env, r, 8U, nth)]);
        sums = add_products(env, sums, factors, tile + 32U * nth);
    }
    return sums;
}

FUNCTION float4 if_seen(float4 x, uint token, team_state state, uint r, float otherwise)
{
    q_row_task task;
    task.begin = word_of(state.begin, r);
    task.end = word_of(state.end, r);
    task.query_at = task.out_at = task.lse_at = 0U;
    return masked(x, token, task, otherwise);
}

/* Stages the weights, and says how far the earlier sums fade. */
FUNCTION team_state soften(ENV, team_state state, team_quads scores, uint first)
{
    uint token = first + 4U * MEMBER;
    float4 own = four_times(TD_EMPTY_LSE), before = state.largest, added = four_times(0.0F);
    UNROLL
    for (uint r = 0U; r < INPUTS; r++) {
        scores.of[r] =
            if_seen(scores.of[r] * of_row(state.scale, r), token, state, r, TD_EMPTY_LSE);
        own = with_row(own, r, largest_of(scores.of[r]));
    }
    state.largest = larger(before, across_team(env, own, true));
    UNROLL
    for (uint r = 0U; r < INPUTS; r++) {
        float4 x = exponentials(scores.of[r] - of_row(state.largest, r));
        x = if_seen(x, token, state, r, 0.0F);
        staged[TOKEN_WEIGHTS_AT + in_row(env, r, 8U, MEMBER)] = bits_of(x);
        added = with_row(added, r, x.x + x.y + x.z + x.w);
    }
    state.fade = exponentials(before - state.largest);
    state.total = state.total * state.fade + added;
    return state;
}

FUNCTION void store_quad(ENV, uint at, float4 sum, float total)
{
    partials[at] = sum.x / total;
    partials[at + 1U] = sum.y / total;
    partials[at + 2U] = sum.z / total;
    partials[at + 3U] = sum.w / total;
}

FUNCTION uint other_tile(uint tile)
{
    return tile == TILES_AT ? TILES_AT + TILE_WORDS : TILES_AT;
}

FUNCTION void run_kernel(ENV)
{
    record_run run = find_run(env, 16U * INPUTS);
    if (run.records == 0U)
        return;
    team_state state = stage_queries(env, run);
    team_quads sums[ROOM_FOR(HEAD_DIM / 32U, TD_MAX_HEAD_DIM / 32U)];
    UNROLL
    for (uint slice = 0U; slice < HEAD_DIM / 32U; slice++)
        sums[slice] = zero_quads(env);

    uint slices = args.dim / 32U, tile = TILES_AT, first = first_step(run, STEP_TOKENS);
    step_pages pages = pages_of_step(env, run, first);
    slice_words words = fetch_keys(env, pages, 0U);
    while (first < run.end) {
        uint next = next_step(env, first, STEP_TOKENS);
        team_quads scores = zero_quads(env);
        ROLLED
        for (uint slice = 0U; slice < slices; slice++) {
            stage_keys(env, words, tile);
            if (slice + 1U < slices)
                words = fetch_keys(env, pages, slice + 1U);
            else
                words = fetch_values(env, pages, 0U);
            BARRIER();
            scores = add_scores(env, scores, slice, tile);
            tile = other_tile(tile);
        }
        step_pages next_pages = pages_of_step(env, run, next);
        state = soften(env, state, scores, first);
        ROLLED
        for (uint slice = 0U; slice < slices; slice++) {
            stage_values(env, words, run, first, tile);
            if (slice + 1U < slices)
                words = fetch_values(env, pages, slice + 1U);
            else if (next < run.end)
                words = fetch_keys(env, next_pages, 0U);
            BARRIER();
            team_quads added = sum_values(env, tile);
            UNROLL
            for (uint i = 0U; i < HEAD_DIM / 32U; i++) { /* an index would put them in memory */
                if (i == slice)
                    sums[i] = faded_and_added(env, sums[i], state.fade, added);
            }
            tile = other_tile(tile);
        }
        pages = next_pages;
        first = next;
    }

    BARRIER();
    float4 totals = across_team(env, state.total, false);
    UNROLL
    for (uint r = 0U; r < INPUTS; r++) {
        q_row_task task = task_of(env, run, 16U * r + TEAM);
        float total = of_row(totals, r);
        bool has_tokens = magnitude_bits(total) != 0U; /* NaN must be stored */
        UNROLL
        for (uint slice = 0U; slice < HEAD_DIM / 32U; slice++) {
            if (has_tokens && slice < slices)
                store_quad(env, task.out_at + 32U * slice + 4U * MEMBER, sums[slice].of[r], total);
        }
        if (has_tokens && MEMBER == 0U)
            partials[task.lse_at] = of_row(state.largest, r) + logf(total);
    }
    END_OF_KERNEL();
}
