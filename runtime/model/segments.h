/* The forward pass as data: one array of *segments*, each a few ops that always run together on one
 * device. All fusion is decided here.
 *
 *   EMBED | QKV | ATTENTION | FFN | EXPERTS | QKV | ATTENTION | FFN | ... | FINAL_NORM | HEAD
 *          \------------- layer 0 ---------/ \------ layer 1 ------/
 *
 * A layer's FFN segment starts with attention's output projection. In a layer with experts it ends
 * with the router, and an EXPERTS segment follows, since experts may be on another device. A
 * recurrent layer has one RECURRENT segment in place of QKV and ATTENTION. Gemma 4's layers close
 * with a LAYER_END, and its per-layer embeddings come from TABLE, before EMBED, and LAYER_INPUTS,
 * after it. An MTP head has a JOIN after EMBED. An encoder has no FINAL_NORM.
 *
 * HEAD starts by gathering rows into DELTA. In a model that lacks an output it ends there, or with
 * a classifier's score in the first column of each.
 *
 * A segment's ops are *nodes*, which name weights by role and rows by activation. So the graph is
 * the same wherever the model runs; exec/ops.h binds it to a device's buffers. From the nodes
 * follow the rows that each segment reads and those that are live after it, and from those the
 * executor learns what to copy between devices and what to keep while a row waits for the CPU. */
#ifndef TD_MODEL_SEGMENTS_H
#define TD_MODEL_SEGMENTS_H

#include "model/roles.h"

/* The kinds of rows that ops pass on. */
typedef enum td_activation {
    TD_ACT_NONE,
    TD_ACT_RESIDUAL,
    TD_ACT_NORMED,
    TD_ACT_DELTA,  /* a block's result, which the next NORM adds to the residual */
    TD_ACT_HIDDEN, /* inside a dense FFN */
    TD_ACT_QKV,
    TD_ACT_QUERIES,   /* after RoPE */
    TD_ACT_ATTENDED,  /* a partial (device/op.h) */
    TD_ACT_GATES,     /* that will multiply other rows */
    TD_ACT_PROJECTED, /* what a recurrent layer, or the per-layer embeddings, make of their input */
    TD_ACT_CONVOLVED,
    TD_ACT_RECALLED,     /* by the delta rule */
    TD_ACT_MIXED,        /* a recurrent mixer's result */
    TD_ACT_DENSE_OUT,    /* a dense FFN's result, while experts run beside it */
    TD_ACT_LOOKED_UP,    /* a row of the table of per-layer embeddings */
    TD_ACT_LAYER_INPUTS, /* every layer's embedding, side by side */
    TD_ACT_GIVEN,        /* to an MTP head: hidden rows, which the executor brings */
    TD_ACT_JOINED,       /* a token's embedding and its given row, side by side */
    TD_ACT_ROUTER_LOGITS,
    TD_ACT_EXPERT_HIDDEN, /* a row for each pick */
    TD_ACT_EXPERT_OUT,    /* a row for each pick */
    TD_ACT_LOGITS,        /* a row for each output */
    TD_ACTIVATIONS,
} td_activation;

typedef uint32_t td_activation_set;

static inline td_activation_set td_activation_bit(td_activation activation)
{
    return activation == TD_ACT_NONE ? 0 : 1U << activation;
}

/* It must name every kind of row that its op reads, or the executor will not keep or copy them. */
typedef struct td_node {
    td_op_kind op;
    td_activation in, out;
    td_activation second_in;       /* if the op reads another kind; either norm adds it to `in` */
    td_role first_role, last_role; /* its weights, if the op has any */
    td_formula formula;            /* of an ELEMENTWISE */
    uint32_t out_first;            /* the column of `out` at which its result starts */
} td_node;

typedef enum td_segment_kind {
    TD_SEGMENT_TABLE, /* looks up the per-layer embeddings, whose table stays in host memory */
    TD_SEGMENT_EMBED,
    TD_SEGMENT_LAYER_INPUTS, /* runs where the first layer does */
    TD_SEGMENT_JOIN,         /* of an MTP head; runs there too */
    TD_SEGMENT_QKV,
    TD_SEGMENT_ATTENTION,
    TD_SEGMENT_RECURRENT,
    TD_SEGMENT_FFN,
    TD_SEGMENT_EXPERTS,
    TD_SEGMENT_LAYER_END,
    TD_SEGMENT_FINAL_NORM,
    TD_SEGMENT_HEAD,
} td_segment_kind;

/* As many as an FFN segment with every feature has. */
#define TD_MAX_SEGMENT_NODES 12U

typedef struct td_segment {
    td_segment_kind kind;
    uint32_t layer; /* 0 for the segments outside the layers */
    uint32_t node_count;
    td_node nodes[TD_MAX_SEGMENT_NODES];

    td_activation_set inputs;     /* that it reads, and an earlier segment wrote */
    td_activation_set uses;       /* that it reads or writes */
    td_activation_set live_after; /* that a later segment reads before any writes them again */
} td_segment;

#define TD_MAX_SEGMENTS (5 * TD_MAX_LAYERS + 5)

/* The ATTENTION segments cut the pass into *stages*. Stage s is all between attention s - 1 and
 * attention s. The first starts with the embedding, and the last, number `attention_count`, ends
 * before the head. Recurrent layers lie within stages. */
typedef struct td_graph {
    uint32_t segment_count, attention_count;

    /* From this stage on no segment writes pages or states, so only the rows that give an output
     * need to go on. It is `attention_count` + 1 if there is no such stage. */
    uint32_t tail_stage;

    uint32_t attentions[TD_MAX_LAYERS]; /* the index of each ATTENTION segment */
    td_segment segments[TD_MAX_SEGMENTS];
} td_graph;

void td_graph_build(const td_spec *spec, td_graph *graph);

static inline uint32_t td_head_segment(const td_graph *graph)
{
    return graph->segment_count - 1;
}

static inline uint32_t td_stage_first_segment(const td_graph *graph, uint32_t stage)
{
    return stage == 0 ? 0 : graph->attentions[stage - 1] + 1;
}

static inline uint32_t td_stage_end_segment(const td_graph *graph, uint32_t stage)
{
    return stage == graph->attention_count ? td_head_segment(graph) : graph->attentions[stage];
}

static inline bool td_follows_attention(const td_graph *graph, uint32_t segment)
{
    return segment > 0 && graph->segments[segment - 1].kind == TD_SEGMENT_ATTENTION;
}

/* The layer whose attention follows a stage. */
static inline uint32_t td_layer_after_stage(const td_graph *graph, uint32_t stage)
{
    return graph->segments[graph->attentions[stage]].layer;
}

/* The rows that are live across an ATTENTION segment without its touching them. They are what a
 * request must keep on the device while the CPU attends for it. */
static inline td_activation_set td_rows_bypassing(const td_segment *attention)
{
    return attention->live_after & ~attention->uses;
}

/* The last segment before `segment` that has the current value of one of its inputs. */
uint32_t td_segment_holding(const td_graph *graph, uint32_t segment, td_activation input);

#endif
