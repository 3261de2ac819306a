/* SmolLM3: Llama without RoPE in every fourth layer. */
#include "model/spec.h"

#define PERIOD 4

/* Despite its name, a folder's list has 1 for a layer that does turn. */
static bool turns(td_config *config, uint32_t layer)
{
    td_key_name list =
        td_config_name(config, (td_key_names){"attention.rope_pattern", "no_rope_layers"});
    if (td_settings_has(&config->s, list.text))
        return td_config_entry(config, list.text, layer, 0, 1) == 1;
    uint32_t period =
        td_settings_count(&config->s, "no_rope_layer_interval", PERIOD, 1, UINT32_MAX);
    return (layer + 1) % period != 0;
}

/* Unless the layers are listed, only those without RoPE have any window. */
static void read_layers(td_config *config, td_spec *spec)
{
    for (uint32_t i = 0; i < spec->layer_count; i++) {
        if (!turns(config, i))
            spec->layers[i].attention.rope = TD_NO_ROPE;
        else if (!td_settings_has(&config->s, "layer_types"))
            spec->layers[i].attention.window = 0;
    }
}

const td_family td_family_smollm3 = {
    .hf_name = "smollm3",
    .gguf_name = "smollm3",
    .hf_defaults =
        TD_JSON({"num_key_value_heads" : 4, "rope_theta" : 2e6, "tie_word_embeddings" : true}),
    .windows = TD_WINDOWS_IF_ASKED,
    .lists_windows = true,
    .gguf_interleaves = true,
    .gguf_keys = (const char *const[]){"attention.rope_pattern", NULL},
    .read_layers = read_layers,
};
