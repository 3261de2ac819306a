/* SAMPLE. Grid: 1, rows. An invocation's *column* is every TD_GROUP_SIZE-th token from its
 * own on. */
#include "abi/noise.h"
#include "gpu/group.h"

#define NO_FLOOR (-3.4028234e38F)

RECORD(draw)
{
    float temperature, top_p, min_p;
    uint top_k, key_low, key_high;
    float largest, least; /* logits */
};

RECORD(candidate)
{
    float value;
    uint token; /* TD_NONE: there is none */
};

FUNCTION candidate candidate_of(float value, uint token)
{
    candidate c;
    c.value = value;
    c.token = token;
    return c;
}

FUNCTION candidate better(candidate best, float value, uint token)
{
    if (precedes(value, token, best.value, best.token))
        return candidate_of(value, token);
    return best;
}

FUNCTION float logit_of(ENV, uint token)
{
    return token == TD_NONE ? 0.0F : inputs[GROUP_Y * args.in_stride + token];
}

FUNCTION float with_noise(draw d, float logit, uint token)
{
    return logit + d.temperature * td_gumbel(d.key_low, d.key_high, token);
}

FUNCTION float weight_of(draw d, float logit)
{
    return expf((logit - d.largest) / d.temperature);
}

/* Each round takes the best of the columns' heads, and all then search that column for its next.
 * Invocation i keeps the token of round i. */
FUNCTION uint draw_from_top(ENV, draw d, candidate head)
{
    uint own = TD_NONE;
    float before = 0.0F, total = 0.0F;
    for (uint place = 0U; place < min(d.top_k, args.choices); place++) {
        uint winner = group_argmax(env, head.value, head.token);
        float logit = logit_of(env, winner);
        own = THREAD == place ? winner : own;
        before = THREAD == place ? total : before;
        total += weight_of(d, logit);

        candidate next = candidate_of(0.0F, TD_NONE);
        for (uint token = winner % TD_GROUP_SIZE + THREAD * TD_GROUP_SIZE; token < args.choices;
             token += TD_GROUP_SIZE * TD_GROUP_SIZE) {
            float x = logit_of(env, token);
            next = better(next, x, precedes(logit, winner, x, token) ? token : TD_NONE);
        }
        uint successor = group_argmax(env, next.value, next.token);
        if (THREAD == winner % TD_GROUP_SIZE)
            head = candidate_of(logit_of(env, successor), successor);
    }
    float logit = logit_of(env, own);
    bool is_kept =
        THREAD == 0U || (logit >= d.least && (d.top_p == 0.0F || before < d.top_p * total));
    return group_argmax(env, with_noise(d, logit, own), is_kept ? own : TD_NONE);
}

/* As in kernels/cpu/draw.c: while the drawn token is dropped, draws among those before it. */
FUNCTION uint draw_by_rejection(ENV, draw d, uint drawn)
{
    float total = 0.0F;
    for (uint token = THREAD; d.top_p > 0.0F && token < args.choices; token += TD_GROUP_SIZE)
        total += weight_of(d, logit_of(env, token));
    total = group_sum(env, total);

    for (bool is_dropped = true; is_dropped;) {
        float logit = logit_of(env, drawn), before = 0.0F;
        candidate best = candidate_of(0.0F, TD_NONE);
        for (uint token = THREAD; token < args.choices; token += TD_GROUP_SIZE) {
            float x = logit_of(env, token);
            if (x >= d.least && precedes(x, token, logit, drawn)) {
                before += weight_of(d, x);
                best = better(best, with_noise(d, x, token), token);
            }
        }
        before = group_sum(env, before);
        uint rival = group_argmax(env, best.value, best.token);
        is_dropped =
            rival != TD_NONE && (logit < d.least || (d.top_p > 0.0F && before >= d.top_p * total));
        drawn = is_dropped ? rival : drawn;
    }
    return drawn;
}

FUNCTION void run_kernel(ENV)
{
    if (GROUP_Y >= list_count(env))
        return;
    uint record = record_at(env, GROUP_Y, TD_SAMPLE_WORDS);
    draw d;
    d.temperature = BITS_TO_FLOAT(table[record + TD_SAMPLE_TEMPERATURE]);
    d.top_k = table[record + TD_SAMPLE_TOP_K];
    d.top_p = BITS_TO_FLOAT(table[record + TD_SAMPLE_TOP_P]);
    d.min_p = BITS_TO_FLOAT(table[record + TD_SAMPLE_MIN_P]);
    d.key_low = table[record + TD_SAMPLE_KEY_LOW];
    d.key_high = table[record + TD_SAMPLE_KEY_HIGH];

    float faults = 0.0F, largest = NO_FLOOR;
    candidate head = candidate_of(0.0F, TD_NONE);
    for (uint token = THREAD; token < args.choices; token += TD_GROUP_SIZE) {
        float x = logit_of(env, token);
        if (!is_finite(x))
            faults = 1.0F;
        largest = fmaxf(largest, x);
        if (d.temperature > 0.0F && d.top_k == 0U)
            x = with_noise(d, x, token);
        head = better(head, x, token);
    }
    uint drawn = group_argmax(env, head.value, head.token);
    if (group_max(env, faults) > 0.0F)
        drawn = TD_NONE;
    d.largest = group_max(env, largest);
    d.least = d.min_p > 0.0F ? d.largest + d.temperature * fminf(logf(d.min_p), 0.0F) : NO_FLOOR;

    bool is_filtered = drawn != TD_NONE && d.temperature > 0.0F;
    if (is_filtered && d.top_k > 0U)
        drawn = draw_from_top(env, d, head);
    else if (is_filtered && (d.top_p > 0.0F || d.min_p > 0.0F))
        drawn = draw_by_rejection(env, d, drawn);
    if (THREAD == 0U) {
        slots[table[record + TD_SAMPLE_SLOT]] = drawn;
        tokens[GROUP_Y] = drawn;
    }
    END_OF_KERNEL();
}
