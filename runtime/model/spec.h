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
#define TD_NO_GROUP UINT32_MAX

typedef struct td_rope {
    uint32_t rotated_dim;                      /* the leading dimensions of a head that turn */
    bool split_halves;                         /* as in td_rope_kv_op */
    float frequencies[2][TD_MAX_HEAD_DIM / 2]; /* radians a position: short texts, long */
    float magnitude;                           /* multiplies the cosines and sines */

    /* Q is multiplied by 1 + query_growth * ln(1 + floor(position / query_period)). */
    float query_growth;
    uint32_t query_period;
} td_rope;

typedef struct td_attention_spec {
    td_heads heads;
    uint32_t window; /* tokens that a row sees, itself included; 0: all earlier ones */
    uint32_t rope;   /* an index in td_spec.ropes, or TD_NO_ROPE */
    float scale;     /* multiplies the scores */
    bool has_qk_norms;
    bool normalises_values;
    bool has_gate;  /* the result is multiplied by the sigmoid of a projection of its own */
    bool has_sinks; /* as in td_sink_op */
    td_kv_source source;
    uint32_t lender; /* under TD_KV_BORROWED, the earlier layer whose pages it reads */
} td_attention_spec;

/* What passes information between a layer's tokens. All but attention are *recurrent*: they keep
 * one state of a fixed size for each request, in place of pages. */
typedef enum td_mixer {
    TD_MIXER_ATTENTION,
    TD_MIXER_DELTA_NET,  /* a convolution of Q, K and V, the gated delta rule, and a gated norm */
    TD_MIXER_SHORT_CONV, /* a convolution between two gates */
} td_mixer;

typedef struct td_recurrent_spec {
    uint32_t taps;
    td_delta_heads heads; /* all zero but in a DeltaNet */
} td_recurrent_spec;

/* All zero in a dense layer. */
typedef struct td_experts {
    uint32_t count;
    uint32_t picks; /* experts that each row uses */
    uint32_t width; /* of an expert's FFN */

    /* As in td_route_op. */
    bool renormalise, uses_sigmoid, has_choice_biases, has_expert_scales;
    uint32_t groups, group_picks;
    float scale;

    uint32_t shared_width; /* of the *shared* expert, which every row uses; 0: there is none */
    bool weighs_shared;    /* its result is multiplied by the sigmoid of a logit of its own */

    /* The layer's dense FFN runs too. It, the router and the experts each have a norm before them,
     * and both results have one after them. */
    bool is_beside_dense;
} td_experts;

typedef struct td_ffn_spec {
    td_gate gate;
    uint32_t width; /* of the dense FFN, if td_runs_dense_ffn() */
    td_experts experts;
} td_ffn_spec;

typedef struct td_layer_spec {
    td_mixer mixer;
    td_attention_spec attention; /* not used in a recurrent layer */
    td_recurrent_spec recurrent; /* not used in one that attends */
    td_ffn_spec ffn;
    bool has_post_norms; /* the results of the mixer and the FFN are normalised, then added */
    bool has_factor;     /* a weight multiplies the residual at the layer's end */
    uint32_t group;      /* an index in td_spec.groups; TD_NO_GROUP in a recurrent layer */
} td_layer_spec;

/* A KV cache group: the layers that have one window and one RoPE. They hold the same positions, so
 * they share page numbers and page tables. Each layer's pages have that layer's own size. A layer
 * that borrows its KV is in its lender's group, and has no pages. */
typedef struct td_group_spec {
    uint32_t window, rope;
    uint32_t layer_count;
    uint64_t page_bytes; /* what one page number takes, over all the group's layers */
} td_group_spec;

/* An *encoder* is a model of BERT's kind. Every row sees its whole text, and has a learnt embedding
 * of its position in place of a RoPE. A branch is added to its input and the sum normalised, and
 * the FFN has a plain function in place of a gate. All zero in any other model. */
typedef struct td_encoder_spec {
    uint32_t token_types;    /* which tell the two texts of a pair apart; at least 1 */
    uint32_t first_position; /* the row of the position embeddings that a text starts at */
    td_function function;
    bool has_classifier; /* which gives one score from a text's first row */
} td_encoder_spec;

typedef struct td_spec {
    uint32_t layer_count, width, vocab, context;
    float epsilon, embedding_scale;
    td_layer_spec layers[TD_MAX_LAYERS];

    /* Each is 0 in a model without it. */
    float branch_scale;   /* multiplies each mixer's and FFN's result before it is added */
    float logit_divisor;  /* divides the logits */
    float logit_cap;      /* a logit x becomes cap * tanh(x / cap) */
    uint32_t table_width; /* floats of a token's *per-layer embedding*, in each layer */

    /* In an MTP head (mtp.h), the layers of the model that it follows; 0 in any other model. */
    uint32_t followed_layers;

    td_encoder_spec encoder;
    bool lacks_output; /* it gives hidden rows and no logits, as every encoder does */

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

static inline bool td_is_mtp_head(const td_spec *spec)
{
    return spec->followed_layers > 0;
}

static inline bool td_is_encoder(const td_spec *spec)
{
    return spec->encoder.token_types > 0;
}

static inline bool td_attends(const td_layer_spec *layer)
{
    return layer->mixer == TD_MIXER_ATTENTION;
}

static inline bool td_has_pages(const td_layer_spec *layer)
{
    return td_attends(layer) && layer->attention.source != TD_KV_BORROWED;
}

static inline bool td_runs_dense_ffn(const td_ffn_spec *ffn)
{
    return !ffn->experts.count || ffn->experts.is_beside_dense;
}

/* The layer that has the pages which an attending layer reads: itself, or its lender. */
static inline uint32_t td_page_owner(const td_spec *spec, uint32_t layer)
{
    return td_has_pages(&spec->layers[layer]) ? layer : spec->layers[layer].attention.lender;
}

/* 0 for a layer that has no pages of its own. */
static inline uint64_t td_layer_page_bytes(const td_spec *spec, uint32_t layer)
{
    const td_layer_spec *own = &spec->layers[layer];
    return td_has_pages(own) ? td_page_bytes(own->attention.heads) : 0;
}

/* The channels of a recurrent layer's convolution. */
uint32_t td_conv_channels(const td_spec *spec, uint32_t layer);

/* One request's state in a layer: the convolution's, and then any delta rule's. 0 if it attends. */
uint32_t td_state_floats(const td_spec *spec, uint32_t layer);

/* One page of each layer from `first` up to `end`. */
uint64_t td_layers_page_bytes(const td_spec *spec, uint32_t first, uint32_t end);
uint64_t td_largest_page_bytes(const td_spec *spec);

/* One state of each layer from `first` up to `end`. */
uint64_t td_layers_state_bytes(const td_spec *spec, uint32_t first, uint32_t end);

/* The layers that attend, of which there is at least one. */
uint32_t td_attention_count(const td_spec *spec);
uint32_t td_first_attending(const td_spec *spec);

/* Over the layers that attend, though some may have no pages of their own. */
static inline double td_mean_page_bytes(const td_spec *spec)
{
    return (double)td_layers_page_bytes(spec, 0, spec->layer_count) / td_attention_count(spec);
}

/* Counts of a layer's matrix weights. */
typedef struct td_weight_counts {
    uint64_t qkv;     /* before the mixer: Q, K and V, or what a recurrent layer has for them */
    uint64_t dense;   /* that every row uses, those included */
    uint64_t expert;  /* of one expert */
    uint64_t per_row; /* the dense ones, and those of the experts that a row picks */
} td_weight_counts;

td_weight_counts td_layer_weights(const td_spec *spec, uint32_t layer);

/* The weights that a row uses in the layers, for each layer that attends. */
double td_stage_weights(const td_spec *spec);

/* The share of that which comes before the first attention; at most 1. */
double td_first_stage_share(const td_spec *spec);

/* Multiply-adds of a step. `kv_reads` has, for each group, the tokens that its rows attend to in
 * one layer. */
uint64_t td_step_macs(const td_spec *spec, uint32_t rows, uint32_t outputs,
                      const uint64_t *kv_reads);

#endif
