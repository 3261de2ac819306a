/* Granite's dense models: Llama with four multipliers. */
#include "model/spec.h"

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
    if (!td_settings_flag(&config->s, td_gguf_key(config, "rope.scaling.finetuned").text, true))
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
