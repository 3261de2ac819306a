#include "exec/ops.h"

#include <assert.h>
#include <math.h>

static const td_spec *spec_of(const td_op_list *list)
{
    return &list->weights->model->spec;
}

void td_add_op(td_op_list *list, td_op op)
{
    op.table = list->table;
    op.max_rows = list->max_rows;
    op.scratch = list->at->scratch;
    if (!td_bytes_append(&list->ops, &op, sizeof(op)))
        list->failed = true;
}

td_op td_move_rows_op(td_rows from, td_rows to, uint32_t width, td_list_id rows)
{
    return (td_op){TD_OP_MOVE_ROWS, .list = rows, .in = from, .out = to, .move = {width}};
}

/* Absent if the layer has no such role. */
static td_span vector_of(const td_op_list *list, td_role role, uint32_t layer)
{
    return td_weights_find(list->weights, role, layer)->vector;
}

static td_embed_op embed_of(const td_op_list *list, td_role role)
{
    const td_spec *spec = spec_of(list);
    float scale = role == TD_ROLE_TABLE ? sqrtf((float)spec->table_width) : spec->embedding_scale;
    return (td_embed_op){&td_weights_find(list->weights, role, 0)->matrix, list->at->slots, scale};
}

static td_norm_op norm_of(const td_op_list *list, const td_node *node, uint32_t layer)
{
    const td_spec *spec = spec_of(list);
    td_role role = node->first_role;
    td_norm_op norm = {.delta = list->at->rows[node->second_in],
                       .weight = vector_of(list, role, layer),
                       .width = td_shape_of(spec, role, layer).cols.size,
                       .epsilon = spec->epsilon};
    if (role == TD_ROLE_DELTA_NORM)
        norm.heads = spec->layers[layer].recurrent.heads.value_count;
    if (role == TD_ROLE_TABLE_NORM) {
        /* The model divides this input by sqrt(width), which matters only against the epsilon. */
        norm.heads = spec->layer_count;
        norm.epsilon *= (float)spec->width;
    }
    return norm;
}

static td_layer_norm_op layer_norm_of(const td_op_list *list, const td_node *node, uint32_t layer)
{
    return (td_layer_norm_op){.delta = list->at->rows[node->second_in],
                              .weight = vector_of(list, node->first_role, layer),
                              .shift = vector_of(list, node->last_role, layer),
                              .width = spec_of(list)->width,
                              .epsilon = spec_of(list)->epsilon};
}

/* Its parts are the node's roles. */
static td_matmul_op matmul_of(const td_op_list *list, const td_node *node, uint32_t layer)
{
    const td_ffn_spec *ffn = &spec_of(list)->layers[layer].ffn;
    td_role first = node->first_role;
    td_matmul_op matmul = {0};
    if (first == TD_ROLE_GATE || first == TD_ROLE_SHARED_GATE || first == TD_ROLE_EXPERT_GATE)
        matmul.gate = ffn->gate;
    if (td_role_is_expert(first)) {
        matmul.expert_map = list->at->expert_map;
        matmul.picks = list->rows_are_picks ? 1 : ffn->experts.picks;
        matmul.input_per_pick = first == TD_ROLE_EXPERT_DOWN;
    }
    for (td_role role = first; role <= node->last_role; role++, matmul.part_count++) {
        const td_weight *weight = td_weights_find(list->weights, role, layer);
        matmul.parts[matmul.part_count].matrix = &weight->matrix;
        matmul.parts[matmul.part_count].bias = weight->vector;
    }
    return matmul;
}

static td_rope_kv_op rope_kv_of(const td_op_list *list, uint32_t layer)
{
    const td_spec *spec = spec_of(list);
    const td_attention_spec *attention = &spec->layers[layer].attention;
    td_rope_kv_op rope = {
        .heads = attention->heads,
        .pages = *list->pages,
        .norm_weights = vector_of(list, TD_ROLE_Q_NORM, layer),
        .epsilon = spec->epsilon,
        .source = attention->source,
        .normalises_values = attention->normalises_values,
    };
    assert(attention->has_qk_norms == (rope.norm_weights.buffer != NULL));
    if (attention->rope != TD_NO_ROPE) {
        rope.rotated_dim = spec->ropes[attention->rope].rotated_dim;
        rope.split_halves = spec->ropes[attention->rope].split_halves;
        rope.scales_queries = spec->ropes[attention->rope].query_period > 0;
    }
    return rope;
}

static td_route_op route_of(const td_op_list *list, uint32_t layer)
{
    const td_experts *experts = &spec_of(list)->layers[layer].ffn.experts;
    return (td_route_op){
        .experts = experts->count,
        .picks = experts->picks,
        .renormalise = experts->renormalise,
        .expert_map = list->at->expert_map,
        .weights = list->at->expert_weights,
        .uses_sigmoid = experts->uses_sigmoid,
        .choice_biases = vector_of(list, TD_ROLE_CHOICE_BIASES, layer),
        .groups = experts->groups,
        .group_picks = experts->group_picks,
        .scale = experts->scale,
        .expert_scales = vector_of(list, TD_ROLE_EXPERT_SCALES, layer),
    };
}

static td_conv_op conv_of(const td_op_list *list, uint32_t layer)
{
    const td_spec *spec = spec_of(list);
    return (td_conv_op){
        .states = {*list->states, td_state_floats(spec, layer), .first = 0},
        .max_records = TD_MIN(list->max_requests, list->max_rows),
        .channels = td_conv_channels(spec, layer),
        .taps = spec->layers[layer].recurrent.taps,
        .weights = vector_of(list, TD_ROLE_CONV, layer),
        .has_silu = spec->layers[layer].mixer == TD_MIXER_DELTA_NET,
    };
}

/* Its part of a state follows the convolution's, and its gates follow those of the output. */
static td_delta_rule_op delta_rule_of(const td_op_list *list, const td_node *node, uint32_t layer)
{
    td_delta_heads heads = spec_of(list)->layers[layer].recurrent.heads;
    td_conv_op conv = conv_of(list, layer);
    conv.states.first = td_conv_state_floats(conv.channels, conv.taps);
    return (td_delta_rule_op){
        .states = conv.states,
        .max_records = conv.max_records,
        .heads = heads,
        .gates = list->at->rows[node->second_in],
        .betas_first = heads.value_count * heads.value_dim,
        .rates = vector_of(list, TD_ROLE_DELTA_RATES, layer),
        .biases = vector_of(list, TD_ROLE_DELTA_BIASES, layer),
    };
}

/* Which of the table's lists has the node's rows. */
static uint32_t rows_of(const td_op_list *list, const td_segment *segment, const td_node *node)
{
    if (node->first_role == TD_ROLE_POSITIONS)
        return TD_LIST_POSITIONS;
    if (node->first_role == TD_ROLE_TOKEN_TYPES)
        return TD_LIST_TYPES;
    if (node->op == TD_OP_EMBED)
        return TD_LIST_EMBED;
    if (node->op == TD_OP_CONV || node->op == TD_OP_DELTA_RULE)
        return TD_LIST_STATE;
    if (segment->kind == TD_SEGMENT_ATTENTION)
        return list->kv_list;
    if (segment->kind == TD_SEGMENT_HEAD)
        return node->op == TD_OP_MOVE_ROWS ? TD_LIST_GATHER : TD_LIST_SAMPLE;
    return list->is_tail ? TD_LIST_TAIL_ROWS : TD_LIST_ROWS;
}

static td_op op_of(const td_op_list *list, const td_segment *segment, const td_node *node)
{
    const td_spec *spec = spec_of(list);
    const td_activations *at = list->at;
    uint32_t layer = segment->layer;
    const td_attention_spec *attention = &spec->layers[layer].attention;
    td_op op = {.kind = node->op,
                .list = rows_of(list, segment, node),
                .in = at->rows[node->in],
                .out = at->rows[node->out]};
    uint64_t skipped = node->out_first * sizeof(float);
    op.out.span = td_subspan(op.out.span, skipped, op.out.span.size - skipped);
    switch (node->op) {
    case TD_OP_EMBED:
        op.embed = embed_of(list, node->first_role);
        break;
    case TD_OP_NORM:
        op.norm = norm_of(list, node, layer);
        break;
    case TD_OP_LAYER_NORM:
        op.layer_norm = layer_norm_of(list, node, layer);
        break;
    case TD_OP_ELEMENTWISE:
        op.elementwise = (td_elementwise_op){node->formula, at->rows[node->second_in],
                                             vector_of(list, node->first_role, layer)};
        break;
    case TD_OP_MATMUL:
        op.matmul = matmul_of(list, node, layer);
        break;
    case TD_OP_ROPE_KV:
        op.rope_kv = rope_kv_of(list, layer);
        break;
    case TD_OP_ATTENTION:
        op.attention = (td_attention_op){attention->heads, *list->pages, attention->scale,
                                         list->max_tokens, .max_decodes = list->max_decodes};
        if (list->has_lone_rows)
            op.attention.arrivals = at->arrivals;
        break;
    case TD_OP_SINK:
        op.sink = (td_sink_op){attention->heads, vector_of(list, node->first_role, layer)};
        break;
    case TD_OP_CONV:
        op.conv = conv_of(list, layer);
        break;
    case TD_OP_DELTA_RULE:
        op.delta_rule = delta_rule_of(list, node, layer);
        break;
    case TD_OP_ROUTE:
        op.route = route_of(list, layer);
        break;
    case TD_OP_COMBINE:
        op.combine =
            (td_combine_op){at->expert_weights, spec->layers[layer].ffn.experts.picks, spec->width};
        break;
    case TD_OP_MOVE_ROWS:
        op.move = (td_move_op){op.in.stride};
        break;
    case TD_OP_SAMPLE:
        op.sample = (td_sample_op){spec->vocab, at->slots, .tokens = list->tokens};
        break;
    case TD_OP_MERGE: /* only the executor knows where attention is split */
    case TD_OP_KINDS:
        assert(false);
    }
    return op;
}

void td_add_nodes(td_op_list *list, const td_segment *segment, uint32_t first, uint32_t end)
{
    for (uint32_t i = first; i < end; i++)
        td_add_op(list, op_of(list, segment, &segment->nodes[i]));
}

void td_add_segment(td_op_list *list, const td_segment *segment)
{
    td_add_nodes(list, segment, 0, segment->node_count);
}
