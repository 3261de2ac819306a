#include "model/activations.h"

/* The results of those roles from `first` to `last` that the layer has, side by side. */
static uint32_t rows_of_roles(const td_spec *spec, uint32_t layer, td_role first, td_role last)
{
    uint32_t rows = 0;
    for (td_role role = first; role <= last; role++) {
        if (td_role_exists(spec, role, layer))
            rows += td_shape_of(spec, role, layer).rows.size;
    }
    return rows;
}

static uint32_t largest(uint32_t a, uint32_t b, uint32_t c)
{
    return TD_MAX(TD_MAX(a, b), c);
}

static uint32_t rows_of(const td_spec *spec, uint32_t layer, td_role role)
{
    return rows_of_roles(spec, layer, role, role);
}

uint32_t td_activation_width(const td_spec *spec, uint32_t layer, td_activation activation)
{
    const td_layer_spec *own = &spec->layers[layer];
    uint32_t table_row = spec->table_width * spec->layer_count;
    switch (activation) {
    case TD_ACT_RESIDUAL:
    case TD_ACT_NORMED:
    case TD_ACT_DELTA:
    case TD_ACT_DENSE_OUT:
    case TD_ACT_GIVEN:
    case TD_ACT_EXPERT_OUT:
        return spec->width;
    case TD_ACT_JOINED:
        return 2 * spec->width;
    case TD_ACT_HIDDEN:
        return largest(rows_of(spec, layer, TD_ROLE_UP), own->ffn.experts.shared_width,
                       spec->table_width);
    case TD_ACT_QKV:
        return rows_of_roles(spec, layer, TD_ROLE_Q, TD_ROLE_V);
    case TD_ACT_QUERIES:
        return rows_of(spec, layer, TD_ROLE_Q);
    case TD_ACT_ATTENDED:
        return td_attends(own) ? td_partial_floats(own->attention.heads) : 0;
    case TD_ACT_GATES: /* a mixer has only one of the first two */
        return largest(rows_of(spec, layer, TD_ROLE_ATTENTION_GATE) +
                           rows_of_roles(spec, layer, TD_ROLE_DELTA_GATE, TD_ROLE_DELTA_ALPHA),
                       rows_of(spec, layer, TD_ROLE_SHARED_LOGIT), spec->table_width);
    case TD_ACT_PROJECTED:
        return largest(td_conv_channels(spec, layer), rows_of(spec, layer, TD_ROLE_CONV_IN),
                       table_row);
    case TD_ACT_CONVOLVED:
        return td_conv_channels(spec, layer);
    case TD_ACT_RECALLED:
    case TD_ACT_MIXED:
        return td_attends(own) ? 0 : td_shape_of(spec, TD_ROLE_RECURRENT_OUT, layer).cols.size;
    case TD_ACT_LOOKED_UP:
    case TD_ACT_LAYER_INPUTS:
        return table_row;
    case TD_ACT_ROUTER_LOGITS:
        return own->ffn.experts.count;
    case TD_ACT_EXPERT_HIDDEN:
        return own->ffn.experts.width;
    case TD_ACT_LOGITS:
        return spec->vocab;
    case TD_ACT_NONE:
    case TD_ACTIVATIONS:
        break;
    }
    return 0;
}

td_activations td_activations_of(const td_spec *spec)
{
    td_activations at = {0};
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
            uint32_t width = td_activation_width(spec, layer, a);
            at.rows[a].stride = TD_MAX(at.rows[a].stride, TD_ROUND_UP(width, 4));
        }
    }
    return at;
}

static uint64_t rows_bytes(const td_activations *at, td_activation activation, uint32_t count)
{
    return (uint64_t)count * at->rows[activation].stride * sizeof(float);
}

static void grow(td_span *span, uint64_t bytes)
{
    span->size = TD_MAX(span->size, bytes);
}

void td_activations_fit(td_activations *at, const td_spec *spec, const td_segment *segment,
                        uint32_t rows, uint32_t slots)
{
    const td_layer_spec *layer = &spec->layers[segment->layer];
    uint32_t picks = rows * layer->ffn.experts.picks, counts[TD_ACTIVATIONS];
    for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
        if (a == TD_ACT_EXPERT_HIDDEN || a == TD_ACT_EXPERT_OUT)
            counts[a] = picks;
        else if (a == TD_ACT_LOGITS)
            counts[a] = slots;
        else if (a == TD_ACT_JOINED) /* its right half is bound as rows of their own */
            counts[a] = rows + 1;
        else
            counts[a] = rows;
        if (segment->uses & td_activation_bit(a))
            grow(&at->rows[a].span, rows_bytes(at, a, counts[a]));
    }

    for (const td_node *node = segment->nodes; node < segment->nodes + segment->node_count;
         node++) {
        if (node->op == TD_OP_MATMUL) {
            uint32_t inputs = segment->kind == TD_SEGMENT_HEAD ? slots : counts[node->in];
            uint32_t cols = td_shape_of(spec, node->first_role, segment->layer).cols.size;
            uint64_t sort = segment->kind == TD_SEGMENT_EXPERTS ? td_matmul_sort_bytes(picks) : 0;
            grow(&at->scratch, td_matmul_scratch_bytes(inputs, cols) + sort);
        } else if (node->op == TD_OP_ATTENTION) {
            grow(&at->scratch, td_attention_scratch_bytes(rows, layer->attention.heads));
            grow(&at->arrivals, td_arrivals_bytes(rows, layer->attention.heads));
        } else if (node->op == TD_OP_ROUTE) {
            grow(&at->expert_map, picks * sizeof(uint32_t));
            grow(&at->expert_weights, picks * sizeof(float));
        } else if (node->op == TD_OP_EMBED || node->op == TD_OP_SAMPLE) {
            grow(&at->slots, 2 * sizeof(uint32_t) * slots);
        }
        if (node->op == TD_OP_SAMPLE)
            grow(&at->scratch, td_sample_scratch_bytes(slots, spec->vocab));
    }
}

size_t td_activations_spans(td_activations *at, td_span *spans[TD_ACTIVATION_SPANS])
{
    td_span *others[] = {&at->expert_map, &at->expert_weights, &at->scratch, &at->arrivals,
                         &at->slots};
    size_t count = 0;
    for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
        if (at->rows[a].span.size)
            spans[count++] = &at->rows[a].span;
    }
    for (size_t i = 0; i < TD_COUNT(others); i++) {
        if (others[i]->size)
            spans[count++] = others[i];
    }
    return count;
}

uint64_t td_packed_bytes(const td_activations *at, td_activation_set set, uint32_t count)
{
    uint64_t bytes = 0;
    for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
        if (set & td_activation_bit(a))
            bytes += TD_ROUND_UP(rows_bytes(at, a, count), TD_SPAN_ALIGN);
    }
    return bytes;
}

td_rows td_packed_rows(const td_activations *at, td_activation_set set, uint32_t count,
                       td_span span, td_activation activation)
{
    td_activation_set before = set & (td_activation_bit(activation) - 1);
    return (td_rows){
        td_subspan(span, td_packed_bytes(at, before, count), rows_bytes(at, activation, count)),
        at->rows[activation].stride};
}
