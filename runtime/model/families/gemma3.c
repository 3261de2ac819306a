/* Gemma 3's text models. */
#include <math.h>

#include "model/names.h"

#define LAYERS_OF_27B 62

/* Scores are divided by its root. A GGUF does not state it, and it is other than the head size in
 * the 27B model alone. */
static double read_score_divisor(td_config *config, const td_spec *spec, td_heads heads)
{
    if (!config->is_gguf)
        return td_settings_positive(&config->s, "query_pre_attn_scalar", TD_REQUIRED);
    return spec->layer_count == LAYERS_OF_27B ? (double)spec->width / heads.count : heads.dim;
}

static void read_scales(td_config *config, td_spec *spec, td_layer_spec *layer)
{
    spec->embedding_scale = sqrtf((float)spec->width);
    layer->attention.scale =
        (float)(1 / sqrt(read_score_divisor(config, spec, layer->attention.heads)));
}

static const td_spelling hf_names[] = {
    {"pre_feedforward_layernorm.", .roles = {TD_ROLE_FFN_NORM}},
    {0},
};

const td_family td_family_gemma3 = {
    .hf_name = "gemma3_text",
    .gguf_name = "gemma3",
    .hf_wrapper = "gemma3",
    .hf_defaults = TD_JSON({
        "vocab_size" : 262208,
        "hidden_size" : 2304,
        "intermediate_size" : 9216,
        "num_hidden_layers" : 26,
        "num_attention_heads" : 8,
        "num_key_value_heads" : 4,
        "head_dim" : 256,
        "query_pre_attn_scalar" : 256,
        "max_position_embeddings" : 131072,
        "sliding_window" : 4096,
        "rope_theta" : 1e6,
        "tie_word_embeddings" : true
    }),
    .windows = TD_WINDOWS_INTERLEAVED,
    .has_window_rope = true,
    .lists_windows = true,
    .has_qk_norms = true,
    .has_post_norms = true,
    .uses_gelu = true,
    .activation_key = "hidden_activation",
    .folder_norms_lack_one = true,
    .hf_names = hf_names,
    .gguf_keys =
        (const char *const[]){"attention.sliding_window_pattern", "rope.freq_base_swa", NULL},
    .read_own = read_scales,
};
