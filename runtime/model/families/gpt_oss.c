/* gpt-oss: attention with sinks, a window in every other layer, and biases on every projection. */
#include "model/names.h"

static const td_spelling gguf_names[] = {
    {"attn_sinks.", .roles = {TD_ROLE_SINKS}},
    {"post_attention_norm.", .roles = {TD_ROLE_FFN_NORM}},
    {0},
};

static const td_spelling hf_names[] = {
    {"self_attn.sinks", .roles = {TD_ROLE_SINKS}},
    {"mlp.router.", .roles = {TD_ROLE_ROUTER}},
    {"mlp.experts.gate_up_proj",
     {TD_ROLE_EXPERT_GATE, TD_ROLE_EXPERT_UP},
     TD_WEAVE_BY_ROW,
     .is_transposed = true},
    {"mlp.experts.down_proj", {TD_ROLE_EXPERT_DOWN}, TD_WEAVE_NONE, .is_transposed = true},
    {0},
};

/* A GGUF does not state the gate's constants, and the kernels have them built in. */
static void require_constant(td_config *config, const char *key, float value)
{
    if ((float)td_settings_positive(&config->s, key, value) != value)
        td_settings_fail(&config->s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" is not %g, which is not supported", key, value);
}

static void read_own(td_config *config, td_spec *spec, td_layer_spec *layer)
{
    (void)spec;
    require_constant(config, "swiglu_limit", TD_CLAMPED_GATE_LIMIT);
    require_constant(config, "swiglu_alpha", TD_CLAMPED_GATE_SLOPE);
    layer->attention.has_sinks = true;
    layer->ffn.gate = TD_GATE_CLAMPED;
    layer->ffn.experts.renormalise = true; /* which is a softmax over the picks alone */
}

const td_family td_family_gpt_oss = {
    .hf_name = "gpt_oss",
    .gguf_name = "gpt-oss",
    .hf_defaults = TD_JSON({
        "head_dim" : 64,
        "num_key_value_heads" : 8,
        "sliding_window" : 128,
        "rms_norm_eps" : 1e-5,
        "attention_bias" : true,
        "num_local_experts" : 128,
        "num_experts_per_tok" : 4,
        "rope_theta" : 150000,
        "rope_parameters" : {
            "rope_type" : "yarn",
            "factor" : 32,
            "truncate" : false,
            "original_max_position_embeddings" : 4096
        }
    }),
    .windows = TD_WINDOWS_INTERLEAVED,
    .window_period = 2,
    .has_experts = true,
    .has_expert_biases = true,
    .has_unrounded_yarn = true,
    .lists_windows = true,
    .gguf_names = gguf_names,
    .hf_names = hf_names,
    .key_names[TD_KEY_EXPERT_WIDTH] = {.hf = "intermediate_size"},
    .gguf_keys = (const char *const[]){"attention.sliding_window_pattern", NULL},
    .read_own = read_own,
};
