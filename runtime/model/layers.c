#include "model/layers.h"

#include <string.h>

#define DEFAULT_PATTERN 6

/* A GGUF has no switch for windows: they follow from a size being there. Mistral's GGUFs are of the
 * llama architecture. */
static td_window_rule rule_of(const td_config *c)
{
    td_window_rule rule = c->family->windows;
    if (c->is_gguf && (rule == TD_WINDOWS_NEVER || rule == TD_WINDOWS_IF_ASKED))
        return TD_WINDOWS_ALL;
    return rule;
}

/* No GGUF key says where the upper layers start. That does not matter if the window holds the whole
 * context, however far a RoPE scaling stretches it. */
static void refuse_upper_window(td_config *c, const td_spec *spec)
{
    uint32_t window = td_config_count(c, TD_KEY_WINDOW, 0, 0, TD_MAX_CONTEXT);
    if (window && window < spec->context * td_gguf_positive(c, "rope.scaling.factor", 1))
        td_settings_fail(&c->s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" is %u, but a GGUF does not say which of this family's layers have "
                         "the window; use the model's Hugging Face folder",
                         td_config_key(c, TD_KEY_WINDOW).text, window);
}

static uint32_t read_window(td_config *c, td_window_rule rule)
{
    bool is_optional = rule == TD_WINDOWS_IF_ASKED || rule == TD_WINDOWS_UPPER;
    if (rule == TD_WINDOWS_NEVER ||
        (is_optional && !td_settings_flag(&c->s, "use_sliding_window", false)))
        return 0;
    if (rule == TD_WINDOWS_INTERLEAVED && !td_settings_has(&c->s, "layer_types"))
        return td_config_count(c, TD_KEY_WINDOW, TD_REQUIRED, 1, TD_MAX_CONTEXT);
    return td_config_count(c, TD_KEY_WINDOW, 0, 0, TD_MAX_CONTEXT);
}

/* An entry of "layer_types", by the name that `transformers` 5 gives it; NULL if it is no text. */
static const char *type_of(const json_t *types, uint32_t layer)
{
    const char *type = json_string_value(json_array_get(types, layer));
    if (type && strcmp(type, "attention") == 0)
        return "full_attention";
    return type && strcmp(type, "mamba") == 0 ? "linear_attention" : type;
}

bool td_is_listed_as_recurrent(const td_config *config, uint32_t layer)
{
    const char *type = type_of(json_object_get(config->s.object, "layer_types"), layer);
    const char *wanted = config->family->recurrent_type;
    return type && wanted && strcmp(type, wanted) == 0;
}

bool td_is_in_layer_list(td_config *config, const char *key, uint32_t layer)
{
    const json_t *list = td_settings_nested(&config->s, key, JSON_ARRAY);
    bool is_found = false;
    if (json_array_size(list) > TD_MAX_LAYERS)
        td_settings_fail(&config->s, TANDEM_E_FORMAT, "\"%s\" has over %u layers", key,
                         TD_MAX_LAYERS);
    for (size_t i = 0; i < json_array_size(list) && !config->s.status; i++) {
        uint64_t listed;
        if (!td_json_whole(json_array_get(list, i), UINT32_MAX, &listed))
            td_settings_fail(&config->s, TANDEM_E_FORMAT, "\"%s\" must hold whole numbers", key);
        else if (listed == layer)
            is_found = true;
    }
    return is_found;
}

static bool is_listed_as_sliding(td_config *c, const json_t *types, uint32_t layer)
{
    const char *type = type_of(types, layer);
    if (!type)
        td_settings_fail(&c->s, TANDEM_E_FORMAT, "\"layer_types\" must hold strings");
    else if (strcmp(type, "sliding_attention") == 0)
        return true;
    else if (strcmp(type, "full_attention") != 0 && !td_is_listed_as_recurrent(c, layer))
        td_settings_fail(
            &c->s, TANDEM_E_UNSUPPORTED,
            "\"layer_types\" has \"%s\"; only full_attention and %s are supported", type,
            c->family->recurrent_type ? c->family->recurrent_type : "sliding_attention");
    return false;
}

/* The pattern is a period, or in a GGUF it may be a flag for each layer. */
static bool slides_by_pattern(td_config *c, uint32_t layer)
{
    td_key_name key = td_config_key(c, TD_KEY_WINDOW_PATTERN);
    if (c->is_gguf && td_config_is_list(c, key.text))
        return td_config_entry(c, key.text, layer, 0, 1);
    uint32_t period = c->family->window_period;
    if (c->is_gguf || !period)
        period =
            td_settings_count(&c->s, key.text, period ? period : DEFAULT_PATTERN, 1, UINT32_MAX);
    return (layer + 1) % period != 0;
}

static bool slides_by_rule(td_config *c, td_window_rule rule, uint32_t layer)
{
    if (rule == TD_WINDOWS_UPPER)
        return layer >= td_settings_count(&c->s, "max_window_layers", TD_REQUIRED, 0, UINT32_MAX);
    return rule != TD_WINDOWS_INTERLEAVED || slides_by_pattern(c, layer);
}

static void read_windows(td_config *c, td_spec *spec)
{
    td_window_rule rule = rule_of(c);
    if (c->is_gguf && rule == TD_WINDOWS_UPPER) {
        refuse_upper_window(c, spec);
        return;
    }
    uint32_t window = read_window(c, rule);
    const json_t *types = td_settings_nested(&c->s, "layer_types", JSON_ARRAY);
    if (types && json_array_size(types) != spec->layer_count)
        td_settings_fail(
            &c->s, TANDEM_E_FORMAT, "\"layer_types\" has %zu entries, though \"%s\" is %u",
            json_array_size(types), td_config_key(c, TD_KEY_LAYERS).text, spec->layer_count);

    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        bool by_rule = window && slides_by_rule(c, rule, layer);
        bool slides = types ? is_listed_as_sliding(c, types, layer) : by_rule;
        if (slides != by_rule && !c->family->lists_windows)
            td_settings_fail(&c->s, TANDEM_E_UNSUPPORTED,
                             "\"layer_types\" is at odds with \"sliding_window\", which is not "
                             "supported in a %s model",
                             c->family->hf_name);
        if (slides && !window)
            td_settings_fail(&c->s, TANDEM_E_FORMAT,
                             "\"layer_types\" has sliding_attention, but no \"sliding_window\" is "
                             "in use");
        spec->layers[layer].attention.window = slides ? window : 0;
    }
}

static void read_dense_layers(td_config *c, td_spec *spec)
{
    uint32_t step = td_settings_count(&c->s, "decoder_sparse_step", 1, 1, UINT32_MAX);
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        if (td_is_in_layer_list(c, "mlp_only_layers", layer) || (layer + 1) % step != 0)
            spec->layers[layer].ffn.experts = (td_experts){0};
    }
}

void td_layers_read(td_config *config, td_spec *spec)
{
    read_windows(config, spec);
    if (config->family->lists_dense_layers)
        read_dense_layers(config, spec);
}
