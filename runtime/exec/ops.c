#include "exec/ops.h"

#include <assert.h>

static const td_spec *spec_of(const td_graph *graph)
{
    return &graph->weights->model->spec;
}

static void add(td_graph *graph, uint32_t list, td_op op)
{
    op.table = graph->table;
    op.list = list;
    op.max_rows = graph->max_rows;
    op.scratch = graph->at->scratch;
    graph->failed |= !td_bytes_append(&graph->ops, &op, sizeof(op));
}

static void add_norm(td_graph *graph, uint32_t list, td_role role, uint32_t layer, td_rows in,
                     td_rows delta, td_rows out)
{
    td_norm_op norm = {delta, td_weights_find(graph->weights, role, layer)->vector,
                       spec_of(graph)->width, spec_of(graph)->epsilon};
    add(graph, list, (td_op){TD_OP_NORM, .in = in, .out = out, .norm = norm});
}

/* The parts are the roles from `first` to `last`. */
static void add_matmul(td_graph *graph, uint32_t list, td_role first, td_role last, uint32_t layer,
                       td_rows in, td_rows out)
{
    td_matmul_op matmul = {0};
    if (first == TD_ROLE_GATE || first == TD_ROLE_EXPERT_GATE)
        matmul.gate = spec_of(graph)->gate;
    if (td_role_is_expert(first)) {
        matmul.expert_map = graph->at->expert_map;
        matmul.picks = spec_of(graph)->experts.picks;
        matmul.input_per_pick = first == TD_ROLE_EXPERT_DOWN;
    }
    for (td_role role = first; role <= last; role++, matmul.part_count++) {
        const td_weight *weight = td_weights_find(graph->weights, role, layer);
        matmul.parts[matmul.part_count].matrix = &weight->matrix;
        matmul.parts[matmul.part_count].bias = weight->vector;
    }
    add(graph, list, (td_op){TD_OP_MATMUL, .in = in, .out = out, .matmul = matmul});
}

/* The projection that ends a block, into `delta`; by way of `normed` if a norm follows it. */
static void add_delta(td_graph *graph, uint32_t list, td_role projection, td_role post_norm,
                      uint32_t layer, td_rows in)
{
    const td_activations *at = graph->at;
    bool has_norm = spec_of(graph)->has_post_norms;
    add_matmul(graph, list, projection, projection, layer, in, has_norm ? at->normed : at->delta);
    if (has_norm)
        add_norm(graph, list, post_norm, layer, at->normed, (td_rows){0}, at->delta);
}

void td_graph_embed(td_graph *graph, uint32_t list)
{
    td_embed_op embed = {&td_weights_find(graph->weights, TD_ROLE_EMBEDDING, 0)->matrix,
                         graph->at->slots, spec_of(graph)->embedding_scale};
    add(graph, list, (td_op){TD_OP_EMBED, .out = graph->at->residual, .embed = embed});
}

void td_graph_enter(td_graph *graph, uint32_t layer, uint32_t list)
{
    const td_activations *at = graph->at;
    bool is_final = layer == spec_of(graph)->layer_count;
    add_norm(graph, list, is_final ? TD_ROLE_OUTPUT_NORM : TD_ROLE_MIXER_NORM, layer, at->residual,
             layer ? at->delta : (td_rows){0}, at->normed);
    if (!is_final)
        add_matmul(graph, list, TD_ROLE_Q, TD_ROLE_V, layer, at->normed, at->qkv);
}

void td_graph_attend(td_graph *graph, uint32_t layer, const td_pages *pages, uint32_t max_tokens,
                     uint32_t list)
{
    const td_spec *spec = spec_of(graph);
    const td_activations *at = graph->at;
    td_rope_kv_op rope = {
        .heads = spec->heads,
        .pages = *pages,
        .rotated_dim = spec->rotated_dim,
        .split_halves = spec->split_halves,
        .norm_weights = td_weights_find(graph->weights, TD_ROLE_Q_NORM, layer)->vector,
        .epsilon = spec->epsilon,
    };
    assert(spec->has_qk_norms == (rope.norm_weights.buffer != NULL));
    td_attention_op attention = {spec->heads, *pages, spec->attention_scale, max_tokens};
    add(graph, list, (td_op){TD_OP_ROPE_KV, .in = at->qkv, .out = at->queries, .rope_kv = rope});
    add(graph, list,
        (td_op){TD_OP_ATTENTION, .in = at->queries, .out = at->attended, .attention = attention});
}

void td_graph_leave(td_graph *graph, uint32_t layer, uint32_t list)
{
    const td_activations *at = graph->at;
    add_delta(graph, list, TD_ROLE_MIXER_OUT, TD_ROLE_MIXER_POST_NORM, layer, at->attended);
    add_norm(graph, list, TD_ROLE_FFN_NORM, layer, at->residual, at->delta, at->normed);
    if (spec_of(graph)->layers[layer].has_experts) {
        add_matmul(graph, list, TD_ROLE_ROUTER, TD_ROLE_ROUTER, layer, at->normed, at->scores);
        return;
    }
    add_matmul(graph, list, TD_ROLE_GATE, TD_ROLE_UP, layer, at->normed, at->hidden);
    add_delta(graph, list, TD_ROLE_DOWN, TD_ROLE_FFN_POST_NORM, layer, at->hidden);
}

void td_graph_experts(td_graph *graph, uint32_t layer, uint32_t list)
{
    const td_spec *spec = spec_of(graph);
    const td_activations *at = graph->at;
    if (!spec->layers[layer].has_experts)
        return;
    td_route_op route = {spec->experts.count, spec->experts.picks, spec->experts.renormalise,
                         at->expert_map, at->expert_weights};
    td_combine_op combine = {at->expert_weights, spec->experts.picks, spec->width};
    add(graph, list, (td_op){TD_OP_ROUTE, .in = at->scores, .route = route});
    add_matmul(graph, list, TD_ROLE_EXPERT_GATE, TD_ROLE_EXPERT_UP, layer, at->normed,
               at->expert_hidden);
    add_matmul(graph, list, TD_ROLE_EXPERT_DOWN, TD_ROLE_EXPERT_DOWN, layer, at->expert_hidden,
               at->expert_out);
    add(graph, list,
        (td_op){TD_OP_COMBINE, .in = at->expert_out, .out = at->delta, .combine = combine});
}

void td_graph_merge(td_graph *graph, td_rows parts, uint32_t list)
{
    add(graph, list,
        (td_op){TD_OP_MERGE, .in = parts, .out = graph->at->attended,
                .merge = {spec_of(graph)->heads}});
}

void td_graph_head(td_graph *graph, td_span tokens, uint32_t gather_list, uint32_t sample_list)
{
    const td_activations *at = graph->at;
    td_graph_move(graph, at->normed, at->delta, gather_list);
    add_matmul(graph, sample_list, TD_ROLE_OUTPUT, TD_ROLE_OUTPUT, 0, at->delta, at->logits);
    add(graph, sample_list,
        (td_op){TD_OP_SAMPLE, .in = at->logits,
                .sample = {spec_of(graph)->vocab, at->slots, tokens}});
}

void td_graph_move(td_graph *graph, td_rows from, td_rows to, uint32_t list)
{
    add(graph, list, (td_op){TD_OP_MOVE_ROWS, .in = from, .out = to, .move = {from.stride}});
}
