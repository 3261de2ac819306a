/* A model's shape: a row of the family table, its settings, and a spec for each layer. */
#ifndef TD_MODEL_SPEC_H
#define TD_MODEL_SPEC_H

#include "device/op.h"
#include "formats/checkpoint.h"

#define TD_MAX_LAYERS 256U
#define TD_MAX_CONTEXT (1U << 24)

/* The settings that every family has. */
typedef enum td_key {
    TD_KEY_LAYERS,
    TD_KEY_WIDTH,
    TD_KEY_FFN_WIDTH,
    TD_KEY_HEADS,
    TD_KEY_KV_HEADS,
    TD_KEY_HEAD_DIM,
    TD_KEY_VOCAB,
    TD_KEY_CONTEXT,
    TD_KEY_EPSILON,
    TD_KEYS,
} td_key;

typedef struct td_family {
    const char *gguf_name, *hf_name; /* general.architecture, model_type */
    const char *hf_activation;
    td_gate gate;
    bool gguf_interleaves; /* its converter reorders Q and K so that rotated pairs are neighbours */
} td_family;

/* What carries information between a layer's tokens. A recurrent state would be a second kind. */
typedef enum td_mixer {
    TD_MIXER_ATTENTION,
} td_mixer;

typedef struct td_layer_spec {
    td_mixer mixer;
    uint32_t group; /* the layers of a group share page pools and page tables */
} td_layer_spec;

typedef struct td_spec {
    const td_family *family;
    uint32_t layer_count, width, ffn_width, vocab, context;
    td_heads heads;
    float epsilon;
    bool may_tie_output; /* the embedding may stand in for a missing output matrix */

    uint32_t rotated_dim;
    bool split_halves;
    float frequencies[TD_MAX_HEAD_DIM / 2]; /* radians a position, for each pair */

    td_layer_spec layers[TD_MAX_LAYERS];
    uint32_t group_count;
    uint32_t windows[TD_MAX_LAYERS]; /* by group: tokens that a row sees, itself included; 0: all */
} td_spec;

tandem_status td_spec_read(const td_checkpoint *checkpoint, td_spec *spec, tandem_error *err);

/* What a setting is called in the checkpoint's format. */
typedef struct td_key_name {
    char text[96];
} td_key_name;

td_key_name td_gguf_key(const td_spec *spec, const char *suffix);
td_key_name td_spec_key(const td_spec *spec, bool is_gguf, td_key key);

#endif
