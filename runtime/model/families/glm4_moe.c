/* GLM-4.5's mixtures and their successors: dense layers first, and then experts that a sigmoid
 * chooses, beside a shared one. */
#include "model/names.h"
#include "model/spec_settings.h"

#define MAX_SHARED_EXPERTS 64U
#define GGUF_SOFTMAX 1U
#define GGUF_SIGMOID 2U

static const td_spelling gguf_names[] = {
    {"post_attention_norm.", .roles = {TD_ROLE_FFN_NORM}},
    {"exp_probs_b.bias", .roles = {TD_ROLE_CHOICE_BIASES}},
    {0},
};

static const td_spelling hf_names[] = {
    {"mlp.gate.e_score_correction_bias", .roles = {TD_ROLE_CHOICE_BIASES}},
    {"mlp.shared_experts.gate_proj.", .roles = {TD_ROLE_SHARED_GATE}},
    {"mlp.shared_experts.up_proj.", .roles = {TD_ROLE_SHARED_UP}},
    {"mlp.shared_experts.down_proj.", .roles = {TD_ROLE_SHARED_DOWN}},
    {0},
};

static const td_key_names shaping_keys[] = {
    {"leading_dense_block_count", "first_k_dense_replace"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {.hf = "use_qk_norm"},
    {0},
};

static const char *const gguf_keys[] = {
    "nextn_predict_layers", "leading_dense_block_count", "expert_shared_count",
    "expert_group_count",   "expert_group_used_count",   "expert_weights_scale",
    "expert_gating_func",   "rope.dimension_sections",   NULL,
};

static void read_groups(td_config *config, td_experts *experts)
{
    td_key_name all = td_config_name(config, (td_key_names){"expert_group_count", "n_group"});
    td_key_name used =
        td_config_name(config, (td_key_names){"expert_group_used_count", "topk_group"});
    uint32_t groups = td_settings_count(&config->s, all.text, 1, 1, TD_MAX_EXPERT_GROUPS);
    uint32_t picks = td_settings_count(&config->s, used.text, 1, 1, groups);
    uint32_t members = experts->count / groups;
    if (picks == groups)
        return;
    if (experts->count % groups || members < 2 || picks * members < experts->picks)
        td_settings_fail(&config->s, TANDEM_E_FORMAT,
                         "\"%s\" (%u) must deal \"%s\" (%u) into equal groups of two or more, of "
                         "which \"%s\" (%u) hold the %u that \"%s\" picks",
                         all.text, groups, td_config_key(config, TD_KEY_EXPERTS).text,
                         experts->count, used.text, picks, experts->picks,
                         td_config_key(config, TD_KEY_PICKS).text);
    experts->groups = groups;
    experts->group_picks = picks;
}

static void read_own(td_config *config, td_spec *spec, td_layer_spec *layer)
{
    (void)spec;
    layer->attention.has_qk_norms = config->is_gguf
                                        ? td_gguf_has_tensor(config, 0, "attn_q_norm.weight")
                                        : td_settings_flag(&config->s, "use_qk_norm", false);

    td_experts *experts = &layer->ffn.experts;
    td_key_name gating = td_gguf_key(config, "expert_gating_func");
    experts->uses_sigmoid =
        td_settings_count(&config->s, gating.text, GGUF_SIGMOID, 0, GGUF_SIGMOID) != GGUF_SOFTMAX;
    experts->has_choice_biases = true;
    experts->scale = (float)td_config_positive(
        config, (td_key_names){"expert_weights_scale", "routed_scaling_factor"}, 1);
    experts->shared_width =
        experts->width * td_config_count(config, TD_KEY_SHARED_WIDTH, 1, 0, MAX_SHARED_EXPERTS);
    read_groups(config, experts);
}

static void read_dense_layers(td_config *config, td_spec *spec)
{
    td_key_name key = td_config_name(
        config, (td_key_names){"leading_dense_block_count", "first_k_dense_replace"});
    uint32_t dense = td_settings_count(&config->s, key.text, 0, 0, TD_MAX_LAYERS);
    for (uint32_t i = 0; i < TD_MIN(dense, spec->layer_count); i++)
        spec->layers[i].ffn.experts = (td_experts){0};
}

const td_family td_family_glm4_moe = {
    .hf_name = "glm4_moe",
    .gguf_name = "glm4moe",
    .hf_defaults = TD_JSON({
        "num_key_value_heads" : 8,
        "rms_norm_eps" : 1e-5,
        "partial_rotary_factor" : 0.5,
        "n_routed_experts" : 128,
        "num_experts_per_tok" : 8,
        "moe_intermediate_size" : 1408,
        "n_shared_experts" : 1,
        "norm_topk_prob" : true,
        "first_k_dense_replace" : 1,
        "num_mtp_layers" : 1
    }),
    .has_experts = true,
    .rotates_partly = true,
    .has_draft_layers = true,
    .gguf_names = gguf_names,
    .hf_names = hf_names,
    .key_names[TD_KEY_EXPERTS] = {.hf = "n_routed_experts"},
    .key_names[TD_KEY_SHARED_WIDTH] = {"expert_shared_count", "n_shared_experts"}, /* in experts */
    .shaping_keys = shaping_keys,
    .gguf_keys = gguf_keys,
    .read_own = read_own,
    .read_layers = read_dense_layers,
};
