/* A split's attention for INPUTS q_rows, in f32, with an online softmax over chunks.
 *
 * For the scores, 16 invocations take a page: four tokens each, and a quarter of every 32
 * dimensions. For the softmax, 16 take a q_row. For the values, each takes eight dimensions of a
 * share of the tokens. `scores` is [q_row][token].
 *
 * A decode only waits for memory, so an invocation keeps up to AHEAD batches of four loads in
 * flight. Their loop is unrolled by as many: to move a batch to other registers would be to wait
 * for it. */
#include "gpu/q_tile.h"

#define CHUNK_QUADS (TD_SPLIT_TOKENS / 4U)
#define QUERY_PITCH (TD_GROUPED_QUERY_FLOATS / 4U / INPUTS)
#define LOADS_AHEAD (!TD_HAS_FEW_REGISTERS(SUBGROUP))
#define AHEAD (LOADS_AHEAD ? 2U : 1U)

RECORD(q_row_sums)
{
    float4 of[ROOM_FOR(INPUTS, TD_GROUPED_MAX_Q_ROWS)];
};

RECORD(value_sums)
{
    q_row_sums low, high;
};

RECORD(values_ahead)
{
    value_words of[ROOM_FOR(AHEAD, 2U)];
};

/* What a q_row's 16 invocations each keep. */
RECORD(softmax_state)
{
    float largest, total;
};

/* Four dimensions of four tokens. With Q8_0, `b` holds the scales. */
FUNCTION q_row_sums add_keys(ENV, q_row_sums sums, uint4 a, uint4 b, uint query_at)
{
    float4 k0 = f16_quad(a.x, b.x), k1 = f16_quad(a.y, b.y), k2 = f16_quad(a.z, b.z),
           k3 = f16_quad(a.w, b.w);
    if (KV_TYPE == TD_KV_Q8_0) {
        float4 scale = floats_of(b << 16U);
        k0 = signed_bytes(a.x) * scale.x;
        k1 = signed_bytes(a.y) * scale.y;
        k2 = signed_bytes(a.z) * scale.z;
        k3 = signed_bytes(a.w) * scale.w;
    }
    UNROLL
    for (uint s = 0U; s < INPUTS; s++) {
        float4 q = queries[s * QUERY_PITCH + query_at];
        sums.of[s] = sums.of[s] + FLOAT4(dot(k0, q), dot(k1, q), dot(k2, q), dot(k3, q));
    }
    return sums;
}

FUNCTION four_words load_keys(ENV, uint bank, uint head, uint block)
{
    uint quarter = THREAD / 4U % 4U, quad = THREAD % 4U;
    if (KV_TYPE == TD_KV_F16)
        return load_four(env, bank, steps_from(head + 64U * block + 16U * quarter + quad, 4U));
    uint at = head + 32U * block + 8U * quarter + quad, scales = scales_at(env, head, block, quad);
    return load_four(env, bank, UINT4(at, scales, at + 4U, scales));
}

/* Also notes where the chunk's pages are. */
FUNCTION q_row_sums score_quarter(ENV, record_run run, uint chunk)
{
    uint page = page_near(env, run, chunk + THREAD / 16U * TD_PAGE_TOKENS);
    uint bank = bank_of(env, page), head = head_at(env, page, run.kv_head) / 4U;
    if (THREAD % 16U == 0U) {
        page_bank[THREAD / 16U] = bank;
        page_head[THREAD / 16U] = head;
    }
    q_row_sums sums;
    UNROLL
    for (uint s = 0U; s < INPUTS; s++)
        sums.of[s] = four_times(0.0F);

    uint blocks = args.dim / 32U;
    four_words keys[2];
    UNROLL
    for (uint i = 0U; LOADS_AHEAD && i < AHEAD; i++)
        keys[i] = load_keys(env, bank, head, min(i, blocks - 1U));
    ROLLED
    for (uint first = 0U; first < blocks; first += AHEAD) {
        UNROLL
        for (uint i = 0U; i < AHEAD; i++) {
            uint block = first + i, query_at = 8U * block + THREAD / 4U % 4U * 2U;
            if (!LOADS_AHEAD)
                keys[i] = load_keys(env, bank, head, block);
            if (block < blocks) {
                sums = add_keys(env, sums, keys[i].of[0], keys[i].of[1], query_at);
                sums = add_keys(env, sums, keys[i].of[2], keys[i].of[3], query_at + 1U);
            }
            if (LOADS_AHEAD && block + AHEAD < blocks)
                keys[i] = load_keys(env, bank, head, block + AHEAD);
        }
    }
    return sums;
}

/* Without shuffles the quarters are added in turn. */
FUNCTION void add_quarters(ENV, q_row_sums sums)
{
    uint at = THREAD / 16U * 4U + THREAD % 4U;
    UNROLL
    for (uint s = 0U; SUBGROUP >= 16U && s < INPUTS; s++) {
        sums.of[s] = sums.of[s] + SHUFFLE_XOR(sums.of[s], 4U);
        sums.of[s] = sums.of[s] + SHUFFLE_XOR(sums.of[s], 8U);
    }
    for (uint turn = 0U; turn < (SUBGROUP >= 16U ? 1U : 4U); turn++) {
        UNROLL
        for (uint s = 0U; s < INPUTS; s++) {
            uint to = s * CHUNK_QUADS + at;
            if (THREAD / 4U % 4U == turn)
                scores[to] = turn == 0U ? sums.of[s] : scores[to] + sums.of[s];
        }
        BARRIER();
    }
}

FUNCTION float4 weights_of(float4 x, float largest)
{
    return FLOAT4(expf(x.x - largest), expf(x.y - largest), expf(x.z - largest),
                  expf(x.w - largest));
}

/* Turns the scores into weights, and leaves in `of_q_row` how far earlier sums fade. */
FUNCTION softmax_state soften(ENV, softmax_state state, q_row_task task, uint chunk)
{
    uint at = THREAD / 16U * CHUNK_QUADS + THREAD % 16U, token = chunk + THREAD % 16U * 4U;
    float4 a = four_times(TD_EMPTY_LSE), b = a;
    if (THREAD < 16U * INPUTS) {
        a = masked(scores[at], token, task, TD_EMPTY_LSE);
        b = masked(scores[at + 16U], token + 64U, task, TD_EMPTY_LSE);
    }
    lanes[THREAD] =
        fmaxf(fmaxf(fmaxf(a.x, a.y), fmaxf(a.z, a.w)), fmaxf(fmaxf(b.x, b.y), fmaxf(b.z, b.w)));
    BARRIER();

    float before = state.largest;
    for (uint i = 0U; i < 16U; i++)
        state.largest = fmaxf(state.largest, lanes[THREAD / 16U * 16U + i]);
    float fade = expf(before - state.largest);
    a = masked(weights_of(a, state.largest), token, task, 0.0F);
    b = masked(weights_of(b, state.largest), token + 64U, task, 0.0F);
    state.total = state.total * fade + dot(a + b, four_times(1.0F));
    scores[at] = a;
    scores[at + 16U] = b;
    if (THREAD % 16U == 0U)
        of_q_row[THREAD / 16U] = fade;
    BARRIER();
    return state;
}

/* For the values, a chunk's quads of tokens are dealt to this many shares. */
FUNCTION uint share_count(ENV)
{
    return TD_GROUP_SIZE / (args.dim / 8U);
}

FUNCTION uint quads_in(record_run run, uint chunk)
{
    return (min(run.end - chunk, TD_SPLIT_TOKENS) + 3U) / 4U;
}

FUNCTION value_words fetch_quad(ENV, uint quad)
{
    return fetch_value_words(env, page_bank[quad / 4U], page_head[quad / 4U], 4U * quad,
                             THREAD % (args.dim / 8U));
}

FUNCTION values_ahead fetch_first_values(ENV, record_run run, uint chunk)
{
    uint share = THREAD / (args.dim / 8U), last = quads_in(run, chunk) - 1U;
    values_ahead values;
    UNROLL
    for (uint i = 0U; LOADS_AHEAD && i < AHEAD; i++)
        values.of[i] = fetch_quad(env, min(share + i * share_count(env), last));
    return values;
}

FUNCTION value_sums add_quad(ENV, value_sums sums, four_words v, uint quad)
{
    float4 low[4], high[4];
    UNROLL
    for (uint i = 0U; i < 4U; i++) {
        uint4 bits = v.of[i];
        low[i] = KV_TYPE == TD_KV_F16 ? f16_quad(bits.x, bits.y)
                                      : signed_bytes(bits.x) * BITS_TO_FLOAT(bits.z);
        high[i] = KV_TYPE == TD_KV_F16 ? f16_quad(bits.z, bits.w)
                                       : signed_bytes(bits.y) * BITS_TO_FLOAT(bits.z);
    }
    UNROLL
    for (uint s = 0U; s < INPUTS; s++) {
        float4 w = scores[s * CHUNK_QUADS + quad];
        sums.low.of[s] = sums.low.of[s] + low[0] * w.x + low[1] * w.y + low[2] * w.z + low[3] * w.w;
        sums.high.of[s] =
            sums.high.of[s] + high[0] * w.x + high[1] * w.y + high[2] * w.z + high[3] * w.w;
    }
    return sums;
}

FUNCTION value_sums add_values(ENV, value_sums sums, values_ahead values, record_run run,
                               uint chunk)
{
    uint octets = args.dim / 8U, shares = share_count(env), share = THREAD / octets;
    UNROLL
    for (uint s = 0U; s < INPUTS; s++) {
        sums.low.of[s] = sums.low.of[s] * of_q_row[s];
        sums.high.of[s] = sums.high.of[s] * of_q_row[s];
    }
    uint quads = share < shares ? quads_in(run, chunk) : 0U;
    ROLLED
    for (uint first = share; first < quads; first += AHEAD * shares) {
        UNROLL
        for (uint i = 0U; i < AHEAD; i++) {
            uint quad = first + i * shares;
            if (!LOADS_AHEAD)
                values.of[i] = fetch_quad(env, quad);
            if (quad < quads)
                sums = add_quad(
                    env, sums,
                    values_in(env, values.of[i], run, chunk + 4U * quad, THREAD % octets), quad);
            if (LOADS_AHEAD && quad + AHEAD * shares < quads)
                values.of[i] = fetch_quad(env, quad + AHEAD * shares);
        }
    }
    return sums;
}

/* Adds up the shares that are in `scores`, and the totals that are in `lanes`. */
FUNCTION void store_q_row(ENV, record_run run, uint q_row)
{
    uint octets = args.dim / 8U;
    float total = 0.0F;
    for (uint i = 0U; i < 16U; i++)
        total += lanes[16U * q_row + i];
    if (THREAD >= 2U * octets || total == 0.0F)
        return;
    uint octet = THREAD % octets, side = THREAD / octets;
    float4 sum = four_times(0.0F);
    for (uint share = 0U; share < share_count(env); share++)
        sum = sum + scores[side * TD_GROUP_SIZE + share * octets + octet];

    q_row_task task = task_of(env, run, q_row);
    uint at = task.out_at + 8U * octet + 4U * side;
    partials[at] = sum.x / total;
    partials[at + 1U] = sum.y / total;
    partials[at + 2U] = sum.z / total;
    partials[at + 3U] = sum.w / total;
    if (THREAD == 0U)
        partials[task.lse_at] = of_q_row[q_row] + logf(total);
}

/* Leaves the split's partials, from the scaled queries that are in `queries`. `task` is that of the
 * q_row THREAD / 16. It starts and ends with a barrier. */
FUNCTION void attend_to_split(ENV, record_run run, q_row_task task)
{
    softmax_state state;
    state.largest = TD_EMPTY_LSE;
    state.total = 0.0F;
    value_sums sums;
    UNROLL
    for (uint s = 0U; s < INPUTS; s++)
        sums.low.of[s] = sums.high.of[s] = four_times(0.0F);
    BARRIER();
    for (uint chunk = run.first_chunk_at; chunk < run.end; chunk += args.splits * TD_SPLIT_TOKENS) {
        add_quarters(env, score_quarter(env, run, chunk));
        values_ahead values = fetch_first_values(env, run, chunk);
        state = soften(env, state, task, chunk);
        sums = add_values(env, sums, values, run, chunk);
        BARRIER();
    }

    lanes[THREAD] = state.total;
    if (THREAD % 16U == 0U)
        of_q_row[THREAD / 16U] = state.largest;
    ROLLED
    for (uint q_row = 0U; q_row < INPUTS; q_row++) {
        UNROLL
        for (uint s = 0U; s < INPUTS; s++) {
            if (s == q_row) {
                scores[THREAD] = sums.low.of[s];
                scores[TD_GROUP_SIZE + THREAD] = sums.high.of[s];
            }
        }
        BARRIER();
        store_q_row(env, run, q_row);
        BARRIER();
    }
}
