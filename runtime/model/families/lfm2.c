/* LFM2 and LFM2.5, dense: a gated short convolution replaces most of the attention. */
#include <math.h>

#include "model/layers.h"
#include "model/names.h"
#include "model/spec_settings.h"

static const td_spelling gguf_names[] = {
    {"shortconv.in_proj.", .roles = {TD_ROLE_CONV_IN}},
    {"shortconv.conv.", .roles = {TD_ROLE_CONV}},
    {"shortconv.out_proj.", .roles = {TD_ROLE_RECURRENT_OUT}},
    {"token_embd_norm.", .roles = {TD_ROLE_OUTPUT_NORM}},
    {"output_norm.", .roles = {TD_ROLE_OUTPUT_NORM}},
    {0},
};

static const td_spelling hf_names[] = {
    {"operator_norm.", .roles = {TD_ROLE_MIXER_NORM}},
    {"self_attn.q_layernorm.", .roles = {TD_ROLE_Q_NORM}},
    {"self_attn.k_layernorm.", .roles = {TD_ROLE_K_NORM}},
    {"self_attn.out_proj.", .roles = {TD_ROLE_MIXER_OUT}},
    {"conv.in_proj.", .roles = {TD_ROLE_CONV_IN}},
    {"conv.conv.", .roles = {TD_ROLE_CONV}},
    {"conv.out_proj.", .roles = {TD_ROLE_RECURRENT_OUT}},
    {"ffn_norm.", .roles = {TD_ROLE_FFN_NORM}},
    {"feed_forward.w1.", .roles = {TD_ROLE_GATE}},
    {"feed_forward.w3.", .roles = {TD_ROLE_UP}},
    {"feed_forward.w2.", .roles = {TD_ROLE_DOWN}},
    {"embedding_norm.", .roles = {TD_ROLE_OUTPUT_NORM}},
    {0},
};

static const td_key_names shaping_keys[] = {
    {"attention.head_count_kv", "layer_types"},
    {.hf = "full_attn_idxs"},
    {.hf = "block_auto_adjust_ff_dim"},
    {.hf = "block_ffn_dim_multiplier"},
    {.hf = "block_multiple_of"},
    {0},
};

static void read_own(td_config *config, td_spec *spec, td_layer_spec *layer)
{
    (void)spec;
    layer->ffn.gate = TD_GATE_SILU; /* `transformers` ignores a "hidden_act" */
    layer->recurrent.taps = td_config_count(config, TD_KEY_CONV_TAPS, TD_REQUIRED, 2, TD_MAX_TAPS);
    if (td_settings_flag(&config->s, "conv_bias", false))
        td_settings_fail(&config->s, TANDEM_E_UNSUPPORTED,
                         "\"conv_bias\" is not supported; use a model without it");
}

/* A folder states the width that an FFN without a gate would have. */
static uint32_t adjusted_width(td_settings *s, uint32_t stated)
{
    if (!td_settings_flag(s, "block_auto_adjust_ff_dim", false))
        return stated;
    uint32_t width = 2 * stated / 3;
    if (!td_settings_has(s, "block_ffn_dim_multiplier"))
        return width;
    double scaled = width * td_settings_positive(s, "block_ffn_dim_multiplier", 1);
    uint32_t step = td_settings_count(s, "block_multiple_of", TD_REQUIRED, 1, TD_MAX_WIDTH);
    return TD_ROUND_UP((uint32_t)fmin(scaled, TD_MAX_WIDTH), step);
}

static bool is_recurrent(td_config *config, const td_spec *spec, uint32_t layer)
{
    if (config->is_gguf)
        return spec->layers[layer].attention.heads.kv_count == 0;
    if (td_settings_has(&config->s, "layer_types"))
        return td_is_listed_as_recurrent(config, layer);
    return td_settings_has(&config->s, "full_attn_idxs") &&
           !td_is_in_layer_list(config, "full_attn_idxs", layer);
}

static void read_layers(td_config *config, td_spec *spec)
{
    for (uint32_t i = 0; i < spec->layer_count; i++) {
        spec->layers[i].ffn.width = adjusted_width(&config->s, spec->layers[i].ffn.width);
        if (is_recurrent(config, spec, i))
            spec->layers[i].mixer = TD_MIXER_SHORT_CONV;
    }
}

const td_family td_family_lfm2 = {
    .hf_name = "lfm2",
    .gguf_name = "lfm2",
    .hf_wrapper = "lfm2_vl",
    .hf_defaults = TD_JSON({
        "vocab_size" : 65536,
        "intermediate_size" : 12288,
        "num_attention_heads" : 32,
        "num_key_value_heads" : 8,
        "max_position_embeddings" : 128000,
        "norm_eps" : 1e-5,
        "rope_theta" : 1e6,
        "tie_word_embeddings" : true,
        "conv_L_cache" : 3,
        "block_auto_adjust_ff_dim" : true,
        "block_ffn_dim_multiplier" : 1,
        "block_multiple_of" : 256
    }),
    .has_qk_norms = true,
    .lists_sizes = true,
    .recurrent_type = "conv",
    .gguf_names = gguf_names,
    .hf_names = hf_names,
    .key_names[TD_KEY_EPSILON] = {.hf = "norm_eps"},
    .key_names[TD_KEY_FFN_WIDTH] = {.hf = "block_ff_dim"},
    .shaping_keys = shaping_keys,
    .gguf_keys = (const char *const[]){"shortconv.l_cache", NULL},
    .read_own = read_own,
    .read_layers = read_layers,
};
