/* The table of model families: what a family's files take for granted, and so do not state. */
#ifndef TD_MODEL_FAMILY_H
#define TD_MODEL_FAMILY_H

#include <stdbool.h>
#include <stddef.h>

/* Which layers attend within a window, unless a configuration's "layer_types" lists them. */
typedef enum td_window_rule {
    TD_WINDOWS_NEVER,
    TD_WINDOWS_ALL,         /* all, if there is a "sliding_window" */
    TD_WINDOWS_IF_ASKED,    /* all, under "use_sliding_window" */
    TD_WINDOWS_UPPER,       /* the same, from layer "max_window_layers" on */
    TD_WINDOWS_INTERLEAVED, /* all but each n-th; they have an unscaled RoPE of their own */
} td_window_rule;

typedef struct td_family {
    const char *hf_name;   /* "model_type" */
    const char *gguf_name; /* "general.architecture"; NULL if its GGUFs take another family's */

    /* JSON. `transformers` leaves a setting out of a file where it has the family's default. */
    const char *hf_defaults;

    td_window_rule windows;
    bool gguf_interleaves; /* its converter reorders Q and K so that rotated pairs are neighbours */
    bool has_qkv_biases;   /* whatever the settings say */
    bool has_qk_norms;     /* each head of Q and K is normalised before it turns */
    bool has_experts;      /* a GGUF of the llama architecture may have them too */
    bool has_sparse_block; /* which is what its folders call the experts and their router */
    bool is_fused;         /* Q, K and V are one tensor, as are gate and up */
    bool rotates_partly;   /* "partial_rotary_factor" applies */

    /* Norms after attention and after the FFN, GELU, and an embedding scaled by the root of the
     * width. In safetensors a norm's weights are stored less 1. */
    bool is_gemma;
} td_family;

/* NULL if there is none of that name. */
const td_family *td_family_find(const char *name, bool is_gguf);

/* For messages: the names that td_family_find() knows. */
void td_family_names(bool is_gguf, char *text, size_t capacity);

#endif
