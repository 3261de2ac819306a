/* A model's shape and constants: all that the ops need to know of it, whatever its family. */
#ifndef TD_MODEL_SPEC_H
#define TD_MODEL_SPEC_H

#include "device/op.h"
#include "model/config.h"

#define TD_MAX_LAYERS 256U
#define TD_MAX_CONTEXT (1U << 24)
#define TD_MAX_ROPES 2U

/* What carries information between a layer's tokens. A recurrent state would be a second kind. */
typedef enum td_mixer {
    TD_MIXER_ATTENTION,
} td_mixer;

typedef struct td_layer_spec {
    td_mixer mixer;
    uint32_t group;   /* the layers of a group share page pools and page tables */
    bool has_experts; /* in place of its one FFN */
} td_layer_spec;

typedef struct td_experts {
    uint32_t count, picks; /* in a layer, and for a row; 0 in a dense model */
    uint32_t width;        /* of an expert's FFN */
    bool renormalise;      /* the picked weights sum to 1 */
} td_experts;

typedef struct td_rope {
    float frequencies[2][TD_MAX_HEAD_DIM / 2]; /* radians a position, by td_rope_is_long() */
    float magnitude;                           /* of the cosines and sines */
} td_rope;

typedef struct td_spec {
    const td_family *family;
    uint32_t layer_count, width, ffn_width, vocab, context;
    td_heads heads;
    td_experts experts;
    td_gate gate;
    float epsilon, embedding_scale, attention_scale;
    bool has_qk_norms, has_post_norms;

    uint32_t rotated_dim;
    bool split_halves;
    bool has_window_rope;   /* groups with a window use ropes[1] */
    uint32_t short_context; /* of LongRoPE; 0 for the other kinds */
    td_rope ropes[TD_MAX_ROPES];

    td_layer_spec layers[TD_MAX_LAYERS];
    uint32_t group_count;
    uint32_t windows[TD_MAX_LAYERS]; /* by group: tokens that a row sees, itself included; 0: all */
} td_spec;

/* All but the rotation, which rope_settings.h reads. */
tandem_status td_spec_read(td_config *config, td_spec *spec);

/* The functions below need only a spec's sizes. */

static inline uint32_t td_qkv_floats(const td_spec *spec)
{
    return (spec->heads.count + 2 * spec->heads.kv_count) * spec->heads.dim;
}

/* Counts of a layer's matrix weights. */
typedef struct td_weight_counts {
    uint64_t dense;  /* that every row uses */
    uint64_t expert; /* of one expert */
} td_weight_counts;

td_weight_counts td_layer_weights(const td_spec *spec, uint32_t layer);

/* Multiply-adds of a step in which `rows` attend to `kv_reads` tokens over all layers. */
uint64_t td_step_macs(const td_spec *spec, uint32_t rows, uint32_t samples, uint64_t kv_reads);

#endif
