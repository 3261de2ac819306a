/* A model family: what its files take for granted, and so do not state. Each is a file in
 * families/, and a row in family.c. */
#ifndef TD_MODEL_FAMILY_H
#define TD_MODEL_FAMILY_H

#include <stdbool.h>
#include <stddef.h>

struct td_config;
struct td_layer_spec;
struct td_spec;

/* Which layers attend within a window, unless the family lists them. */
typedef enum td_window_rule {
    TD_WINDOWS_NEVER,
    TD_WINDOWS_ALL,         /* all, if there is a "sliding_window" */
    TD_WINDOWS_IF_ASKED,    /* all, under "use_sliding_window" */
    TD_WINDOWS_UPPER,       /* under "use_sliding_window", from layer "max_window_layers" on */
    TD_WINDOWS_INTERLEAVED, /* all but each n-th; they have an unscaled RoPE of their own */
} td_window_rule;

/* Lets JSON be written without quoting it. */
#define TD_JSON(...) #__VA_ARGS__

/* Zero is what Llama does. */
typedef struct td_family {
    const char *hf_name;   /* "model_type" */
    const char *gguf_name; /* "general.architecture"; NULL if its GGUFs take another family's */

    /* JSON. `transformers` leaves a setting out of a file where it has the family's default. */
    const char *hf_defaults;

    /* What it computes. */
    td_window_rule windows;
    bool has_qkv_biases; /* whatever the settings say */
    bool has_qk_norms;   /* each head of Q and K is normalised before it turns */
    bool has_post_norms; /* as in td_layer_spec */
    bool has_experts;    /* a GGUF of the llama architecture may have them too */
    bool rotates_partly; /* "partial_rotary_factor" applies */
    bool uses_gelu;      /* unless a folder's configuration names another activation */

    /* How its files store that. */
    bool lists_windows;         /* "layer_types" may depart from the rule for windows */
    const char *activation_key; /* NULL: "hidden_act" */
    float folder_norm_offset;   /* to be added to the norms' weights in a folder */
    bool gguf_interleaves; /* its converter reorders Q and K so that rotated pairs are neighbours */
    bool has_sparse_block; /* a folder names the experts and their router "block_sparse_moe" */
    bool misnames_longrope; /* its first configurations call LongRoPE "yarn" */
    bool is_fused;          /* Q, K and V are one tensor, as are gate and up */

    /* NULL, or reads what no field above expresses. `layer` is the one that all layers are then
     * copied from, and the spec's sizes are set. Faults go to `config`. */
    void (*read_own)(struct td_config *config, struct td_spec *spec, struct td_layer_spec *layer);
} td_family;

/* NULL if there is none of that name. */
const td_family *td_family_find(const char *name, bool is_gguf);

/* For messages: the names that td_family_find() knows. */
void td_family_names(bool is_gguf, char *text, size_t capacity);

#endif
