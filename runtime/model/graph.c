#include "model/graph.h"

#include <math.h>

uint32_t td_qkv_floats(const td_spec *spec)
{
    return (spec->heads.count + 2 * spec->heads.kv_count) * spec->heads.dim;
}

uint64_t td_graph_scratch_bytes(const td_spec *spec, uint32_t rows)
{
    uint32_t widest =
        TD_MAX(TD_MAX(spec->width, spec->ffn_width), spec->heads.count * spec->heads.dim);
    return TD_MAX(td_matmul_scratch_bytes(rows, widest),
                  td_attention_scratch_bytes(rows, spec->heads));
}

uint64_t td_step_macs(const td_spec *spec, uint32_t rows, uint32_t samples, uint64_t kv_reads)
{
    uint64_t queries = (uint64_t)spec->heads.count * spec->heads.dim;
    uint64_t layer = spec->width * (td_qkv_floats(spec) + queries + 3 * (uint64_t)spec->ffn_width);
    return layer * spec->layer_count * rows + (uint64_t)spec->width * spec->vocab * samples +
           2 * queries * kv_reads;
}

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

static void add_norm(td_graph *graph, uint32_t list, td_role role, uint32_t layer, td_rows delta)
{
    td_norm_op norm = {delta, td_weights_find(graph->weights, role, layer)->vector,
                       spec_of(graph)->width, spec_of(graph)->epsilon};
    add(graph, list,
        (td_op){TD_OP_NORM, .in = graph->at->residual, .out = graph->at->normed, .norm = norm});
}

/* The parts are the roles from `first` to `last`. */
static void add_matmul(td_graph *graph, uint32_t list, td_role first, td_role last, uint32_t layer,
                       td_rows in, td_rows out)
{
    td_matmul_op matmul = {.gate =
                               first == TD_ROLE_GATE ? spec_of(graph)->family->gate : TD_GATE_NONE};
    for (td_role role = first; role <= last; role++, matmul.part_count++) {
        const td_weight *weight = td_weights_find(graph->weights, role, layer);
        matmul.parts[matmul.part_count].matrix = &weight->matrix;
        matmul.parts[matmul.part_count].bias = weight->vector;
    }
    add(graph, list, (td_op){TD_OP_MATMUL, .in = in, .out = out, .matmul = matmul});
}

void td_graph_embed(td_graph *graph, uint32_t list)
{
    td_embed_op embed = {&td_weights_find(graph->weights, TD_ROLE_EMBEDDING, 0)->matrix,
                         graph->at->slots, 1};
    add(graph, list, (td_op){TD_OP_EMBED, .out = graph->at->residual, .embed = embed});
}

void td_graph_stage(td_graph *graph, uint32_t stage, uint32_t list)
{
    const td_activations *at = graph->at;
    td_rows delta = {0};
    if (stage > 0) {
        uint32_t layer = stage - 1;
        delta = at->delta;
        add_matmul(graph, list, TD_ROLE_MIXER_OUT, TD_ROLE_MIXER_OUT, layer, at->attended, delta);
        add_norm(graph, list, TD_ROLE_FFN_NORM, layer, delta);
        add_matmul(graph, list, TD_ROLE_GATE, TD_ROLE_UP, layer, at->normed, at->hidden);
        add_matmul(graph, list, TD_ROLE_DOWN, TD_ROLE_DOWN, layer, at->hidden, delta);
    }
    if (stage == spec_of(graph)->layer_count) {
        add_norm(graph, list, TD_ROLE_OUTPUT_NORM, 0, delta);
        return;
    }
    add_norm(graph, list, TD_ROLE_MIXER_NORM, stage, delta);
    add_matmul(graph, list, TD_ROLE_Q, TD_ROLE_V, stage, at->normed, at->qkv);
}

void td_graph_attend(td_graph *graph, const td_pages *pages, uint32_t max_tokens, uint32_t list)
{
    const td_spec *spec = spec_of(graph);
    const td_activations *at = graph->at;
    td_rope_kv_op rope = {spec->heads, *pages, spec->rotated_dim, spec->split_halves,
                          .epsilon = spec->epsilon};
    td_attention_op attention = {spec->heads, *pages, 1 / sqrtf((float)spec->heads.dim),
                                 max_tokens};
    add(graph, list, (td_op){TD_OP_ROPE_KV, .in = at->qkv, .out = at->queries, .rope_kv = rope});
    add(graph, list,
        (td_op){TD_OP_ATTENTION, .in = at->queries, .out = at->attended, .attention = attention});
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
