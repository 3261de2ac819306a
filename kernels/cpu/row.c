#include "cpu/row.h"

#include <math.h>

#include "abi/noise.h"
#include "abi/table.h"
#include "cpu/functions.h"

void td_rms_norm(const float *in, const float *weight, size_t width, float epsilon, float *out)
{
    double squares = 0;
    for (size_t i = 0; i < width; i++)
        squares += (double)in[i] * in[i];
    float scale = (float)(1 / sqrt(squares / (double)width + epsilon));
    for (size_t i = 0; i < width; i++)
        out[i] = in[i] * scale * (weight ? weight[i] : 1);
}

void td_layer_norm(const float *in, const float *delta, const float *weight, const float *shift,
                   size_t width, float epsilon, float *restrict out)
{
    double total = 0;
    for (size_t i = 0; i < width; i++) {
        out[i] = in[i] + delta[i];
        total += out[i];
    }
    for (size_t i = 0; i < width; i++)
        out[i] -= (float)(total / (double)width);
    td_rms_norm(out, weight, width, epsilon, out);
    for (size_t i = 0; i < width; i++)
        out[i] += shift[i];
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
    td_apply_unary(is_gelu ? TD_UNARY_GELU : TD_UNARY_SILU, x, count, x);
    for (size_t i = 0; i < count; i++)
        x[i] *= y[i];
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
