#include "diagnostics/conform/forward.h"

#include <math.h>

typedef double vector[CONFORM_MAX_WIDTH];

conform_sequence *conform_sequence_make(td_fixture *fixture, const conform_network *net)
{
    const conform_shape *s = &net->shape;
    conform_sequence *sequence = td_fixture_alloc(fixture, 1, sizeof(*sequence));
    sequence->net = net;
    for (size_t layer = 0; layer < s->layers; layer++) {
        td_heads heads = conform_attention_of(s, layer).heads;
        size_t count = (size_t)s->context * heads.kv_count * heads.dim;
        sequence->keys[layer] = td_fixture_alloc(fixture, count, sizeof(double));
        sequence->values[layer] = td_fixture_alloc(fixture, count, sizeof(double));
    }
    return sequence;
}

static void normalise(const double *x, const float *weights, size_t width, double *out)
{
    double squares = 0;
    for (size_t i = 0; i < width; i++)
        squares += x[i] * x[i];
    for (size_t i = 0; i < width; i++)
        out[i] = x[i] * weights[i] / sqrt(squares / (double)width + CONFORM_EPSILON);
}

static void project(const float *matrix, size_t rows, size_t cols, const double *x, double *out)
{
    for (size_t row = 0; row < rows; row++) {
        double sum = 0;
        for (size_t col = 0; col < cols; col++)
            sum += matrix[row * cols + col] * x[col];
        out[row] = sum;
    }
}

/* A GGUF's Llama turns neighbouring dimensions. */
static void rotate(double *heads, size_t width, size_t dim, uint32_t position)
{
    for (size_t i = 0; i < width; i += 2) {
        double angle = position * pow(CONFORM_ROPE_BASE, -(double)(i % dim) / (double)dim);
        double x = heads[i], y = heads[i + 1];
        heads[i] = x * cos(angle) - y * sin(angle);
        heads[i + 1] = x * sin(angle) + y * cos(angle);
    }
}

static void log_softmax(double *x, size_t count)
{
    double top = -INFINITY, total = 0;
    for (size_t i = 0; i < count; i++)
        top = fmax(top, x[i]);
    for (size_t i = 0; i < count; i++)
        total += exp(x[i] - top);
    for (size_t i = 0; i < count; i++)
        x[i] -= top + log(total);
}

static void attend(conform_sequence *sequence, size_t layer, const double *x, double *out)
{
    const conform_shape *s = &sequence->net->shape;
    const conform_layer *l = &sequence->net->layers[layer];
    conform_attention how = conform_attention_of(s, layer);
    size_t dim = how.heads.dim, queries = how.heads.count * dim, pitch = how.heads.kv_count * dim;
    double *keys = sequence->keys[layer], *values = sequence->values[layer];
    size_t newest = sequence->length * pitch, end = sequence->length + 1;
    size_t first = how.window && end > how.window ? end - how.window : 0;
    vector q = {0}, scores = {0}, mixed = {0};
    project(l->q, queries, s->width, x, q);
    project(l->k, pitch, s->width, x, keys + newest);
    project(l->v, pitch, s->width, x, values + newest);
    if (!how.skips_rope) {
        rotate(q, queries, dim, sequence->length);
        rotate(keys + newest, pitch, dim, sequence->length);
    }

    for (size_t head = 0; head < how.heads.count; head++) {
        size_t kv = head / (how.heads.count / how.heads.kv_count) * dim;
        for (size_t t = first; t < end; t++) {
            scores[t] = 0;
            for (size_t d = 0; d < dim; d++)
                scores[t] += q[head * dim + d] * keys[t * pitch + kv + d];
            scores[t] /= sqrt((double)dim);
        }
        log_softmax(scores + first, end - first);
        for (size_t t = first; t < end; t++) {
            double weight = exp(scores[t]);
            for (size_t d = 0; d < dim; d++)
                mixed[head * dim + d] += weight * values[t * pitch + kv + d];
        }
    }
    project(l->out, s->width, queries, mixed, out);
}

static void add_ffn(const conform_shape *s, const conform_layer *l, size_t expert, double weight,
                    const double *x, double *sum)
{
    size_t at = expert * s->width * s->ffn_width;
    vector gate = {0}, up = {0}, out = {0};
    project(l->gate + at, s->ffn_width, s->width, x, gate);
    project(l->up + at, s->ffn_width, s->width, x, up);
    for (size_t i = 0; i < s->ffn_width; i++)
        up[i] *= gate[i] / (1 + exp(-gate[i]));
    project(l->down + at, s->width, s->ffn_width, up, out);
    for (size_t i = 0; i < s->width; i++)
        sum[i] += weight * out[i];
}

/* Gives the margin. The picked experts' weights are the softmax of their own logits. */
static double add_experts(const conform_shape *s, const conform_layer *l, const double *x,
                          double *sum)
{
    vector logits = {0}, picked = {0};
    size_t picks[CONFORM_MAX_WIDTH] = {0};
    project(l->router, s->experts, s->width, x, logits);
    for (size_t p = 0; p <= s->picks; p++) {
        for (size_t e = 0; e < s->experts; e++)
            picks[p] = logits[e] > logits[picks[p]] ? e : picks[p];
        picked[p] = logits[picks[p]];
        logits[picks[p]] = -INFINITY;
    }
    double margin = picked[s->picks - 1] - picked[s->picks];
    log_softmax(picked, s->picks);
    for (size_t p = 0; p < s->picks; p++)
        add_ffn(s, l, picks[p], exp(picked[p]), x, sum);
    return margin;
}

void conform_sequence_add(conform_sequence *sequence, uint32_t token)
{
    const conform_network *net = sequence->net;
    const conform_shape *s = &net->shape;
    vector x = {0}, normed = {0}, delta = {0};
    for (size_t i = 0; i < s->width; i++)
        x[i] = net->embedding[(size_t)token * s->width + i];
    sequence->route_margin = INFINITY;
    for (size_t layer = 0; layer < s->layers; layer++) {
        const conform_layer *l = &net->layers[layer];
        normalise(x, l->attention_norm, s->width, normed);
        attend(sequence, layer, normed, delta);
        for (size_t i = 0; i < s->width; i++)
            x[i] += delta[i];
        normalise(x, l->ffn_norm, s->width, normed);
        if (s->experts)
            sequence->route_margin = fmin(sequence->route_margin, add_experts(s, l, normed, x));
        else
            add_ffn(s, l, 0, 1, normed, x);
    }
    normalise(x, net->output_norm, s->width, normed);
    project(net->output, s->vocab, s->width, normed, sequence->logprobs);
    log_softmax(sequence->logprobs, s->vocab);
    sequence->length++;
}
