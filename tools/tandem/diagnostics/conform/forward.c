#include "diagnostics/conform/forward.h"

#include "reference/judge.h"

typedef double vector[CONFORM_MAX_WIDTH];

/* One token in one layer. */
typedef struct pass {
    conform_sequence *sequence;
    const td_spec *spec;
    const td_layer_spec *layer;
    uint32_t index;
    size_t position;
} pass;

static const conform_weights *weights_of(const pass *p, td_role role)
{
    return &p->sequence->net->weights[td_role_index(role, p->index)];
}

conform_sequence *conform_sequence_make(td_fixture *fixture, const conform_network *net)
{
    conform_sequence *sequence = td_fixture_alloc(fixture, 1, sizeof(*sequence));
    sequence->net = net;
    for (uint32_t i = 0; i < net->spec.layer_count; i++) {
        conform_memory *memory = &sequence->layers[i];
        size_t keys = (size_t)net->weights[td_role_index(TD_ROLE_K, i)].rows * net->spec.context;
        size_t inputs =
            (size_t)net->weights[td_role_index(TD_ROLE_CONV, i)].rows * net->spec.context;
        size_t state = td_delta_state_floats(net->spec.layers[i].recurrent.heads);
        memory->keys = td_fixture_alloc(fixture, 2 * keys + inputs + 2 * state, sizeof(double));
        memory->values = memory->keys + keys;
        memory->conv_inputs = memory->values + keys;
        memory->states[0] = memory->conv_inputs + inputs;
        memory->states[1] = memory->states[0] + state;
    }
    return sequence;
}

static double dot(const double *a, const double *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void add_scaled(double *sum, double scale, const double *x, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum[i] += scale * x[i];
}

/* Each run of `width` alone. `out` may be `x`, and the weights are optional. */
static void normalise_runs(const pass *p, const float *weights, size_t runs, size_t width,
                           const double *x, double *out)
{
    for (size_t run = 0; run < runs; run++, x += width, out += width) {
        double scale = 1 / sqrt(dot(x, x, width) / (double)width + p->spec->epsilon);
        for (size_t i = 0; i < width; i++)
            out[i] = x[i] * scale * (weights ? weights[i] : 1);
    }
}

static void normalise_heads(const pass *p, td_role role, size_t heads, double *x)
{
    normalise_runs(p, weights_of(p, role)->values, heads, weights_of(p, role)->cols, x, x);
}

static void normalise(const pass *p, td_role role, const double *x, double *out)
{
    normalise_runs(p, weights_of(p, role)->values, 1, p->spec->width, x, out);
}

static void project_by(const pass *p, td_role role, size_t expert, const double *x, double *out)
{
    const conform_weights *w = weights_of(p, role);
    for (size_t i = 0, row = expert * w->rows; i < w->rows; i++, row++) {
        double sum = w->biases ? w->biases[row] : 0;
        for (size_t col = 0; col < w->cols; col++)
            sum += w->values[row * w->cols + col] * x[col];
        out[i] = sum;
    }
}

static void project(const pass *p, td_role role, const double *x, double *out)
{
    project_by(p, role, 0, x, out);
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

static void rotate(const pass *p, size_t heads, double *x)
{
    if (p->layer->attention.rope == TD_NO_ROPE)
        return;
    const td_rope *rope = &p->spec->ropes[p->layer->attention.rope];
    const size_t pairs = rope->rotated_dim / 2;
    for (size_t head = 0; head < heads; head++, x += p->layer->attention.heads.dim) {
        for (size_t i = 0; i < pairs; i++) {
            double angle = (double)p->position * pow(CONFORM_ROPE_BASE, -(double)i / (double)pairs);
            size_t a = rope->split_halves ? i : 2 * i, b = rope->split_halves ? i + pairs : a + 1;
            double first = x[a], second = x[b];
            x[a] = first * cos(angle) - second * sin(angle);
            x[b] = first * sin(angle) + second * cos(angle);
        }
    }
}

static double score_scale(const pass *p)
{
    const td_attention_spec *how = &p->layer->attention;
    if (how->rope == TD_NO_ROPE || !p->spec->ropes[how->rope].query_period)
        return how->scale;
    const td_rope *rope = &p->spec->ropes[how->rope];
    return how->scale *
           (1 + rope->query_growth * log1p(floor((double)p->position / rope->query_period)));
}

static void remember(const pass *p, const double *x)
{
    const td_attention_spec *how = &p->layer->attention;
    const size_t newest = p->position * how->heads.kv_count * how->heads.dim;
    double *key = p->sequence->layers[p->index].keys + newest;
    double *value = p->sequence->layers[p->index].values + newest;
    project(p, TD_ROLE_K, x, key);
    project(p, how->source == TD_KV_FROM_KEYS ? TD_ROLE_K : TD_ROLE_V, x, value);
    if (how->has_qk_norms)
        normalise_heads(p, TD_ROLE_K_NORM, how->heads.kv_count, key);
    if (how->normalises_values)
        normalise_runs(p, NULL, how->heads.kv_count, how->heads.dim, value, value);
    rotate(p, how->heads.kv_count, key);
}

/* A sink is one more score in the softmax. */
static void attend(const pass *p, const double *x, double *out)
{
    const td_attention_spec *how = &p->layer->attention;
    const bool borrows = how->source == TD_KV_BORROWED;
    const conform_memory *memory = &p->sequence->layers[borrows ? how->lender : p->index];
    const size_t dim = how->heads.dim, pitch = how->heads.kv_count * dim, end = p->position + 1;
    const size_t first = how->window && end > how->window ? end - how->window : 0;
    vector q = {0}, scores = {0}, mixed = {0}, gates = {0};
    if (!borrows)
        remember(p, x);
    project(p, TD_ROLE_Q, x, q);
    if (how->has_qk_norms)
        normalise_heads(p, TD_ROLE_Q_NORM, how->heads.count, q);
    rotate(p, how->heads.count, q);

    const double scale = score_scale(p);
    for (size_t head = 0; head < how->heads.count; head++) {
        size_t kv = head / (how->heads.count / how->heads.kv_count) * dim;
        for (size_t t = first; t < end; t++)
            scores[t] = scale * dot(q + head * dim, memory->keys + t * pitch + kv, dim);
        scores[end] = how->has_sinks ? weights_of(p, TD_ROLE_SINKS)->values[head] : -INFINITY;
        log_softmax(scores + first, end + 1 - first);
        for (size_t t = first; t < end; t++)
            add_scaled(mixed + head * dim, exp(scores[t]), memory->values + t * pitch + kv, dim);
    }
    project(p, TD_ROLE_ATTENTION_GATE, x, gates);
    for (size_t i = 0; how->has_gate && i < how->heads.count * dim; i++)
        mixed[i] *= td_sigmoid_f64(gates[i]);
    project(p, TD_ROLE_MIXER_OUT, mixed, out);
}

/* In place. */
static void convolve(const pass *p, double *x)
{
    const conform_weights *w = weights_of(p, TD_ROLE_CONV);
    const size_t channels = w->rows, taps = w->cols;
    double *inputs = p->sequence->layers[p->index].conv_inputs;
    for (size_t c = 0; c < channels; c++) {
        inputs[p->position * channels + c] = x[c];
        x[c] = 0;
        for (size_t back = 0; back < taps && back <= p->position; back++)
            x[c] +=
                w->values[(c + 1) * taps - 1 - back] * inputs[(p->position - back) * channels + c];
    }
}

static void mix_by_short_conv(const pass *p, const double *x, double *out)
{
    const size_t width = p->spec->width;
    vector projected = {0}, mixed = {0};
    project(p, TD_ROLE_CONV_IN, x, projected);
    for (size_t i = 0; i < width; i++)
        mixed[i] = projected[i] * projected[2 * width + i];
    convolve(p, mixed);
    for (size_t i = 0; i < width; i++)
        mixed[i] *= projected[width + i];
    project(p, TD_ROLE_RECURRENT_OUT, mixed, out);
}

/* A state is kept by columns here. */
static void apply_delta_rule(const pass *p, size_t head, const double *qkv, double beta,
                             double alpha, double *out)
{
    const td_delta_heads heads = p->layer->recurrent.heads;
    const size_t dim = heads.key_dim, keys = heads.key_count * dim;
    const size_t key_head =
        heads.is_tiled ? head % heads.key_count : head * heads.key_count / heads.value_count;
    const double *q = qkv + key_head * dim, *k = q + keys;
    const double q_scale = 1 / sqrt((dot(q, q, dim) + TD_DELTA_EPSILON) * (double)dim);
    const double k_scale = 1 / sqrt(dot(k, k, dim) + TD_DELTA_EPSILON);
    const double decay = pow(1 + exp(alpha + weights_of(p, TD_ROLE_DELTA_BIASES)->values[head]),
                             weights_of(p, TD_ROLE_DELTA_RATES)->values[head]);
    const conform_memory *memory = &p->sequence->layers[p->index];
    double term_squares = 0, out_squares = 0;
    for (size_t col = head * heads.value_dim; col < (head + 1) * heads.value_dim; col++) {
        const double *before = memory->states[p->position % 2] + col * dim;
        double *after = memory->states[(p->position + 1) % 2] + col * dim;
        for (size_t i = 0; i < dim; i++)
            after[i] = decay * before[i];
        double surprise = qkv[2 * keys + col] - k_scale * dot(k, after, dim);
        add_scaled(after, td_sigmoid_f64(beta) * surprise * k_scale, k, dim);
        out[col] = q_scale * dot(q, after, dim);
        for (size_t i = 0; i < dim; i++)
            term_squares += pow(q_scale * q[i] * after[i], 2);
        out_squares += out[col] * out[col];
    }
    p->sequence->cancellation = fmax(p->sequence->cancellation, sqrt(term_squares / out_squares));
}

static void mix_by_delta_net(const pass *p, const double *x, double *out)
{
    const td_delta_heads heads = p->layer->recurrent.heads;
    const size_t keys = (size_t)heads.key_count * heads.key_dim;
    const size_t values = (size_t)heads.value_count * heads.value_dim;
    vector qkv = {0}, gates = {0}, betas = {0}, alphas = {0}, mixed = {0};
    project(p, TD_ROLE_DELTA_Q, x, qkv);
    project(p, TD_ROLE_DELTA_K, x, qkv + keys);
    project(p, TD_ROLE_DELTA_V, x, qkv + 2 * keys);
    project(p, TD_ROLE_DELTA_GATE, x, gates);
    project(p, TD_ROLE_DELTA_BETA, x, betas);
    project(p, TD_ROLE_DELTA_ALPHA, x, alphas);
    convolve(p, qkv);
    for (size_t i = 0; i < 2 * keys + values; i++)
        qkv[i] *= td_sigmoid_f64(qkv[i]);
    for (size_t head = 0; head < heads.value_count; head++)
        apply_delta_rule(p, head, qkv, betas[head], alphas[head], mixed);
    normalise_heads(p, TD_ROLE_DELTA_NORM, heads.value_count, mixed);
    for (size_t i = 0; i < values; i++)
        mixed[i] *= gates[i] * td_sigmoid_f64(gates[i]);
    project(p, TD_ROLE_RECURRENT_OUT, mixed, out);
}

static double apply_gate(td_gate kind, double gate, double up)
{
    if (kind == TD_GATE_CLAMPED) {
        gate = fmin(gate, TD_CLAMPED_GATE_LIMIT);
        up = fmax(fmin(up, TD_CLAMPED_GATE_LIMIT), -TD_CLAMPED_GATE_LIMIT);
        return gate * td_sigmoid_f64(TD_CLAMPED_GATE_SLOPE * gate) * (up + 1);
    }
    return up * (kind == TD_GATE_GELU ? td_gelu_f64(gate) : gate * td_sigmoid_f64(gate));
}

/* The roles of the up and down projections follow `gate_role`. */
static void add_ffn(const pass *p, td_role gate_role, size_t expert, double weight, const double *x,
                    double *sum)
{
    vector gate = {0}, up = {0}, out = {0};
    project_by(p, gate_role, expert, x, gate);
    project_by(p, gate_role + 1, expert, x, up);
    for (size_t i = 0; i < weights_of(p, gate_role)->rows; i++)
        up[i] = apply_gate(p->layer->ffn.gate, gate[i], up[i]);
    project_by(p, gate_role + 2, expert, up, out);
    add_scaled(sum, weight, out, p->spec->width);
}

/* The picks' weights are renormalised, and there are no groups. Only a sigmoid has biases. */
static void add_experts(const pass *p, const double *router_input, const double *x, double *sum)
{
    const td_experts *experts = &p->layer->ffn.experts;
    const float *biases = weights_of(p, TD_ROLE_CHOICE_BIASES)->values;
    const float *scales = weights_of(p, TD_ROLE_EXPERT_SCALES)->values;
    vector keys = {0}, scores = {0}, picked_keys = {0};
    size_t picks[CONFORM_MAX_WIDTH] = {0};
    project(p, TD_ROLE_ROUTER, router_input, keys);
    for (size_t e = 0; e < experts->count; e++) {
        scores[e] = experts->uses_sigmoid ? td_sigmoid_f64(keys[e]) : exp(keys[e]);
        if (biases) /* a key then moves no faster than its logit */
            keys[e] = 4 * (scores[e] + biases[e]);
    }
    for (size_t i = 0; i <= experts->picks; i++) {
        for (size_t e = 0; e < experts->count; e++)
            picks[i] = keys[e] > keys[picks[i]] ? e : picks[i];
        picked_keys[i] = keys[picks[i]];
        keys[picks[i]] = -INFINITY;
    }
    p->sequence->route_margin = fmin(p->sequence->route_margin,
                                     picked_keys[experts->picks - 1] - picked_keys[experts->picks]);
    double total = 0, scale = experts->scale != 0 ? experts->scale : 1;
    for (size_t i = 0; i < experts->picks; i++)
        total += scores[picks[i]];
    for (const size_t *e = picks; e < picks + experts->picks; e++)
        add_ffn(p, TD_ROLE_EXPERT_GATE, *e, scores[*e] / total * scale * (scales ? scales[*e] : 1),
                x, sum);
}

/* `out` starts as zeros. */
static void run_ffn(const pass *p, const double *residual, double *out)
{
    const td_experts *experts = &p->layer->ffn.experts;
    const size_t width = p->spec->width;
    vector x = {0}, router_input = {0}, chosen = {0};
    normalise(p, TD_ROLE_FFN_NORM, residual, x);
    if (td_runs_dense_ffn(&p->layer->ffn))
        add_ffn(p, TD_ROLE_GATE, 0, 1, x, out);
    if (experts->shared_width) {
        double logit = 0;
        project(p, TD_ROLE_SHARED_LOGIT, x, &logit);
        add_ffn(p, TD_ROLE_SHARED_GATE, 0, experts->weighs_shared ? td_sigmoid_f64(logit) : 1, x,
                out);
    }
    if (experts->is_beside_dense) {
        normalise(p, TD_ROLE_DENSE_POST_NORM, out, out);
        normalise(p, TD_ROLE_ROUTER_NORM, residual, x);
        add_scaled(router_input, 1 / sqrt((double)width), x, width);
        normalise(p, TD_ROLE_EXPERTS_NORM, residual, x);
        add_experts(p, router_input, x, chosen);
        normalise(p, TD_ROLE_EXPERTS_POST_NORM, chosen, chosen);
        add_scaled(out, 1, chosen, width);
    } else if (experts->count) {
        add_experts(p, x, x, out);
    }
}

/* By way of the norm, if the layer has it. */
static void add_branch(const pass *p, td_role post_norm, double *result, double *residual)
{
    if (weights_of(p, post_norm)->values)
        normalise(p, post_norm, result, result);
    add_scaled(residual, 1, result, p->spec->width);
}

static void run_layer(const pass *p, const double *layer_input, double *residual)
{
    static void (*const mixers[])(const pass *, const double *,
                                  double *) = {[TD_MIXER_ATTENTION] = attend,
                                               [TD_MIXER_DELTA_NET] = mix_by_delta_net,
                                               [TD_MIXER_SHORT_CONV] = mix_by_short_conv};
    vector x = {0}, mixed = {0}, fed = {0}, gated = {0};
    normalise(p, TD_ROLE_MIXER_NORM, residual, x);
    mixers[p->layer->mixer](p, x, mixed);
    add_branch(p, TD_ROLE_MIXER_POST_NORM, mixed, residual);
    run_ffn(p, residual, fed);
    add_branch(p, TD_ROLE_FFN_POST_NORM, fed, residual);
    if (p->spec->table_width) {
        td_gate kind = p->layer->ffn.gate == TD_GATE_GELU ? TD_GATE_GELU : TD_GATE_SILU;
        project(p, TD_ROLE_TABLE_GATE, residual, gated);
        for (size_t i = 0; i < p->spec->table_width; i++)
            gated[i] = apply_gate(kind, gated[i], layer_input[i]);
        project(p, TD_ROLE_TABLE_OUT, gated, x);
        add_branch(p, TD_ROLE_TABLE_POST_NORM, x, residual);
    }
    for (size_t i = 0; p->layer->has_factor && i < p->spec->width; i++)
        residual[i] *= *weights_of(p, TD_ROLE_FACTOR)->values;
}

/* Gives the residual, and each layer's own embedding. */
static void embed(const pass *p, size_t token, double *residual, double *layer_inputs)
{
    const td_spec *spec = p->spec;
    const float *row = weights_of(p, TD_ROLE_EMBEDDING)->values + token * spec->width;
    for (size_t i = 0; i < spec->width; i++)
        residual[i] = (double)row[i] * spec->embedding_scale;
    if (!spec->table_width)
        return;
    const conform_weights *table = weights_of(p, TD_ROLE_TABLE);
    project(p, TD_ROLE_TABLE_PROJECTION, residual, layer_inputs);
    for (size_t i = 0; i < table->cols; i++)
        layer_inputs[i] /= sqrt(spec->width);
    normalise_heads(p, TD_ROLE_TABLE_NORM, spec->layer_count, layer_inputs);
    for (size_t i = 0; i < table->cols; i++) {
        double looked_up = table->values[token * table->cols + i] * sqrt(spec->table_width);
        layer_inputs[i] = (layer_inputs[i] + looked_up) / sqrt(2);
    }
}

void conform_sequence_add(conform_sequence *sequence, uint32_t token)
{
    const td_spec *spec = &sequence->net->spec;
    pass p = {sequence, spec, .position = sequence->length++};
    vector residual = {0}, layer_inputs = {0};
    sequence->route_margin = INFINITY;
    sequence->cancellation = 0;
    embed(&p, token, residual, layer_inputs);
    for (; p.index < spec->layer_count; p.index++) {
        p.layer = &spec->layers[p.index];
        run_layer(&p, layer_inputs + p.index * spec->table_width, residual);
    }
    double *logits = sequence->logprobs;
    normalise(&p, TD_ROLE_OUTPUT_NORM, residual, residual);
    project(&p, TD_ROLE_OUTPUT, residual, logits);
    for (size_t i = 0; spec->logit_cap != 0 && i < spec->vocab; i++)
        logits[i] = spec->logit_cap * tanh(logits[i] / spec->logit_cap);
    log_softmax(logits, spec->vocab);
}
