/* Qwen3.5, 3.6 and 3.8, dense and mixture, and Qwen3-Next, which they come from. Three layers in
 * four are Gated DeltaNets, and the rest attend with a gate on each head. */
#include "model/layers.h"
#include "model/names.h"
#include "model/spec_settings.h"

#define ATTENTION_PERIOD 4

static const td_spelling gguf_names[] = {
    {"attn_q.", {TD_ROLE_Q, TD_ROLE_ATTENTION_GATE}, .weave = TD_WEAVE_BY_HEAD},
    {"attn_k.", .roles = {TD_ROLE_K}},
    {"attn_v.", .roles = {TD_ROLE_V}},
    {"attn_qkv.",
     {TD_ROLE_Q, TD_ROLE_ATTENTION_GATE, TD_ROLE_K, TD_ROLE_V},
     .weave = TD_WEAVE_BY_HEAD},
    {"attn_qkv.", .roles = {TD_ROLE_DELTA_Q, TD_ROLE_DELTA_K, TD_ROLE_DELTA_V}},
    {"attn_gate.", .roles = {TD_ROLE_DELTA_GATE}},
    {"attn_qkv_gate.",
     .roles = {TD_ROLE_DELTA_Q, TD_ROLE_DELTA_K, TD_ROLE_DELTA_V, TD_ROLE_DELTA_GATE}},
    {"ssm_in.",
     {TD_ROLE_DELTA_Q, TD_ROLE_DELTA_K, TD_ROLE_DELTA_V, TD_ROLE_DELTA_GATE},
     .weave = TD_WEAVE_BY_KEY_HEAD},
    {"ssm_beta.", .roles = {TD_ROLE_DELTA_BETA}},
    {"ssm_alpha.", .roles = {TD_ROLE_DELTA_ALPHA}},
    {"ssm_beta_alpha.", .roles = {TD_ROLE_DELTA_BETA, TD_ROLE_DELTA_ALPHA}},
    {"ssm_ba.", {TD_ROLE_DELTA_BETA, TD_ROLE_DELTA_ALPHA}, .weave = TD_WEAVE_BY_KEY_HEAD},
    {"ssm_conv1d.", .roles = {TD_ROLE_CONV}},
    {"ssm_a", .roles = {TD_ROLE_DELTA_RATES}},
    {"ssm_dt.bias", .roles = {TD_ROLE_DELTA_BIASES}},
    {"ssm_norm.", .roles = {TD_ROLE_DELTA_NORM}},
    {"ssm_out.", .roles = {TD_ROLE_RECURRENT_OUT}},
    {"post_attention_norm.", .roles = {TD_ROLE_FFN_NORM}},
    {"ffn_gate_inp_shexp.", .roles = {TD_ROLE_SHARED_LOGIT}},
    {0},
};

static const td_spelling hf_names[] = {
    {"self_attn.q_proj.", {TD_ROLE_Q, TD_ROLE_ATTENTION_GATE}, .weave = TD_WEAVE_BY_HEAD},
    {"linear_attn.in_proj_qkv.", .roles = {TD_ROLE_DELTA_Q, TD_ROLE_DELTA_K, TD_ROLE_DELTA_V}},
    {"linear_attn.in_proj_z.", .roles = {TD_ROLE_DELTA_GATE}},
    {"linear_attn.in_proj_qkvz.",
     {TD_ROLE_DELTA_Q, TD_ROLE_DELTA_K, TD_ROLE_DELTA_V, TD_ROLE_DELTA_GATE},
     .weave = TD_WEAVE_BY_KEY_HEAD},
    {"linear_attn.in_proj_b.", .roles = {TD_ROLE_DELTA_BETA}},
    {"linear_attn.in_proj_a.", .roles = {TD_ROLE_DELTA_ALPHA}},
    {"linear_attn.in_proj_ba.",
     {TD_ROLE_DELTA_BETA, TD_ROLE_DELTA_ALPHA},
     .weave = TD_WEAVE_BY_KEY_HEAD},
    {"linear_attn.conv1d.", .roles = {TD_ROLE_CONV}},
    {"linear_attn.A_log", .roles = {TD_ROLE_DELTA_RATES}},
    {"linear_attn.dt_bias", .roles = {TD_ROLE_DELTA_BIASES}},
    {"linear_attn.norm.", .roles = {TD_ROLE_DELTA_NORM}},
    {"linear_attn.out_proj.", .roles = {TD_ROLE_RECURRENT_OUT}},
    {"mlp.shared_expert.gate_proj.", .roles = {TD_ROLE_SHARED_GATE}},
    {"mlp.shared_expert.up_proj.", .roles = {TD_ROLE_SHARED_UP}},
    {"mlp.shared_expert.down_proj.", .roles = {TD_ROLE_SHARED_DOWN}},
    {"mlp.shared_expert_gate.", .roles = {TD_ROLE_SHARED_LOGIT}},
    {"pre_fc_norm_embedding.", .roles = {TD_ROLE_TOKEN_NORM}},
    {"pre_fc_norm_hidden.", .roles = {TD_ROLE_GIVEN_NORM}},
    {"fc.", .roles = {TD_ROLE_JOIN}},
    {0},
};

static const td_key_names shaping_keys[] = {
    {"attention.recurrent_layers", "layer_types"},
    {"full_attention_interval", "full_attention_interval"},
    {"ssm.time_step_rank", "linear_num_value_heads"},
    {0},
};

/* A text's tokens have one position in every section of the RoPE, so the sections do not matter. */
static const char *const gguf_keys[] = {
    "nextn_predict_layers",
    "full_attention_interval",
    "attention.recurrent_layers",
    "ssm.conv_kernel",
    "ssm.state_size",
    "ssm.group_count",
    "ssm.time_step_rank",
    "ssm.inner_size",
    "rope.dimension_sections",
    NULL,
};

/* A GGUF gives the size of the value heads together, so there the setting has `parts` of them. */
static uint32_t read_head_size(td_config *config, td_key_name key, uint32_t parts)
{
    uint32_t size = td_settings_count(&config->s, key.text, TD_REQUIRED, 1, TD_MAX_WIDTH);
    if (size % (4 * parts) || size / parts > TD_MAX_DELTA_DIM)
        td_settings_fail(&config->s, TANDEM_E_FORMAT,
                         "\"%s\" is %u, but with \"%s\" it must give heads of up to %u, in "
                         "multiples of 4",
                         key.text, size, td_config_key(config, TD_KEY_VALUE_HEADS).text,
                         TD_MAX_DELTA_DIM);
    return size / parts;
}

static td_delta_heads read_delta_heads(td_config *config)
{
    td_delta_heads heads = {0};
    heads.key_count = td_config_count(config, TD_KEY_KEY_HEADS, TD_REQUIRED, 1, TD_MAX_HEADS);
    heads.value_count = td_config_count(config, TD_KEY_VALUE_HEADS, TD_REQUIRED, 1, TD_MAX_HEADS);
    if (heads.value_count % heads.key_count)
        td_settings_fail(&config->s, TANDEM_E_FORMAT, "\"%s\" (%u) must divide \"%s\" (%u)",
                         td_config_key(config, TD_KEY_KEY_HEADS).text, heads.key_count,
                         td_config_key(config, TD_KEY_VALUE_HEADS).text, heads.value_count);
    heads.key_dim = read_head_size(config, td_config_key(config, TD_KEY_KEY_DIM), 1);
    heads.value_dim = read_head_size(config, td_config_key(config, TD_KEY_VALUE_DIM),
                                     config->is_gguf ? heads.value_count : 1);
    return heads;
}

static void read_next(td_config *config, td_spec *spec, td_layer_spec *layer)
{
    (void)spec;
    layer->attention.has_gate = true;
    layer->recurrent.heads = read_delta_heads(config);
    layer->recurrent.taps = td_config_count(config, TD_KEY_DELTA_TAPS, TD_REQUIRED, 2, TD_MAX_TAPS);
    if (layer->ffn.gate != TD_GATE_SILU) /* the convolution has it too */
        td_settings_fail(&config->s, TANDEM_E_UNSUPPORTED,
                         "\"hidden_act\" is not silu, which is not supported in a %s model",
                         config->family->hf_name);

    td_experts *experts = &layer->ffn.experts;
    if (!experts->count)
        return;
    experts->shared_width =
        td_config_count(config, TD_KEY_SHARED_WIDTH, TD_REQUIRED, 1, TD_MAX_WIDTH);
    experts->weighs_shared = true;
}

/* Its converter reorders the value heads, in every tensor that has them. */
static void read_qwen35(td_config *config, td_spec *spec, td_layer_spec *layer)
{
    read_next(config, spec, layer);
    layer->recurrent.heads.is_tiled = config->is_gguf;
    if (!config->is_gguf) /* `transformers` ignores a "norm_topk_prob" */
        layer->ffn.experts.renormalise = layer->ffn.experts.count > 0;
}

static bool is_recurrent(td_config *config, uint32_t layer)
{
    td_key_name list =
        td_config_name(config, (td_key_names){"attention.recurrent_layers", "layer_types"});
    if (td_settings_has(&config->s, list.text))
        return config->is_gguf ? td_config_entry(config, list.text, layer, 0, 1) == 1
                               : td_is_listed_as_recurrent(config, layer);
    const char *name = "full_attention_interval";
    td_key_name key = td_config_name(config, (td_key_names){name, name});
    uint32_t period = td_settings_count(&config->s, key.text, ATTENTION_PERIOD, 1, TD_MAX_LAYERS);
    return (layer + 1) % period != 0;
}

static void read_mixers(td_config *config, td_spec *spec)
{
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        if (is_recurrent(config, layer))
            spec->layers[layer].mixer = TD_MIXER_DELTA_NET;
    }
}

#define COMMON_DEFAULTS                                                                    \
    "\"num_attention_heads\": 16, \"head_dim\": 256, \"max_position_embeddings\": 32768, " \
    "\"partial_rotary_factor\": 0.25, \"linear_conv_kernel_dim\": 4, "                     \
    "\"linear_key_head_dim\": 128, \"linear_value_head_dim\": 128, "                       \
    "\"linear_num_key_heads\": 16, \"linear_num_value_heads\": 32, "

/* The members that all three have. The arguments are their other defaults. */
#define COMMON(...)                                                                         \
    .hf_defaults = "{" COMMON_DEFAULTS #__VA_ARGS__ "}", .has_qk_norms = true,              \
    .rotates_partly = true, .has_draft_layers = true, .recurrent_type = "linear_attention", \
    .folder_norms_lack_one = true, .gguf_names = gguf_names, .hf_names = hf_names,          \
    .shaping_keys = shaping_keys, .gguf_keys = gguf_keys, .read_layers = read_mixers

const td_family td_family_qwen35 = {
    .hf_name = "qwen3_5_text",
    .gguf_name = "qwen35",
    .hf_wrapper = "qwen3_5",
    .read_own = read_qwen35,
    COMMON("vocab_size" : 248320, "hidden_size" : 4096, "intermediate_size" : 12288,
           "num_hidden_layers" : 32, "num_key_value_heads" : 4),
};

const td_family td_family_qwen35_moe = {
    .hf_name = "qwen3_5_moe_text",
    .gguf_name = "qwen35moe",
    .hf_wrapper = "qwen3_5_moe",
    .has_experts = true,
    .read_own = read_qwen35,
    COMMON("vocab_size" : 248320, "hidden_size" : 2048, "num_hidden_layers" : 40,
           "num_key_value_heads" : 2, "num_experts" : 256, "num_experts_per_tok" : 8,
           "moe_intermediate_size" : 512, "shared_expert_intermediate_size" : 512),
};

const td_family td_family_qwen3_next = {
    .hf_name = "qwen3_next",
    .gguf_name = "qwen3next",
    .has_experts = true,
    .lists_dense_layers = true,
    .read_own = read_next,
    COMMON("intermediate_size" : 5632, "num_key_value_heads" : 2, "num_experts" : 512,
           "num_experts_per_tok" : 10, "norm_topk_prob"
           : true, "moe_intermediate_size" : 512, "shared_expert_intermediate_size" : 512),
};
