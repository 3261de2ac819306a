/* Granite's dense models: Llama with four multipliers. */
#include <string.h>

#include "model/layers.h"
#include "model/names.h"

/* Granite 4's converter writes the "ssm." keys even for a model that has no such layer. */
static const char *const gguf_keys[] = {
    "embedding_scale", "attention.scale", "residual_scale", "logit_scale", "ssm.", NULL};

/* 0 where it changes nothing, which saves an op. */
static float read_factor(td_config *config, td_key_names names)
{
    double factor = td_config_positive(config, names, 1);
    return factor == 1 ? 0 : (float)factor;
}

static void read_own(td_config *config, td_spec *spec, td_layer_spec *layer)
{
    spec->embedding_scale = (float)td_config_positive(
        config, (td_key_names){"embedding_scale", "embedding_multiplier"}, 1);
    layer->attention.scale = (float)td_config_positive(
        config, (td_key_names){"attention.scale", "attention_multiplier"}, layer->attention.scale);
    spec->branch_scale =
        read_factor(config, (td_key_names){"residual_scale", "residual_multiplier"});
    spec->logit_divisor = read_factor(config, (td_key_names){"logit_scale", "logits_scaling"});

    /* In this architecture, that key says whether there is a RoPE at all. */
    if (config->is_gguf &&
        !td_settings_flag(&config->s, td_gguf_key(config, "rope.scaling.finetuned").text, true))
        layer->attention.rope = TD_NO_ROPE;
}

const td_family td_family_granite = {
    .hf_name = "granite",
    .gguf_name = "granite",
    .hf_defaults = TD_JSON({"attention_multiplier" : 1}),
    .lists_sizes = true,
    .gguf_interleaves = true,
    .gguf_keys = gguf_keys,
    .read_own = read_own,
};

static const td_spelling hybrid_names[] = {
    {"shared_mlp.input_linear.", .roles = {TD_ROLE_GATE, TD_ROLE_UP}},
    {"shared_mlp.output_linear.", .roles = {TD_ROLE_DOWN}},
    {0},
};

/* Without a list, every layer is Mamba-2. */
static bool has_mamba_layers(const td_config *config, const td_spec *spec)
{
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        if (td_is_listed_as_recurrent(config, layer))
            return true;
    }
    return !td_settings_has(&config->s, "layer_types");
}

static void read_hybrid(td_config *config, td_spec *spec, td_layer_spec *layer)
{
    td_settings *s = &config->s;
    if (has_mamba_layers(config, spec))
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "this model is not supported, since it has Mamba-2 layers; use one whose "
                         "\"layer_types\" are all attention");
    if (td_settings_count(s, "num_local_experts", 0, 0, TD_MAX_EXPERTS))
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "\"num_local_experts\" is not 0, but experts are not supported in a %s "
                         "model",
                         config->family->hf_name);
    read_own(config, spec, layer);
    if (strcmp(td_settings_text(s, "position_embedding_type", "nope"), "rope") != 0)
        layer->attention.rope = TD_NO_ROPE;
}

/* Granite 4's folders have the class of its hybrids, even those that are as plain as Granite 3.
 * Their GGUFs are of the granite architecture. */
const td_family td_family_granite4 = {
    .hf_name = "granitemoehybrid",
    .hf_defaults = TD_JSON(
        {"attention_multiplier" : 1, "num_local_experts" : 8, "shared_intermediate_size" : 1024}),
    .recurrent_type = "linear_attention",
    .hf_names = hybrid_names,
    .key_names[TD_KEY_FFN_WIDTH] = {.hf = "shared_intermediate_size"},
    .read_own = read_hybrid,
};
