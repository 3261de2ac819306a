/* The first half of ATTENTION with VK_KHR_cooperative_matrix, for heads of HEAD_DIM, with an online
 * softmax over steps of 32 tokens.
 *
 * Nobody knows which invocation holds which element of a cooperative matrix, so all passes through
 * `staged`. For the queries and the softmax, four invocations take a q_row, in each of up to two
 * *passes*. For a step's keys, and then for its values, each takes eight dimensions of four tokens,
 * and loads them a turn ahead. They pass through a section at a time. With two passes a section is
 * half as wide, so that all still fits 32 KiB. */
#include "cooperative.glsl"
#include "gpu/q_tile.h"
#include "gpu/page_factors.h"

const uint Q_ROWS = TD_MATRIX_Q_ROWS(HEAD_DIM), PASSES = (Q_ROWS + 31U) / 32U, STEP = 32U;
const uint SECTION_DIM = TD_SECTION_DIM / PASSES, SECTIONS = HEAD_DIM / SECTION_DIM;
const uint OCTETS = SECTION_DIM / 8U;

/* In 128-bit words. Pitches are odd, which spreads the rows over the banks. The queries come first;
 * at the end, the sums take the place of those and of the tokens. A q_row's weights and fades take
 * the place of its scores. */
const uint PITCH = OCTETS + 1U, QUERY_PITCH = HEAD_DIM / 8U + 1U, SUMS_PITCH = 2U * OCTETS + 1U;
const uint TOKENS_AT = Q_ROWS * QUERY_PITCH, SCORES_AT = TOKENS_AT + STEP * PITCH;
const uint WEIGHTS_AT = SCORES_AT, FADES_AT = SCORES_AT + 4U;

/* A section's blocks are dealt to the subgroups in turn, down the q_rows first. */
const uint DOWN = Q_ROWS / MATRIX_M, SUM_BLOCKS = DOWN * SECTION_DIM / MATRIX_N;
const uint OWN_SUMS = (SUM_BLOCKS + SUBGROUPS - 1U) / SUBGROUPS;

/* Weights are this much too large, so that small ones stay clear of f16's subnormals. */
const float BOOST = 4096.0F;

SUM_BLOCK sums[SECTIONS * OWN_SUMS];
q_row_task tasks[PASSES];
float query_scales[PASSES], largests[PASSES], totals[PASSES];
float2 factors = FLOAT2(1.0F, 1.0F); /* of the keys, and of the values */

uint q_row_of(uint pass)
{
    return 32U * pass + THREAD / 4U;
}

float largest_of(float4 x)
{
    return fmaxf(fmaxf(x.x, x.y), fmaxf(x.z, x.w));
}

float largest_in_q_row(float x)
{
    x = fmaxf(x, SHUFFLE_XOR(x, 1U));
    return fmaxf(x, SHUFFLE_XOR(x, 2U));
}

uint4 as_halves(float4 a, float4 b)
{
    return UINT4(PACK_F16(a.x, a.y), PACK_F16(a.z, a.w), PACK_F16(b.x, b.y), PACK_F16(b.z, b.w));
}

uint4 bytes_as_halves(uint low, uint high, uint scale_bits, float factor)
{
    float scale = BITS_TO_FLOAT(scale_bits) * factor;
    return as_halves(signed_bytes(low) * scale, signed_bytes(high) * scale);
}

/* For all the Q8_0 tokens of the split. An invocation takes one block of each section, for a
 * quad of each chunk. */
void find_factors(ENV, record_run run)
{
    for (uint chunk = run.first_chunk_at; chunk < run.end; chunk += args.splits * TD_SPLIT_TOKENS) {
        UNROLL
        for (uint section = 0U; section < SECTIONS; section++) {
            uint block = SECTION_DIM / 32U * section + THREAD / 32U % (SECTION_DIM / 32U);
            factors = min(factors, factors_of_quad(env, run, chunk + THREAD % 32U * 4U, block));
        }
    }
    factors = min(factors, SHUFFLE_XOR(factors, 1U));
    factors = min(factors, SHUFFLE_XOR(factors, 2U));
    if (THREAD % 4U == 0U)
        staged[SCORES_AT + THREAD / 4U] = bits_of(factors.xyxy);
    BARRIER();
    for (uint i = 0U; i < SECTION_DIM / 4U; i++)
        factors = min(factors, floats_of(staged[SCORES_AT + i]).xy);
}

/* Each query is scaled by a power of two into f16's range. */
void stage_queries(uint pass)
{
    q_row_task task = tasks[pass];
    float most = 0.0F;
    for (uint i = THREAD % 4U; i < HEAD_DIM / 4U; i += 4U)
        most = fmaxf(most, largest_of(abs(inputs[task.query_at + i])));
    uint exponent = max(FLOAT_TO_BITS(largest_in_q_row(most)) >> 23, 15U) - 14U;
    query_scales[pass] = BITS_TO_FLOAT(exponent << 23) * args.scale / factors.x;
    float factor = BITS_TO_FLOAT((254U - exponent) << 23);
    for (uint octet = THREAD % 4U; octet < HEAD_DIM / 8U; octet += 4U) {
        uint at = task.query_at + 2U * octet;
        staged[q_row_of(pass) * QUERY_PITCH + octet] =
            as_halves(inputs[at] * factor, inputs[at + 1U] * factor);
    }
}

/* Eight neighbours take four octets of two quads, whose rows then lie in different banks. */
#define KEY_QUAD (THREAD / 8U % 4U * 2U + THREAD % 2U)
#define KEY_OCTET (THREAD / 32U * 4U + THREAD / 2U % 4U)
#define VALUE_QUAD (THREAD / OCTETS)
#define DOES_LOAD (THREAD < STEP / 4U * OCTETS)

four_words fetch_keys(ENV, record_run run, uint first, uint section)
{
    uint page = page_near(env, run, first + 4U * KEY_QUAD), quad = KEY_QUAD % 4U;
    uint bank = bank_of(env, page), head = head_at(env, page, run.kv_head) / 4U;
    uint octet = section * OCTETS + KEY_OCTET;
    if (KV_TYPE == TD_KV_F16)
        return load_four(env, bank, steps_from(head + 16U * octet + quad, 4U));
    uint at = head + 8U * octet + quad, scales = scales_at(env, head, octet / 4U, quad);
    return load_four(env, bank, UINT4(at, at + 4U, scales, scales));
}

void stage_keys(four_words k)
{
    UNROLL
    for (uint i = 0U; i < 4U; i++)
        staged[TOKENS_AT + (4U * KEY_QUAD + i) * PITCH + KEY_OCTET] =
            KV_TYPE == TD_KV_F16
                ? UINT4(k.of[0][i], k.of[1][i], k.of[2][i], k.of[3][i])
                : bytes_as_halves(k.of[0][i], k.of[1][i], k.of[2][i] << 16, factors.x);
}

four_words fetch_values(ENV, record_run run, uint first, uint section)
{
    uint token = first + 4U * VALUE_QUAD, page = page_near(env, run, token);
    return load_values(env, run, bank_of(env, page), head_at(env, page, run.kv_head) / 4U, token,
                       section * OCTETS + THREAD % OCTETS);
}

void stage_values(four_words v)
{
    UNROLL
    for (uint i = 0U; i < 4U; i++)
        staged[TOKENS_AT + (4U * VALUE_QUAD + i) * PITCH + THREAD % OCTETS] =
            KV_TYPE == TD_KV_F16 ? v.of[i]
                                 : bytes_as_halves(v.of[i].x, v.of[i].y, v.of[i].z, factors.y);
}

void score(uint section)
{
    for (uint block = gl_SubgroupID; block < DOWN * STEP / MATRIX_N; block += SUBGROUPS) {
        uint q_row = block % DOWN * MATRIX_M, token = block / DOWN * MATRIX_N;
        uint scores_at = SCORES_AT + q_row * 9U + token / 4U;
        SUM_BLOCK scores = SUM_BLOCK(0.0F);
        if (section > 0U)
            coopMatLoad(scores, staged, scores_at, 9U, BY_ROWS);
        UNROLL
        for (uint octet = 0U; octet < OCTETS; octet += MATRIX_K / 8U) {
            LEFT_BLOCK q;
            RIGHT_BLOCK k;
            coopMatLoad(q, staged, q_row * QUERY_PITCH + section * OCTETS + octet, QUERY_PITCH,
                        BY_ROWS);
            coopMatLoad(k, staged, TOKENS_AT + token * PITCH + octet, PITCH, BY_COLUMNS);
            scores = coopMatMulAdd(q, k, scores);
        }
        coopMatStore(scores, staged, scores_at, 9U, BY_ROWS);
    }
}

/* Leaves the weights, and a row for each q_row of how far its earlier sums fade. */
void soften(uint first, uint pass)
{
    q_row_task task = tasks[pass];
    float query_scale = query_scales[pass], before = largests[pass];
    uint at = SCORES_AT + q_row_of(pass) * 9U + THREAD % 4U * 2U, token = first + THREAD % 4U * 8U;
    float4 a = masked(floats_of(staged[at]) * query_scale, token, task, TD_EMPTY_LSE);
    float4 b = masked(floats_of(staged[at + 1U]) * query_scale, token + 4U, task, TD_EMPTY_LSE);
    float largest = fmaxf(before, largest_in_q_row(largest_of(max(a, b))));
    largests[pass] = largest;
    float fade = expf(before - largest);
    a = masked(BOOST * exp(a - largest), token, task, 0.0F);
    b = masked(BOOST * exp(b - largest), token + 4U, task, 0.0F);
    totals[pass] = totals[pass] * fade + dot(a + b, four_times(1.0F));
    subgroupBarrier(); /* the scores have been read */
    staged[WEIGHTS_AT + q_row_of(pass) * 9U + THREAD % 4U] = as_halves(a, b);
    staged[FADES_AT + q_row_of(pass) * 9U + THREAD % 4U] = bits_of(four_times(fade));
}

void add_values(uint section)
{
    UNROLL
    for (uint i = 0U; i < OWN_SUMS; i++) {
        uint block = (gl_SubgroupID + i * SUBGROUPS) % SUM_BLOCKS, q_row = block % DOWN * MATRIX_M;
        SUM_BLOCK fades;
        coopMatLoad(fades, staged, FADES_AT + q_row * 9U, 9U, BY_ROWS);
        uint own = section * OWN_SUMS + i;
        sums[own] = sums[own] * fades;
        UNROLL
        for (uint token = 0U; token < STEP; token += MATRIX_K) {
            LEFT_BLOCK w;
            RIGHT_BLOCK v;
            coopMatLoad(w, staged, WEIGHTS_AT + q_row * 9U + token / 8U, 9U, BY_ROWS);
            coopMatLoad(v, staged, TOKENS_AT + token * PITCH + block / DOWN * MATRIX_N / 8U, PITCH,
                        BY_ROWS);
            sums[own] = coopMatMulAdd(w, v, sums[own]);
        }
    }
}

/* Takes the first section of the step's keys, and returns that of its values. */
four_words pass_keys(ENV, record_run run, uint first, four_words words)
{
    ROLLED
    for (uint section = 0U; section < SECTIONS; section++) {
        if (DOES_LOAD) {
            stage_keys(words);
            if (section + 1U < SECTIONS)
                words = fetch_keys(env, run, first, section + 1U);
            else
                words = fetch_values(env, run, first, 0U);
        }
        BARRIER();
        score(section);
        BARRIER();
    }
    return words;
}

/* Takes the first section of the step's values, and returns that of the next step's keys. */
four_words pass_values(ENV, record_run run, uint first, uint next, four_words words)
{
    UNROLL
    for (uint section = 0U; section < SECTIONS; section++) {
        if (DOES_LOAD) {
            stage_values(words);
            if (section + 1U < SECTIONS)
                words = fetch_values(env, run, first, section + 1U);
            else if (next < run.end)
                words = fetch_keys(env, run, next, 0U);
        }
        UNROLL
        for (uint pass = 0U; section == 0U && pass < PASSES; pass++)
            soften(first, pass);
        BARRIER();
        add_values(section);
        BARRIER();
    }
    return words;
}

/* NaN is not 0, and must be stored. */
bool is_used(uint pass)
{
    return magnitude_bits(totals[pass]) != 0U;
}

void store_q_row(uint section, uint pass)
{
    for (uint four = THREAD % 4U; is_used(pass) && four < 2U * OCTETS; four += 4U) {
        float4 sum = floats_of(staged[q_row_of(pass) * SUMS_PITCH + four]) / (totals[pass] * factors.y);
        UNROLL
        for (uint i = 0U; i < 4U; i++)
            partials[tasks[pass].out_at + section * SECTION_DIM + 4U * four + i] = sum[i];
    }
}

void store_section(uint section)
{
    UNROLL
    for (uint i = 0U; i < OWN_SUMS; i++) {
        uint block = gl_SubgroupID + i * SUBGROUPS;
        uint at = block % DOWN * MATRIX_M * SUMS_PITCH + block / DOWN * MATRIX_N / 4U;
        if (block < SUM_BLOCKS)
            coopMatStore(sums[section * OWN_SUMS + i], staged, at, SUMS_PITCH, BY_ROWS);
    }
    BARRIER();
    UNROLL
    for (uint pass = 0U; pass < PASSES; pass++)
        store_q_row(section, pass);
}

void finish()
{
    UNROLL
    for (uint pass = 0U; pass < PASSES; pass++) {
        totals[pass] += SHUFFLE_XOR(totals[pass], 1U);
        totals[pass] += SHUFFLE_XOR(totals[pass], 2U);
        if (is_used(pass) && THREAD % 4U == 0U)
            partials[tasks[pass].lse_at] = largests[pass] + logf(totals[pass] / BOOST);
    }
    UNROLL
    for (uint section = 0U; section < SECTIONS; section++) {
        if (section > 0U)
            BARRIER();
        store_section(section);
    }
}

void run_kernel(ENV)
{
    record_run run = find_run(env, Q_ROWS);
    if (run.records == 0U)
        return;
    if (KV_TYPE == TD_KV_Q8_0)
        find_factors(env, run);
    UNROLL
    for (uint pass = 0U; pass < PASSES; pass++) {
        tasks[pass] = task_of(env, run, q_row_of(pass));
        largests[pass] = TD_EMPTY_LSE;
        totals[pass] = 0.0F;
        if (THREAD < 4U * Q_ROWS)
            stage_queries(pass);
    }
    UNROLL
    for (uint i = 0U; i < SECTIONS * OWN_SUMS; i++)
        sums[i] = SUM_BLOCK(0.0F);

    uint first = first_step(run, STEP);
    four_words words;
    if (DOES_LOAD)
        words = fetch_keys(env, run, first, 0U);
    while (first < run.end) {
        uint next = next_step(env, first, STEP);
        words = pass_keys(env, run, first, words);
        words = pass_values(env, run, first, next, words);
        first = next;
    }
    finish();
}
