#include "exec/ops.h"

#include <assert.h>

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

/* Its parts are the node's roles. */
static td_matmul_op matmul_of(const td_op_list *list, const td_node *node, uint32_t layer)
{
    const td_ffn_spec *ffn = &spec_of(list)->layers[layer].ffn;
    td_matmul_op matmul = {0};
    if (node->first_role == TD_ROLE_GATE || node->first_role == TD_ROLE_EXPERT_GATE)
        matmul.gate = ffn->gate;
    if (td_role_is_expert(node->first_role)) {
        matmul.expert_map = list->at->expert_map;
        matmul.picks = ffn->experts.picks;
        matmul.input_per_pick = node->first_role == TD_ROLE_EXPERT_DOWN;
    }
    for (td_role role = node->first_role; role <= node->last_role; role++, matmul.part_count++) {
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
        .norm_weights = td_weights_find(list->weights, TD_ROLE_Q_NORM, layer)->vector,
        .epsilon = spec->epsilon,
    };
    assert(attention->has_qk_norms == (rope.norm_weights.buffer != NULL));
    if (attention->rope != TD_NO_ROPE) {
        rope.rotated_dim = spec->ropes[attention->rope].rotated_dim;
        rope.split_halves = spec->ropes[attention->rope].split_halves;
    }
    return rope;
}

/* Which of the table's lists has the node's rows. */
static uint32_t rows_of(const td_op_list *list, const td_segment *segment, const td_node *node)
{
    switch (segment->kind) {
    case TD_SEGMENT_EMBED:
        return TD_LIST_EMBED;
    case TD_SEGMENT_ATTENTION:
        return list->kv_list;
    case TD_SEGMENT_HEAD:
        return node->op == TD_OP_MOVE_ROWS ? TD_LIST_GATHER : TD_LIST_SAMPLE;
    default:
        return TD_LIST_ROWS;
    }
}

static td_op op_of(const td_op_list *list, const td_segment *segment, const td_node *node)
{
    const td_spec *spec = spec_of(list);
    const td_activations *at = list->at;
    const td_attention_spec *attention = &spec->layers[segment->layer].attention;
    const td_experts *experts = &spec->layers[segment->layer].ffn.experts;
    td_op op = {.kind = node->op,
                .list = rows_of(list, segment, node),
                .in = at->rows[node->in],
                .out = at->rows[node->out]};
    switch (node->op) {
    case TD_OP_EMBED:
        op.embed = (td_embed_op){&td_weights_find(list->weights, TD_ROLE_EMBEDDING, 0)->matrix,
                                 at->slots, spec->embedding_scale};
        break;
    case TD_OP_NORM:
        op.norm =
            (td_norm_op){at->rows[node->second_in],
                         td_weights_find(list->weights, node->first_role, segment->layer)->vector,
                         spec->width, spec->epsilon};
        break;
    case TD_OP_MATMUL:
        op.matmul = matmul_of(list, node, segment->layer);
        break;
    case TD_OP_ROPE_KV:
        op.rope_kv = rope_kv_of(list, segment->layer);
        break;
    case TD_OP_ATTENTION:
        op.attention =
            (td_attention_op){attention->heads, *list->pages, attention->scale, list->max_tokens};
        break;
    case TD_OP_ROUTE:
        op.route = (td_route_op){experts->count, experts->picks, experts->renormalise,
                                 at->expert_map, at->expert_weights};
        break;
    case TD_OP_COMBINE:
        op.combine = (td_combine_op){at->expert_weights, experts->picks, spec->width};
        break;
    case TD_OP_MOVE_ROWS:
        op.move = (td_move_op){op.in.stride};
        break;
    case TD_OP_SAMPLE:
        op.sample = (td_sample_op){spec->vocab, at->slots, list->tokens};
        break;
    case TD_OP_MERGE: /* only the executor knows where attention is split */
    case TD_OP_KINDS:
        assert(false);
    }
    return op;
}

void td_add_segment(td_op_list *list, const td_segment *segment)
{
    for (uint32_t i = 0; i < segment->node_count; i++)
        td_add_op(list, op_of(list, segment, &segment->nodes[i]));
}
