/* A model's shape and constants: all that the ops need to know of it, whatever its family.
 *
 * Each layer has a spec of its own, and nothing outside this folder may assume that two layers are
 * alike. What is sized once for all of them takes the largest. */
#ifndef TD_MODEL_SPEC_H
#define TD_MODEL_SPEC_H

#include "device/op.h"
#include "model/config.h"

#define TD_MAX_LAYERS 256U
#define TD_MAX_CONTEXT (1U << 24)
#define TD_MAX_ROPES 2U
#define TD_NO_ROPE UINT32_MAX

typedef struct td_rope {
    uint32_t rotated_dim;                      /* the leading dimensions of a head that turn */
    bool split_halves;                         /* as in td_rope_kv_op */
    float frequencies[2][TD_MAX_HEAD_DIM / 2]; /* radians a position: short texts, long */
    float magnitude;                           /* multiplies the cosines and sines */
} td_rope;

typedef struct td_attention_spec {
    td_heads heads;
    uint32_t window; /* tokens that a row sees, itself included; 0: all earlier ones */
    uint32_t rope;   /* an index in td_spec.ropes, or TD_NO_ROPE */
    float scale;     /* multiplies the scores */
    bool has_qk_norms;
} td_attention_spec;

/* All zero in a dense layer. */
typedef struct td_experts {
    uint32_t count;
    uint32_t picks;   /* experts that each row uses */
    uint32_t width;   /* of an expert's FFN */
    bool renormalise; /* the picked weights sum to 1 */
} td_experts;

typedef struct td_ffn_spec {
    td_gate gate;
    uint32_t width; /* of the dense FFN, which a layer with experts does not run */
    td_experts experts;
} td_ffn_spec;

typedef struct td_layer_spec {
    td_attention_spec attention;
    td_ffn_spec ffn;
    bool has_post_norms; /* the results of attention and the FFN are normalised, then added */
    uint32_t group;      /* an index in td_spec.groups */
} td_layer_spec;

/* A KV cache group: the layers that have one window and one RoPE. They hold the same positions, so
 * they share page numbers and page tables. Each layer's pages have that layer's own size. */
typedef struct td_group_spec {
    uint32_t window, rope;
    uint32_t layer_count;
    uint64_t page_bytes; /* what one page number takes, over all the group's layers */
} td_group_spec;

typedef struct td_spec {
    uint32_t layer_count, width, vocab, context;
    float epsilon, embedding_scale;
    td_layer_spec layers[TD_MAX_LAYERS];

    uint32_t rope_count;
    td_rope ropes[TD_MAX_ROPES];
    uint32_t short_context; /* LongRoPE's original context; 0 for the other kinds */

    /* Derived by td_spec_group_layers(). */
    uint32_t group_count;
    td_group_spec groups[TD_MAX_GROUPS];
} td_spec;

/* Sets the groups and each layer's `group`, from the layers' attention. */
void td_spec_group_layers(td_spec *spec);

/* Gives every layer's pages a type: TD_KV_F16 or TD_KV_Q8_0. */
void td_spec_set_kv_type(td_spec *spec, uint32_t kv_type);

/* "f16" or "q8_0". */
const char *td_spec_kv_type_name(const td_spec *spec);

/* Those of the first layer that has any. */
td_experts td_spec_experts(const td_spec *spec);

static inline uint64_t td_layer_page_bytes(const td_spec *spec, uint32_t layer)
{
    return td_page_bytes(spec->layers[layer].attention.heads);
}

/* One page of each layer from `first` up to `end`. */
uint64_t td_layers_page_bytes(const td_spec *spec, uint32_t first, uint32_t end);
uint64_t td_largest_page_bytes(const td_spec *spec);

static inline double td_mean_page_bytes(const td_spec *spec)
{
    return (double)td_layers_page_bytes(spec, 0, spec->layer_count) / spec->layer_count;
}

static inline uint32_t td_qkv_floats(td_heads heads)
{
    return (heads.count + 2 * heads.kv_count) * heads.dim;
}

/* Counts of a layer's matrix weights. */
typedef struct td_weight_counts {
    uint64_t qkv;     /* of Q, K and V */
    uint64_t dense;   /* that every row uses, Q, K and V included */
    uint64_t expert;  /* of one expert */
    uint64_t per_row; /* the dense ones, and those of the experts that a row picks */
} td_weight_counts;

td_weight_counts td_layer_weights(const td_spec *spec, uint32_t layer);

/* Multiply-adds of a step. `kv_reads` has, for each group, the tokens that its rows attend to in
 * one layer. */
uint64_t td_step_macs(const td_spec *spec, uint32_t rows, uint32_t outputs,
                      const uint64_t *kv_reads);

#endif
