/* From a spec to ops. All fusion is decided here; the executor decides which pieces go into which
 * program, on which device, for which rows.
 *
 * The model is cut at each layer's attention. Stage 0 runs from the embedding through the first
 * QKV, stage s from layer s - 1's output projection through layer s's QKV, and the last stage,
 * number layer_count, ends with the final norm. */
#ifndef TD_MODEL_GRAPH_H
#define TD_MODEL_GRAPH_H

#include "model/weights.h"

/* The rows that ops pass on. Attention needs only qkv, queries, attended and scratch. */
typedef struct td_activations {
    td_rows residual, normed, delta, hidden;
    td_rows qkv, queries, attended;
    td_rows logits;
    td_span scratch;
    td_span slots; /* each request's last sampled token */
} td_activations;

typedef struct td_graph {
    const td_weights *weights;
    const td_activations *at;
    td_span table;
    uint32_t max_rows;
    td_bytes ops; /* td_op; the caller frees it */
    bool failed;  /* memory ran out */
} td_graph;

/* The `list` arguments name lists of the step table. */
void td_graph_embed(td_graph *graph, uint32_t list);
void td_graph_stage(td_graph *graph, uint32_t stage, uint32_t list);
void td_graph_attend(td_graph *graph, const td_pages *pages, uint32_t max_tokens, uint32_t list);

/* Folds parts that another device computed into `attended`. */
void td_graph_merge(td_graph *graph, td_rows parts, uint32_t list);

/* Logits, and a token in `tokens`, for the rows of `normed` that `gather_list` picks. */
void td_graph_head(td_graph *graph, td_span tokens, uint32_t gather_list, uint32_t sample_list);

/* Moves whole rows, between spans of the same stride. */
void td_graph_move(td_graph *graph, td_rows from, td_rows to, uint32_t list);

/* Multiply-adds of a step in which `rows` attend to `kv_reads` tokens over all layers. */
uint64_t td_step_macs(const td_spec *spec, uint32_t rows, uint32_t samples, uint64_t kv_reads);

/* Floats in a row of `qkv`, and the bytes of `scratch`. */
uint32_t td_qkv_floats(const td_spec *spec);
uint64_t td_graph_scratch_bytes(const td_spec *spec, uint32_t rows);

#endif
