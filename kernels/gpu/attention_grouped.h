/* The first half of ATTENTION for INPUTS q_rows, in f32, with an online softmax over chunks.
 *
 * For the scores, 16 invocations take a page: four tokens each, and a quarter of every 32
 * dimensions. For the softmax, 16 take a q_row. For the values, each takes eight dimensions of a
 * share of the tokens. `scores` is [q_row][token]. */
#include "gpu/q_tile.h"

#define CHUNK_QUADS (TD_SPLIT_TOKENS / 4U)
#define QUERY_PITCH (TD_GROUPED_QUERY_FLOATS / 4U / INPUTS)

RECORD(q_row_sums)
{
    float4 of[ROOM_FOR(INPUTS, TD_GROUPED_MAX_Q_ROWS)];
};

RECORD(value_sums)
{
    q_row_sums low, high;
};

/* What a q_row's 16 invocations each keep. */
RECORD(softmax_state)
{
    float largest, total;
};

FUNCTION float4 f16_quad(uint low, uint high)
{
    float2 a = UNPACK_F16(low), b = UNPACK_F16(high);
    return FLOAT4(a.x, a.y, b.x, b.y);
}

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

    four_words next = load_keys(env, bank, head, 0U);
    ROLLED
    for (uint block = 0U; block < args.dim / 32U; block++) {
        four_words keys = next;
        if (TD_HAS_FEW_REGISTERS(SUBGROUP))
            keys = load_keys(env, bank, head, block);
        else if (block + 1U < args.dim / 32U)
            next = load_keys(env, bank, head, block + 1U);
        uint query_at = 8U * block + THREAD / 4U % 4U * 2U;
        sums = add_keys(env, sums, keys.of[0], keys.of[1], query_at);
        sums = add_keys(env, sums, keys.of[2], keys.of[3], query_at + 1U);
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

FUNCTION value_sums add_values(ENV, value_sums sums, record_run run, uint chunk)
{
    uint octets = args.dim / 8U, shares = TD_GROUP_SIZE / octets, share = THREAD / octets;
    UNROLL
    for (uint s = 0U; s < INPUTS; s++) {
        sums.low.of[s] = sums.low.of[s] * of_q_row[s];
        sums.high.of[s] = sums.high.of[s] * of_q_row[s];
    }
    uint quads = share < shares ? (min(run.end - chunk, TD_SPLIT_TOKENS) + 3U) / 4U : 0U;
    ROLLED
    for (uint quad = share; quad < quads; quad += shares) {
        four_words v = load_values(env, run, page_bank[quad / 4U], page_head[quad / 4U],
                                   chunk + 4U * quad, THREAD % octets);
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
            sums.low.of[s] =
                sums.low.of[s] + low[0] * w.x + low[1] * w.y + low[2] * w.z + low[3] * w.w;
            sums.high.of[s] =
                sums.high.of[s] + high[0] * w.x + high[1] * w.y + high[2] * w.z + high[3] * w.w;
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
    for (uint share = 0U; share < TD_GROUP_SIZE / octets; share++)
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

FUNCTION void run_kernel(ENV)
{
    record_run run = find_run(env, INPUTS);
    if (run.records == 0U)
        return;
    q_row_task task = task_of(env, run, THREAD / 16U);
    for (uint i = THREAD % 16U; THREAD < 16U * INPUTS && i < args.dim / 4U; i += 16U)
        queries[THREAD / 16U * QUERY_PITCH + i] = inputs[task.query_at + i] * args.scale;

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
        state = soften(env, state, task, chunk);
        sums = add_values(env, sums, run, chunk);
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
