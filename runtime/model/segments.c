#include "model/segments.h"

#include <assert.h>

static td_segment *add_segment(td_graph *graph, td_segment_kind kind, uint32_t layer)
{
    if (kind == TD_SEGMENT_ATTENTION)
        graph->attentions[graph->attention_count++] = graph->segment_count;
    td_segment *segment = &graph->segments[graph->segment_count++];
    *segment = (td_segment){.kind = kind, .layer = layer};
    return segment;
}

static void add_node(td_segment *segment, td_node node)
{
    assert(segment->node_count < TD_MAX_SEGMENT_NODES);
    segment->nodes[segment->node_count++] = node;

    td_activation_set reads = td_activation_bit(node.in) | td_activation_bit(node.second_in);
    segment->inputs |= reads & ~segment->uses;
    segment->uses |= reads | td_activation_bit(node.out);
}

static void add_op(td_segment *segment, td_op_kind op, td_activation in, td_activation out)
{
    add_node(segment, (td_node){.op = op, .in = in, .out = out});
}

static void add_norm(td_segment *segment, td_role role, td_activation in, td_activation second_in,
                     td_activation out)
{
    add_node(segment, (td_node){TD_OP_NORM, in, out, second_in, role, role});
}

static void add_matmul(td_segment *segment, td_role first, td_role last, td_activation in,
                       td_activation out)
{
    add_node(segment, (td_node){TD_OP_MATMUL, in, out, .first_role = first, .last_role = last});
}

/* The projection that ends a block, into DELTA; by way of NORMED if a norm follows it. */
static void add_delta(td_segment *segment, const td_layer_spec *layer, td_role projection,
                      td_role post_norm, td_activation in)
{
    if (!layer->has_post_norms) {
        add_matmul(segment, projection, projection, in, TD_ACT_DELTA);
        return;
    }
    add_matmul(segment, projection, projection, in, TD_ACT_NORMED);
    add_norm(segment, post_norm, TD_ACT_NORMED, TD_ACT_NONE, TD_ACT_DELTA);
}

static void add_attention(td_graph *graph, uint32_t index)
{
    td_segment *qkv = add_segment(graph, TD_SEGMENT_QKV, index);
    td_activation last_delta = index > 0 ? TD_ACT_DELTA : TD_ACT_NONE;
    add_norm(qkv, TD_ROLE_MIXER_NORM, TD_ACT_RESIDUAL, last_delta, TD_ACT_NORMED);
    add_matmul(qkv, TD_ROLE_Q, TD_ROLE_V, TD_ACT_NORMED, TD_ACT_QKV);

    td_segment *attention = add_segment(graph, TD_SEGMENT_ATTENTION, index);
    add_op(attention, TD_OP_ROPE_KV, TD_ACT_QKV, TD_ACT_QUERIES);
    add_op(attention, TD_OP_ATTENTION, TD_ACT_QUERIES, TD_ACT_ATTENDED);
}

static void add_experts(td_graph *graph, uint32_t index)
{
    td_segment *experts = add_segment(graph, TD_SEGMENT_EXPERTS, index);
    add_op(experts, TD_OP_ROUTE, TD_ACT_ROUTER_LOGITS, TD_ACT_NONE);
    add_matmul(experts, TD_ROLE_EXPERT_GATE, TD_ROLE_EXPERT_UP, TD_ACT_NORMED,
               TD_ACT_EXPERT_HIDDEN);
    add_matmul(experts, TD_ROLE_EXPERT_DOWN, TD_ROLE_EXPERT_DOWN, TD_ACT_EXPERT_HIDDEN,
               TD_ACT_EXPERT_OUT);
    add_op(experts, TD_OP_COMBINE, TD_ACT_EXPERT_OUT, TD_ACT_DELTA);
}

static void add_ffn(td_graph *graph, const td_layer_spec *layer, uint32_t index)
{
    td_segment *ffn = add_segment(graph, TD_SEGMENT_FFN, index);
    add_delta(ffn, layer, TD_ROLE_MIXER_OUT, TD_ROLE_MIXER_POST_NORM, TD_ACT_ATTENDED);
    add_norm(ffn, TD_ROLE_FFN_NORM, TD_ACT_RESIDUAL, TD_ACT_DELTA, TD_ACT_NORMED);
    if (layer->ffn.experts.count) {
        add_matmul(ffn, TD_ROLE_ROUTER, TD_ROLE_ROUTER, TD_ACT_NORMED, TD_ACT_ROUTER_LOGITS);
        add_experts(graph, index);
    } else {
        add_matmul(ffn, TD_ROLE_GATE, TD_ROLE_UP, TD_ACT_NORMED, TD_ACT_HIDDEN);
        add_delta(ffn, layer, TD_ROLE_DOWN, TD_ROLE_FFN_POST_NORM, TD_ACT_HIDDEN);
    }
}

/* The head gathers the rows that give an output into DELTA, which is free by then. */
static void add_head(td_graph *graph)
{
    td_segment *norm = add_segment(graph, TD_SEGMENT_FINAL_NORM, 0);
    add_norm(norm, TD_ROLE_OUTPUT_NORM, TD_ACT_RESIDUAL, TD_ACT_DELTA, TD_ACT_NORMED);

    td_segment *head = add_segment(graph, TD_SEGMENT_HEAD, 0);
    add_op(head, TD_OP_MOVE_ROWS, TD_ACT_NORMED, TD_ACT_DELTA);
    add_matmul(head, TD_ROLE_OUTPUT, TD_ROLE_OUTPUT, TD_ACT_DELTA, TD_ACT_LOGITS);
    add_op(head, TD_OP_SAMPLE, TD_ACT_LOGITS, TD_ACT_NONE);
}

/* Going backwards, a segment ends the life of what it overwrites, and begins that of its inputs. */
static void find_live_rows(td_graph *graph)
{
    td_activation_set live = 0;
    for (uint32_t i = graph->segment_count; i-- > 0;) {
        td_segment *segment = &graph->segments[i];
        segment->live_after = live;
        live = (live & ~segment->uses) | segment->inputs;
    }
    assert(live == 0);
}

void td_graph_build(const td_spec *spec, td_graph *graph)
{
    graph->segment_count = graph->attention_count = 0;
    add_op(add_segment(graph, TD_SEGMENT_EMBED, 0), TD_OP_EMBED, TD_ACT_NONE, TD_ACT_RESIDUAL);
    for (uint32_t index = 0; index < spec->layer_count; index++) {
        add_attention(graph, index);
        add_ffn(graph, &spec->layers[index], index);
    }
    add_head(graph);
    find_live_rows(graph);
}

uint32_t td_segment_holding(const td_graph *graph, uint32_t segment, td_activation input)
{
    assert(graph->segments[segment].inputs & td_activation_bit(input));
    uint32_t holder = segment - 1;
    while (!(graph->segments[holder].uses & td_activation_bit(input)))
        holder--;
    return holder;
}
