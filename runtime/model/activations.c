#include "model/activations.h"

typedef struct lister {
    unsigned duties;
    td_span **spans;
    size_t count;
} lister;

static void add_span(lister *l, unsigned users, td_span *span, uint64_t bytes)
{
    if (!(l->duties & users) || !bytes)
        return;
    span->size = bytes;
    l->spans[l->count++] = span;
}

static void add_rows(lister *l, unsigned users, td_rows *rows, uint64_t count, uint32_t width)
{
    rows->stride = TD_ROUND_UP(width, 4);
    add_span(l, users, &rows->span, count * rows->stride * sizeof(float));
}

/* A mixture states one even if none of its layers is dense. */
static uint32_t used_ffn_width(const td_spec *spec)
{
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        if (!spec->layers[layer].has_experts)
            return spec->ffn_width;
    }
    return 0;
}

static uint64_t scratch_bytes(const td_spec *spec, unsigned duties, uint32_t rows, uint32_t samples)
{
    uint32_t widest = TD_MAX(used_ffn_width(spec), spec->heads.count * spec->heads.dim);
    const struct {
        unsigned users;
        uint64_t bytes;
    } needs[] = {
        {TD_DUTY_DENSE, td_matmul_scratch_bytes(rows, widest)},
        {TD_DUTY_DENSE | TD_DUTY_EXPERTS, td_matmul_scratch_bytes(rows, spec->width)},
        {TD_DUTY_EXPERTS, td_matmul_scratch_bytes(rows * spec->experts.picks, spec->experts.width)},
        {TD_DUTY_ATTENTION, td_attention_scratch_bytes(rows, spec->heads)},
        {TD_DUTY_HEAD, td_matmul_scratch_bytes(samples, spec->width)},
    };
    uint64_t most = 0;
    for (size_t i = 0; i < TD_COUNT(needs); i++)
        most = TD_MAX(most, needs[i].users & duties ? needs[i].bytes : 0);
    return most;
}

size_t td_activations_list(const td_spec *spec, unsigned duties, uint32_t rows, uint32_t samples,
                           td_activations *at, td_span *spans[TD_MAX_ACTIVATIONS])
{
    const unsigned dense = TD_DUTY_DENSE, attention = TD_DUTY_ATTENTION, experts = TD_DUTY_EXPERTS,
                   head = TD_DUTY_HEAD;
    uint64_t picks = (uint64_t)rows * spec->experts.picks;
    lister l = {spec->experts.count ? duties : duties & ~experts, spans, 0};

    add_rows(&l, dense, &at->residual, rows, spec->width);
    add_rows(&l, dense | experts | head, &at->normed, rows, spec->width);
    add_rows(&l, dense | experts | head, &at->delta, TD_MAX(rows, samples), spec->width);
    add_rows(&l, dense, &at->hidden, rows, used_ffn_width(spec));
    add_rows(&l, dense | attention, &at->qkv, rows, td_qkv_floats(spec));
    add_rows(&l, attention, &at->queries, rows, spec->heads.count * spec->heads.dim);
    add_rows(&l, dense | attention, &at->attended, rows, td_partial_floats(spec->heads));
    add_rows(&l, dense | experts, &at->scores, rows, spec->experts.count);
    add_rows(&l, experts, &at->expert_hidden, picks, spec->experts.width);
    add_rows(&l, experts, &at->expert_out, picks, spec->width);
    add_span(&l, experts, &at->expert_map, picks * sizeof(uint32_t));
    add_span(&l, experts, &at->expert_weights, picks * sizeof(float));
    add_rows(&l, head, &at->logits, samples, spec->vocab);
    add_span(&l, TD_DUTY_ALL, &at->scratch, scratch_bytes(spec, l.duties, rows, samples));
    add_span(&l, dense | head, &at->slots, samples * sizeof(uint32_t));
    return l.count;
}
