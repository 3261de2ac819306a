/* From a spec to ops. All fusion is decided here; the executor decides which batches go into which
 * program, on which device, for which rows.
 *
 * A layer is four batches. Only the named rows pass between them, beside `residual`:
 *
 *   delta -> enter -> qkv -> attend -> attended -> leave -> normed, scores -> experts -> delta
 *
 * A dense layer has no experts, and `leave` gives its `delta`. */
#ifndef TD_EXEC_OPS_H
#define TD_EXEC_OPS_H

#include "model/activations.h"
#include "weights/weights.h"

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

/* Layer 0 takes no delta. Layer `layer_count` is the final norm, and gives `normed`. */
void td_graph_enter(td_graph *graph, uint32_t layer, uint32_t list);
void td_graph_attend(td_graph *graph, uint32_t layer, const td_pages *pages, uint32_t max_tokens,
                     uint32_t list);
void td_graph_leave(td_graph *graph, uint32_t layer, uint32_t list);
void td_graph_experts(td_graph *graph, uint32_t layer, uint32_t list);

/* Folds parts that another device computed into `attended`. */
void td_graph_merge(td_graph *graph, td_rows parts, uint32_t list);

/* Logits, and a token in `tokens`, for the rows of `normed` that `gather_list` picks. */
void td_graph_head(td_graph *graph, td_span tokens, uint32_t gather_list, uint32_t sample_list);

/* Moves whole rows, between spans of the same stride. */
void td_graph_move(td_graph *graph, td_rows from, td_rows to, uint32_t list);

#endif
