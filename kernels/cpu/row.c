#include "cpu/row.h"

#include <math.h>

#include "abi/noise.h"
#include "abi/table.h"

void td_rms_norm(const float *in, const float *weight, size_t width, float epsilon, float *out)
{
    double squares = 0;
    for (size_t i = 0; i < width; i++)
        squares += (double)in[i] * in[i];
    float scale = (float)(1 / sqrt(squares / (double)width + epsilon));
    for (size_t i = 0; i < width; i++)
        out[i] = in[i] * scale * weight[i];
}

void td_rotate(float *head, const float *angles, size_t pairs, bool split_halves)
{
    for (size_t i = 0; i < pairs; i++) {
        float *first = split_halves ? &head[i] : &head[2 * i];
        float *second = split_halves ? first + pairs : first + 1;
        float x = *first, y = *second, cosine = angles[2 * i], sine = angles[2 * i + 1];
        *first = x * cosine - y * sine;
        *second = x * sine + y * cosine;
    }
}

void td_apply_gate(float *restrict x, const float *restrict y, size_t count, bool is_gelu)
{
    for (size_t i = 0; i < count; i++) {
        float a = x[i];
        x[i] = y[i] * (is_gelu ? 0.5F * a * (1 + tanhf(0.797884561F * (a + 0.044715F * a * a * a)))
                               : a / (1 + expf(-a)));
    }
}

/* Whether expert a is picked before expert b. */
static bool precedes(const float *logits, uint32_t a, uint32_t b)
{
    return logits[a] > logits[b] || (logits[a] == logits[b] && a < b);
}

void td_route(const float *logits, uint32_t experts, uint32_t picks, bool renormalise,
              uint32_t *ids, float *weights)
{
    for (uint32_t pick = 0; pick < picks; pick++) {
        uint32_t best = TD_NONE;
        for (uint32_t e = 0; e < experts; e++) {
            bool is_left = pick == 0 || precedes(logits, ids[pick - 1], e);
            if (is_left && (best == TD_NONE || precedes(logits, e, best)))
                best = e;
        }
        ids[pick] = best == TD_NONE ? 0 : best; /* NaN must not lead outside the matrix */
    }

    float max = logits[ids[0]], total = 0;
    for (uint32_t i = 0; i < (renormalise ? picks : experts); i++)
        total += expf(logits[renormalise ? ids[i] : i] - max);
    for (uint32_t pick = 0; pick < picks; pick++)
        weights[pick] = expf(logits[ids[pick]] - max) / total;
}

uint32_t td_sample(const float *logits, uint32_t vocab, float temperature, uint32_t key_low,
                   uint32_t key_high)
{
    uint32_t best = 0;
    float best_score = -INFINITY;
    for (uint32_t token = 0; token < vocab; token++) {
        float score = logits[token];
        if (!isfinite(score))
            return TD_NONE;
        if (temperature > 0)
            score += temperature * td_gumbel(key_low, key_high, token);
        if (score > best_score) {
            best_score = score;
            best = token;
        }
    }
    return best;
}

float td_largest(const float *x, size_t count)
{
    float largest = x[0];
    for (size_t i = 1; i < count; i++)
        largest = x[i] > largest ? x[i] : largest;
    return largest;
}

double td_exp_sum(const float *x, size_t count, float largest, float temperature)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += expf((x[i] - largest) / temperature);
    return sum;
}

size_t td_find(const float *x, size_t from, size_t count, float floor)
{
    while (from < count && x[from] < floor)
        from++;
    return from;
}
