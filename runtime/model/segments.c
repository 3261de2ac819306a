/* Building the graph. A *branch* is a mixer or an FFN, whose result is added to the residual. It
 * leaves that result in DELTA, and the NORM that opens the next branch usually does the adding. */
#include "model/segments.h"

#include <assert.h>
#include <math.h>

typedef struct builder {
    const td_spec *spec;
    td_graph *graph;
    const td_layer_spec *layer;
    uint32_t index;      /* of that layer */
    td_segment *segment; /* the latest, which nodes are added to */
    bool is_delta_due;   /* DELTA has yet to be added to the residual */
} builder;

static void add_segment(builder *b, td_segment_kind kind)
{
    td_graph *graph = b->graph;
    if (kind == TD_SEGMENT_ATTENTION)
        graph->attentions[graph->attention_count++] = graph->segment_count;
    b->segment = &graph->segments[graph->segment_count++];
    *b->segment = (td_segment){.kind = kind, .layer = b->index};
}

static bool reads_its_output(td_node node)
{
    if (node.op == TD_OP_ELEMENTWISE)
        return node.formula.update != TD_UPDATE_STORE || node.in == TD_ACT_NONE;
    return node.op == TD_OP_SINK;
}

static void note_use(td_segment *segment, td_activation_set reads, td_activation_set writes)
{
    segment->inputs |= reads & ~segment->uses;
    segment->uses |= reads | writes;
}

static void add_node(builder *b, td_node node)
{
    assert(b->segment->node_count < TD_MAX_SEGMENT_NODES);
    b->segment->nodes[b->segment->node_count++] = node;

    td_activation_set reads = td_activation_bit(node.in) | td_activation_bit(node.second_in);
    if (reads_its_output(node))
        reads |= td_activation_bit(node.out);
    note_use(b->segment, reads, td_activation_bit(node.out));
}

/* An op with the weights of one role, or with TD_ROLE_NONE. */
static void add_op(builder *b, td_op_kind op, td_role role, td_activation in, td_activation out)
{
    add_node(b, (td_node){op, in, out, .first_role = role, .last_role = role});
}

static void add_matmul(builder *b, td_role first, td_role last, td_activation in, td_activation out)
{
    add_node(b, (td_node){TD_OP_MATMUL, in, out, .first_role = first, .last_role = last});
}

static void add_formula(builder *b, td_activation out, td_activation in, td_activation other,
                        td_formula formula)
{
    add_node(b, (td_node){TD_OP_ELEMENTWISE, in, out, other, .formula = formula});
}

static td_formula formula_for(td_update update, td_function function, uint32_t width)
{
    return (td_formula){function, update, width, .scale = 1};
}

static td_formula sum_of(uint32_t width)
{
    return formula_for(TD_UPDATE_ADD, TD_FUNCTION_IDENTITY, width);
}

/* Normalises the residual into NORMED, once any result that is due has been added to it. */
static void open_branch(builder *b, td_role norm)
{
    td_activation delta = b->is_delta_due ? TD_ACT_DELTA : TD_ACT_NONE;
    add_node(b, (td_node){TD_OP_NORM, TD_ACT_RESIDUAL, TD_ACT_NORMED, delta, .first_role = norm,
                          .last_role = norm});
    b->is_delta_due = false;
}

/* For a branch whose result is in DELTA. */
static void close_branch(builder *b)
{
    b->is_delta_due = b->spec->branch_scale == 0;
    if (b->is_delta_due)
        return;
    td_formula scaled = sum_of(b->spec->width);
    scaled.scale = b->spec->branch_scale;
    add_formula(b, TD_ACT_RESIDUAL, TD_ACT_DELTA, TD_ACT_NONE, scaled);
}

/* The projection that ends a branch, into `out`; by way of NORMED if a norm follows it. */
static void add_result(builder *b, td_role projection, td_role post_norm, td_activation in,
                       td_activation out)
{
    if (!td_role_exists(b->spec, post_norm, b->index)) {
        add_op(b, TD_OP_MATMUL, projection, in, out);
        return;
    }
    add_op(b, TD_OP_MATMUL, projection, in, TD_ACT_NORMED);
    add_op(b, TD_OP_NORM, post_norm, TD_ACT_NORMED, out);
}

/* Each mixer opens the FFN segment, and returns the rows that its output projection takes. */
static td_activation add_attention(builder *b)
{
    const td_attention_spec *attention = &b->layer->attention;
    const td_role last_projection[] = {
        [TD_KV_OWN] = TD_ROLE_V, [TD_KV_FROM_KEYS] = TD_ROLE_K, [TD_KV_BORROWED] = TD_ROLE_Q};
    add_segment(b, TD_SEGMENT_QKV);
    open_branch(b, TD_ROLE_MIXER_NORM);
    add_matmul(b, TD_ROLE_Q, last_projection[attention->source], TD_ACT_NORMED, TD_ACT_QKV);
    if (attention->has_gate)
        add_op(b, TD_OP_MATMUL, TD_ROLE_ATTENTION_GATE, TD_ACT_NORMED, TD_ACT_GATES);

    add_segment(b, TD_SEGMENT_ATTENTION);
    add_op(b, TD_OP_ROPE_KV, TD_ROLE_Q_NORM, TD_ACT_QKV, TD_ACT_QUERIES);
    add_op(b, TD_OP_ATTENTION, TD_ROLE_NONE, TD_ACT_QUERIES, TD_ACT_ATTENDED);

    /* The sinks join here, after the last MERGE, or each device that attends would count them. */
    add_segment(b, TD_SEGMENT_FFN);
    if (attention->has_sinks)
        add_op(b, TD_OP_SINK, TD_ROLE_SINKS, TD_ACT_NONE, TD_ACT_ATTENDED);
    if (attention->has_gate)
        add_formula(b, TD_ACT_ATTENDED, TD_ACT_GATES, TD_ACT_NONE,
                    formula_for(TD_UPDATE_MULTIPLY, TD_FUNCTION_SIGMOID,
                                attention->heads.count * attention->heads.dim));
    return TD_ACT_ATTENDED;
}

static td_activation add_delta_net(builder *b)
{
    td_delta_heads heads = b->layer->recurrent.heads;
    add_segment(b, TD_SEGMENT_RECURRENT);
    open_branch(b, TD_ROLE_MIXER_NORM);
    add_matmul(b, TD_ROLE_DELTA_Q, TD_ROLE_DELTA_V, TD_ACT_NORMED, TD_ACT_PROJECTED);
    add_matmul(b, TD_ROLE_DELTA_GATE, TD_ROLE_DELTA_ALPHA, TD_ACT_NORMED, TD_ACT_GATES);
    add_op(b, TD_OP_CONV, TD_ROLE_CONV, TD_ACT_PROJECTED, TD_ACT_CONVOLVED);
    add_node(b, (td_node){TD_OP_DELTA_RULE, TD_ACT_CONVOLVED, TD_ACT_RECALLED, TD_ACT_GATES,
                          .first_role = TD_ROLE_DELTA_RATES, .last_role = TD_ROLE_DELTA_BIASES});
    add_op(b, TD_OP_NORM, TD_ROLE_DELTA_NORM, TD_ACT_RECALLED, TD_ACT_MIXED);
    add_formula(
        b, TD_ACT_MIXED, TD_ACT_GATES, TD_ACT_NONE,
        formula_for(TD_UPDATE_MULTIPLY, TD_FUNCTION_SILU, heads.value_count * heads.value_dim));
    add_segment(b, TD_SEGMENT_FFN);
    return TD_ACT_MIXED;
}

/* The projection gives B, C and x side by side, and the result is C * conv(B * x). */
static td_activation add_short_conv(builder *b)
{
    uint32_t width = b->spec->width;
    td_formula b_times_x = formula_for(TD_UPDATE_STORE, TD_FUNCTION_IDENTITY, width);
    td_formula times_c = formula_for(TD_UPDATE_MULTIPLY, TD_FUNCTION_IDENTITY, width);
    b_times_x.other_first = 2 * width;
    times_c.in_first = width;

    add_segment(b, TD_SEGMENT_RECURRENT);
    open_branch(b, TD_ROLE_MIXER_NORM);
    add_op(b, TD_OP_MATMUL, TD_ROLE_CONV_IN, TD_ACT_NORMED, TD_ACT_PROJECTED);
    add_formula(b, TD_ACT_MIXED, TD_ACT_PROJECTED, TD_ACT_PROJECTED, b_times_x);
    add_op(b, TD_OP_CONV, TD_ROLE_CONV, TD_ACT_MIXED, TD_ACT_CONVOLVED);
    add_formula(b, TD_ACT_CONVOLVED, TD_ACT_PROJECTED, TD_ACT_NONE, times_c);
    add_segment(b, TD_SEGMENT_FFN);
    return TD_ACT_CONVOLVED;
}

static void add_dense_ffn(builder *b, td_role post_norm, td_activation out)
{
    add_matmul(b, TD_ROLE_GATE, TD_ROLE_UP, TD_ACT_NORMED, TD_ACT_HIDDEN);
    add_result(b, TD_ROLE_DOWN, post_norm, TD_ACT_HIDDEN, out);
}

/* It goes straight into the residual, so that it need not follow the rows to the other experts. */
static void add_shared_expert(builder *b)
{
    assert(b->spec->branch_scale == 0); /* no family has both, and this would bypass the scale */
    add_matmul(b, TD_ROLE_SHARED_GATE, TD_ROLE_SHARED_UP, TD_ACT_NORMED, TD_ACT_HIDDEN);
    add_op(b, TD_OP_MATMUL, TD_ROLE_SHARED_DOWN, TD_ACT_HIDDEN, TD_ACT_DELTA);
    if (!b->layer->ffn.experts.weighs_shared) {
        add_formula(b, TD_ACT_RESIDUAL, TD_ACT_DELTA, TD_ACT_NONE, sum_of(b->spec->width));
        return;
    }
    td_formula weighed = formula_for(TD_UPDATE_ADD, TD_FUNCTION_SIGMOID, b->spec->width);
    weighed.broadcasts = true;
    add_op(b, TD_OP_MATMUL, TD_ROLE_SHARED_LOGIT, TD_ACT_NORMED, TD_ACT_GATES);
    add_formula(b, TD_ACT_RESIDUAL, TD_ACT_GATES, TD_ACT_DELTA, weighed);
}

/* From ROUTER_LOGITS and NORMED, into DELTA. */
static void add_experts(builder *b)
{
    add_segment(b, TD_SEGMENT_EXPERTS);
    add_node(b, (td_node){TD_OP_ROUTE, TD_ACT_ROUTER_LOGITS, .first_role = TD_ROLE_CHOICE_BIASES,
                          .last_role = TD_ROLE_EXPERT_SCALES});
    add_matmul(b, TD_ROLE_EXPERT_GATE, TD_ROLE_EXPERT_UP, TD_ACT_NORMED, TD_ACT_EXPERT_HIDDEN);
    add_op(b, TD_OP_MATMUL, TD_ROLE_EXPERT_DOWN, TD_ACT_EXPERT_HIDDEN, TD_ACT_EXPERT_OUT);
    add_op(b, TD_OP_COMBINE, TD_ROLE_NONE, TD_ACT_EXPERT_OUT, TD_ACT_DELTA);
}

static void add_experts_beside_dense(builder *b)
{
    add_dense_ffn(b, TD_ROLE_DENSE_POST_NORM, TD_ACT_DENSE_OUT);
    open_branch(b, TD_ROLE_ROUTER_NORM);
    add_op(b, TD_OP_MATMUL, TD_ROLE_ROUTER, TD_ACT_NORMED, TD_ACT_ROUTER_LOGITS);
    open_branch(b, TD_ROLE_EXPERTS_NORM);
    add_experts(b);

    add_segment(b, TD_SEGMENT_LAYER_END);
    add_op(b, TD_OP_NORM, TD_ROLE_EXPERTS_POST_NORM, TD_ACT_DELTA, TD_ACT_NORMED);
    add_formula(b, TD_ACT_DENSE_OUT, TD_ACT_NORMED, TD_ACT_NONE, sum_of(b->spec->width));
    add_op(b, TD_OP_NORM, TD_ROLE_FFN_POST_NORM, TD_ACT_DENSE_OUT, TD_ACT_DELTA);
}

static void add_ffn(builder *b)
{
    const td_experts *experts = &b->layer->ffn.experts;
    open_branch(b, TD_ROLE_FFN_NORM);
    if (!experts->count) {
        add_dense_ffn(b, TD_ROLE_FFN_POST_NORM, TD_ACT_DELTA);
    } else if (experts->is_beside_dense) {
        add_experts_beside_dense(b);
    } else {
        assert(!b->layer->has_post_norms); /* no family has a norm after experts that run alone */
        if (experts->shared_width)
            add_shared_expert(b);

        /* The router comes last, since a GPU can spread it wider if ROUTE follows at once. */
        add_op(b, TD_OP_MATMUL, TD_ROLE_ROUTER, TD_ACT_NORMED, TD_ACT_ROUTER_LOGITS);
        add_experts(b);
    }
    close_branch(b);
}

/* Adds DELTA to the residual now, and then multiplies that by the `factor` if there is one. */
static void settle_delta(builder *b, td_role factor)
{
    assert(b->is_delta_due);
    add_node(b, (td_node){TD_OP_ELEMENTWISE, TD_ACT_DELTA, TD_ACT_RESIDUAL, TD_ACT_NONE, factor,
                          factor, .formula = sum_of(b->spec->width)});
    b->is_delta_due = false;
}

/* A third branch, in which the residual gates the layer's own embedding. That is the sum of two
 * parts, which the scale brings back to the size of one. */
static void add_table_branch(builder *b)
{
    uint32_t width = b->spec->table_width;
    bool is_gelu = b->layer->ffn.gate == TD_GATE_GELU;
    td_formula gated =
        formula_for(TD_UPDATE_STORE, is_gelu ? TD_FUNCTION_GELU : TD_FUNCTION_SILU, width);
    gated.other_first = b->index * width;
    gated.scale = sqrtf(0.5F);

    settle_delta(b, TD_ROLE_NONE);
    add_op(b, TD_OP_MATMUL, TD_ROLE_TABLE_GATE, TD_ACT_RESIDUAL, TD_ACT_GATES);
    add_formula(b, TD_ACT_HIDDEN, TD_ACT_GATES, TD_ACT_LAYER_INPUTS, gated);
    add_result(b, TD_ROLE_TABLE_OUT, TD_ROLE_TABLE_POST_NORM, TD_ACT_HIDDEN, TD_ACT_DELTA);
    b->is_delta_due = true;
}

static void add_layer(builder *b)
{
    static td_activation (*const mixers[])(builder *) = {[TD_MIXER_ATTENTION] = add_attention,
                                                         [TD_MIXER_DELTA_NET] = add_delta_net,
                                                         [TD_MIXER_SHORT_CONV] = add_short_conv};
    td_activation mixed = mixers[b->layer->mixer](b);
    td_role projection = td_attends(b->layer) ? TD_ROLE_MIXER_OUT : TD_ROLE_RECURRENT_OUT;
    add_result(b, projection, TD_ROLE_MIXER_POST_NORM, mixed, TD_ACT_DELTA);
    close_branch(b);
    add_ffn(b);

    bool has_more = b->spec->table_width || b->layer->has_factor;
    if (has_more && b->segment->kind != TD_SEGMENT_LAYER_END)
        add_segment(b, TD_SEGMENT_LAYER_END);
    if (b->spec->table_width)
        add_table_branch(b);
    if (b->layer->has_factor)
        settle_delta(b, TD_ROLE_FACTOR);
}

static void add_embeddings(builder *b)
{
    uint32_t table_row = b->spec->table_width * b->spec->layer_count;
    if (table_row) {
        add_segment(b, TD_SEGMENT_TABLE);
        add_op(b, TD_OP_EMBED, TD_ROLE_TABLE, TD_ACT_NONE, TD_ACT_LOOKED_UP);
    }
    add_segment(b, TD_SEGMENT_EMBED);
    add_op(b, TD_OP_EMBED, TD_ROLE_EMBEDDING, TD_ACT_NONE, TD_ACT_RESIDUAL);
    if (!table_row)
        return;

    /* So they cross to a GPU before it starts, and it has no program of one op to finish first. */
    note_use(b->segment, td_activation_bit(TD_ACT_LOOKED_UP), 0);
    add_segment(b, TD_SEGMENT_LAYER_INPUTS);
    add_op(b, TD_OP_MATMUL, TD_ROLE_TABLE_PROJECTION, TD_ACT_RESIDUAL, TD_ACT_PROJECTED);
    add_op(b, TD_OP_NORM, TD_ROLE_TABLE_NORM, TD_ACT_PROJECTED, TD_ACT_LAYER_INPUTS);
    add_formula(b, TD_ACT_LAYER_INPUTS, TD_ACT_LOOKED_UP, TD_ACT_NONE, sum_of(table_row));
}

/* An MTP head's residual starts as a projection of the token's embedding and the given row. */
static void add_join(builder *b)
{
    add_segment(b, TD_SEGMENT_JOIN);
    note_use(b->segment, 0, td_activation_bit(TD_ACT_GIVEN)); /* no earlier segment has it */
    add_op(b, TD_OP_NORM, TD_ROLE_TOKEN_NORM, TD_ACT_RESIDUAL, TD_ACT_JOINED);
    add_node(b, (td_node){TD_OP_NORM, TD_ACT_GIVEN, TD_ACT_JOINED, .first_role = TD_ROLE_GIVEN_NORM,
                          .last_role = TD_ROLE_GIVEN_NORM, .out_first = b->spec->width});
    add_op(b, TD_OP_MATMUL, TD_ROLE_JOIN, TD_ACT_JOINED, TD_ACT_RESIDUAL);
}

static void map_logits(builder *b, td_function function, float scale)
{
    td_formula formula = formula_for(TD_UPDATE_STORE, function, b->spec->vocab);
    formula.scale = scale;
    add_formula(b, TD_ACT_LOGITS, TD_ACT_NONE, TD_ACT_NONE, formula);
}

/* The head gathers the rows that give an output into DELTA, which is free by then. */
static void add_head(builder *b)
{
    add_segment(b, TD_SEGMENT_FINAL_NORM);
    open_branch(b, TD_ROLE_OUTPUT_NORM);

    add_segment(b, TD_SEGMENT_HEAD);
    add_op(b, TD_OP_MOVE_ROWS, TD_ROLE_NONE, TD_ACT_NORMED, TD_ACT_DELTA);
    if (b->spec->lacks_output)
        return;
    add_op(b, TD_OP_MATMUL, TD_ROLE_OUTPUT, TD_ACT_DELTA, TD_ACT_LOGITS);
    if (b->spec->logit_divisor != 0)
        map_logits(b, TD_FUNCTION_IDENTITY, 1 / b->spec->logit_divisor);
    if (b->spec->logit_cap != 0)
        map_logits(b, TD_FUNCTION_SOFT_CAP, b->spec->logit_cap);
    add_op(b, TD_OP_SAMPLE, TD_ROLE_NONE, TD_ACT_LOGITS, TD_ACT_NONE);
}

static void add_decoder(builder *b)
{
    add_embeddings(b);
    if (td_is_mtp_head(b->spec))
        add_join(b);
    for (; b->index < b->spec->layer_count; b->index++) {
        b->layer = &b->spec->layers[b->index];
        add_layer(b);
    }
    b->index = 0;
    add_head(b);
}

/* Normalises the sum of `in` and DELTA. An encoder's rows go back and forth between two buffers. */
static void add_layer_norm(builder *b, td_role weight, td_activation in, td_activation out)
{
    add_node(b,
             (td_node){TD_OP_LAYER_NORM, in, out, TD_ACT_DELTA, weight, .last_role = weight + 1});
}

static void map_in_place(builder *b, td_activation rows, td_function function, uint32_t width)
{
    add_formula(b, rows, TD_ACT_NONE, TD_ACT_NONE, formula_for(TD_UPDATE_STORE, function, width));
}

static void add_encoder_layer(builder *b)
{
    add_segment(b, TD_SEGMENT_QKV);
    add_matmul(b, TD_ROLE_Q, TD_ROLE_V, TD_ACT_RESIDUAL, TD_ACT_QKV);

    add_segment(b, TD_SEGMENT_ATTENTION);
    add_op(b, TD_OP_ROPE_KV, TD_ROLE_NONE, TD_ACT_QKV, TD_ACT_QUERIES);
    add_op(b, TD_OP_ATTENTION, TD_ROLE_NONE, TD_ACT_QUERIES, TD_ACT_ATTENDED);

    add_segment(b, TD_SEGMENT_FFN);
    add_op(b, TD_OP_MATMUL, TD_ROLE_MIXER_OUT, TD_ACT_ATTENDED, TD_ACT_DELTA);
    add_layer_norm(b, TD_ROLE_MIXER_SUM_NORM, TD_ACT_RESIDUAL, TD_ACT_NORMED);
    add_op(b, TD_OP_MATMUL, TD_ROLE_UP, TD_ACT_NORMED, TD_ACT_HIDDEN);
    map_in_place(b, TD_ACT_HIDDEN, b->spec->encoder.function, b->spec->layers[b->index].ffn.width);
    add_op(b, TD_OP_MATMUL, TD_ROLE_DOWN, TD_ACT_HIDDEN, TD_ACT_DELTA);
    add_layer_norm(b, TD_ROLE_FFN_SUM_NORM, TD_ACT_NORMED, TD_ACT_RESIDUAL);
}

static void add_encoder(builder *b)
{
    add_segment(b, TD_SEGMENT_EMBED);
    add_op(b, TD_OP_EMBED, TD_ROLE_EMBEDDING, TD_ACT_NONE, TD_ACT_NORMED);
    add_op(b, TD_OP_EMBED, TD_ROLE_TOKEN_TYPES, TD_ACT_NONE, TD_ACT_DELTA);
    add_formula(b, TD_ACT_NORMED, TD_ACT_DELTA, TD_ACT_NONE, sum_of(b->spec->width));
    add_op(b, TD_OP_EMBED, TD_ROLE_POSITIONS, TD_ACT_NONE, TD_ACT_DELTA);
    add_layer_norm(b, TD_ROLE_EMBEDDING_NORM, TD_ACT_NORMED, TD_ACT_RESIDUAL);
    for (; b->index < b->spec->layer_count; b->index++)
        add_encoder_layer(b);

    b->index = 0;
    add_segment(b, TD_SEGMENT_HEAD);
    add_op(b, TD_OP_MOVE_ROWS, TD_ROLE_NONE, TD_ACT_RESIDUAL, TD_ACT_DELTA);
    if (!b->spec->encoder.has_classifier)
        return;
    add_op(b, TD_OP_MATMUL, TD_ROLE_POOLER, TD_ACT_DELTA, TD_ACT_NORMED);
    map_in_place(b, TD_ACT_NORMED, TD_FUNCTION_SOFT_CAP, b->spec->width); /* at 1, which is tanh */
    add_op(b, TD_OP_MATMUL, TD_ROLE_CLASSIFIER, TD_ACT_NORMED, TD_ACT_DELTA);
}

/* Going backwards, a segment ends the life of what it overwrites, and begins that of its inputs.
 *
 * Rows that bypass an attention are parked on its device, so they must be there by then: the QKV
 * segment counts as reading them all. */
static void find_live_rows(td_graph *graph)
{
    td_activation_set live = 0;
    for (uint32_t i = graph->segment_count; i-- > 0;) {
        td_segment *segment = &graph->segments[i];
        segment->live_after = live;
        if (segment->kind == TD_SEGMENT_QKV)
            note_use(segment, live, 0);
        live = (live & ~segment->uses) | segment->inputs;
    }
    assert(live == 0);
}

static uint32_t find_tail_stage(const td_spec *spec)
{
    uint32_t stage = 0, tail = 0;
    for (const td_layer_spec *layer = spec->layers; layer < spec->layers + spec->layer_count;
         layer++) {
        if (td_has_pages(layer) || !td_attends(layer))
            tail = stage + 1;
        if (td_attends(layer))
            stage++;
    }
    return tail;
}

void td_graph_build(const td_spec *spec, td_graph *graph)
{
    builder b = {.spec = spec, .graph = graph};
    graph->segment_count = graph->attention_count = 0;
    if (td_is_encoder(spec))
        add_encoder(&b);
    else
        add_decoder(&b);
    find_live_rows(graph);
    graph->tail_stage = find_tail_stage(spec);
}

uint32_t td_segment_holding(const td_graph *graph, uint32_t segment, td_activation input)
{
    assert(graph->segments[segment].inputs & td_activation_bit(input));
    uint32_t holder = segment - 1;
    while (!(graph->segments[holder].uses & td_activation_bit(input)))
        holder--;
    return holder;
}
