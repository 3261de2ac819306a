/* A model family: what its files take for granted, and so do not state. Each is a file in
 * families/, and a row in family.c. */
#ifndef TD_MODEL_FAMILY_H
#define TD_MODEL_FAMILY_H

#include <stdbool.h>
#include <stddef.h>

struct td_config;
struct td_layer_spec;
struct td_prefixes;
struct td_spec;
struct td_spelling;

/* Settings that both formats have, under other names (config.c). */
typedef enum td_key {
    TD_KEY_LAYERS,
    TD_KEY_DRAFT_LAYERS,
    TD_KEY_WIDTH,
    TD_KEY_FFN_WIDTH,
    TD_KEY_HEADS,
    TD_KEY_KV_HEADS,
    TD_KEY_HEAD_DIM,
    TD_KEY_VOCAB,
    TD_KEY_CONTEXT,
    TD_KEY_EPSILON,
    TD_KEY_WINDOW,
    TD_KEY_WINDOW_PATTERN,
    TD_KEY_EXPERTS,
    TD_KEY_PICKS,
    TD_KEY_EXPERT_WIDTH,
    TD_KEY_SHARED_WIDTH,
    TD_KEY_KEY_HEADS,
    TD_KEY_KEY_DIM,
    TD_KEY_VALUE_HEADS,
    TD_KEY_VALUE_DIM,
    TD_KEY_DELTA_TAPS,
    TD_KEY_CONV_TAPS,
    TD_KEY_TABLE_WIDTH,
    TD_KEY_TOKEN_TYPES,
    TD_KEYS,
} td_key;

/* A setting's names: in a GGUF, after the architecture and a dot; and in config.json. */
typedef struct td_key_names {
    const char *gguf, *hf;
} td_key_names;

/* Which layers attend within a window, unless the family lists them. */
typedef enum td_window_rule {
    TD_WINDOWS_NEVER,
    TD_WINDOWS_ALL,         /* all, if there is a "sliding_window" */
    TD_WINDOWS_IF_ASKED,    /* all, under "use_sliding_window" */
    TD_WINDOWS_UPPER,       /* under "use_sliding_window", from layer "max_window_layers" on */
    TD_WINDOWS_INTERLEAVED, /* all but each n-th */
} td_window_rule;

/* Lets JSON be written without quoting it. */
#define TD_JSON(...) #__VA_ARGS__

/* Zero is what Llama does. */
typedef struct td_family {
    const char *hf_name;   /* "model_type" */
    const char *gguf_name; /* "general.architecture"; NULL if its GGUFs take another family's */

    /* The "model_type" of folders that hold it under "text_config", beside a vision model. */
    const char *hf_wrapper;

    /* JSON. `transformers` leaves a setting out of a file where it has the family's default. */
    const char *hf_defaults;

    /* What it computes. */
    bool is_encoder; /* and its `read_own` fills in td_spec.encoder */
    td_window_rule windows;
    unsigned window_period;  /* the n of TD_WINDOWS_INTERLEAVED; 0: a setting's, or else 6 */
    bool has_window_rope;    /* layers with a window have an unscaled RoPE of their own */
    bool has_qkv_biases;     /* whatever the settings say */
    bool has_expert_biases;  /* so has the router, and in a GGUF so has attention */
    bool has_qk_norms;       /* each head of Q and K is normalised before it turns */
    bool has_post_norms;     /* as in td_layer_spec */
    bool has_experts;        /* always; see also gguf_may_have_experts */
    bool rotates_partly;     /* "partial_rotary_factor" applies */
    bool grows_queries;      /* as in td_rope */
    bool uses_gelu;          /* unless a folder's configuration names another activation */
    bool has_unrounded_yarn; /* in a GGUF that does not say */

    /* How its files store that. */
    bool lists_windows;         /* "layer_types" may depart from the rule for windows */
    bool lists_sizes;           /* a GGUF may give each layer's KV heads and FFN width */
    bool lists_dense_layers;    /* in "mlp_only_layers" and "decoder_sparse_step" */
    bool gguf_may_have_experts; /* its architecture is that of a mixture too */
    bool has_draft_layers;      /* for predicting further tokens; plain decoding skips them */
    const char *recurrent_type; /* what "layer_types" calls a recurrent layer */
    const char *activation_key; /* NULL: "hidden_act" */
    bool folder_norms_lack_one; /* a folder has w where the norm multiplies by 1 + w */
    bool gguf_interleaves; /* its converter reorders Q and K so that rotated pairs are neighbours */
    bool misnames_longrope; /* its first configurations call LongRoPE "yarn" */

    /* Each may be NULL. */
    const struct td_spelling *gguf_names, *hf_names; /* of tensors, as in names.h */
    const struct td_prefixes *hf_prefixes; /* of an encoder in a folder that also has a head */
    td_key_names key_names[TD_KEYS];       /* count if the checkpoint has them */

    /* For messages: its other settings that decide which tensors it has, or their shapes. The list
     * ends with a zero. */
    const td_key_names *shaping_keys;

    /* Keys that it reads, and that keys.c would refuse elsewhere. Each list ends in NULL. */
    const char *const *gguf_keys, *const *hf_keys;

    /* These may be NULL too, and read what no field above expresses. Faults go to `config`.
     *
     * The first is given the spec with its sizes set, and the layer that all are then copied from.
     * The second sets what differs by layer, once each has its sizes and its window. */
    void (*read_own)(struct td_config *config, struct td_spec *spec, struct td_layer_spec *layer);
    void (*read_layers)(struct td_config *config, struct td_spec *spec);
} td_family;

/* NULL if there is none of that name. */
const td_family *td_family_find(const char *name, bool is_gguf);

/* The family that a wrapper holds unless it names another; NULL if this is no wrapper. */
const td_family *td_family_in_wrapper(const char *hf_name);

/* What a well-known architecture has that Tandem lacks, or NULL. */
const char *td_family_lacks(const char *name);

/* For messages: the names that td_family_find() knows. */
void td_family_names(bool is_gguf, char *text, size_t capacity);

#endif
