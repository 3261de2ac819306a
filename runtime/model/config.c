#include "model/config.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "formats/gguf.h"
#include "model/keys.h"

/* Where two are given, the first counts if the checkpoint has it. */
static const td_key_names keys[TD_KEYS][2] = {
    [TD_KEY_LAYERS] = {{"block_count", "num_hidden_layers"}},
    [TD_KEY_DRAFT_LAYERS] = {{"nextn_predict_layers", "num_nextn_predict_layers"},
                             {"nextn_predict_layers", "num_mtp_layers"}},
    [TD_KEY_WIDTH] = {{"embedding_length", "hidden_size"}},
    [TD_KEY_FFN_WIDTH] = {{"feed_forward_length", "intermediate_size"}},
    [TD_KEY_HEADS] = {{"attention.head_count", "num_attention_heads"}},
    [TD_KEY_KV_HEADS] = {{"attention.head_count_kv", "num_key_value_heads"}},
    [TD_KEY_HEAD_DIM] = {{"attention.key_length", "head_dim"}},
    [TD_KEY_VOCAB] = {{"vocab_size", "vocab_size"}},
    [TD_KEY_CONTEXT] = {{"context_length", "max_position_embeddings"}},
    [TD_KEY_EPSILON] = {{"attention.layer_norm_rms_epsilon", "rms_norm_eps"}},
    [TD_KEY_WINDOW] = {{"attention.sliding_window", "sliding_window"}},
    [TD_KEY_WINDOW_PATTERN] = {{"attention.sliding_window_pattern", "sliding_window_pattern"}},
    [TD_KEY_EXPERTS] = {{"expert_count", "num_experts"}, {"expert_count", "num_local_experts"}},
    [TD_KEY_PICKS] = {{"expert_used_count", "num_experts_per_tok"}},
    [TD_KEY_EXPERT_WIDTH] = {{"expert_feed_forward_length", "moe_intermediate_size"},
                             {"feed_forward_length", "intermediate_size"}},
    [TD_KEY_SHARED_WIDTH] = {{"expert_shared_feed_forward_length",
                              "shared_expert_intermediate_size"}},
    [TD_KEY_KEY_HEADS] = {{"ssm.group_count", "linear_num_key_heads"}},
    [TD_KEY_KEY_DIM] = {{"ssm.state_size", "linear_key_head_dim"}},
    [TD_KEY_VALUE_HEADS] = {{"ssm.time_step_rank", "linear_num_value_heads"}},
    [TD_KEY_VALUE_DIM] = {{"ssm.inner_size", "linear_value_head_dim"}},
    [TD_KEY_DELTA_TAPS] = {{"ssm.conv_kernel", "linear_conv_kernel_dim"}},
    [TD_KEY_CONV_TAPS] = {{"shortconv.l_cache", "conv_L_cache"}},
    [TD_KEY_TABLE_WIDTH] = {{"embedding_length_per_layer_input", "hidden_size_per_layer_input"}},
    [TD_KEY_TOKEN_TYPES] = {{NULL, "type_vocab_size"}},
};

td_key_name td_gguf_key(const td_config *config, const char *suffix)
{
    td_key_name name;
    snprintf(name.text, sizeof(name.text), "%s.%s", config->family->gguf_name, suffix);
    return name;
}

td_key_name td_config_name(const td_config *config, td_key_names names)
{
    if (config->is_gguf)
        return td_gguf_key(config, names.gguf);
    td_key_name name;
    snprintf(name.text, sizeof(name.text), "%s", names.hf);
    return name;
}

td_key_name td_config_key(const td_config *config, td_key key)
{
    const td_key_names candidates[] = {config->family->key_names[key], keys[key][0], keys[key][1]};
    td_key_name name = {""};
    for (size_t i = 0; i < TD_COUNT(candidates); i++) {
        if (!(config->is_gguf ? candidates[i].gguf : candidates[i].hf))
            continue;
        name = td_config_name(config, candidates[i]);
        if (td_settings_has(&config->s, name.text))
            break;
    }
    return name;
}

uint32_t td_config_count(td_config *config, td_key key, int64_t fallback, uint32_t min,
                         uint32_t max)
{
    return td_settings_count(&config->s, td_config_key(config, key).text, fallback, min, max);
}

double td_gguf_positive(td_config *config, const char *suffix, double fallback)
{
    return td_settings_optional(&config->s, td_gguf_key(config, suffix).text, fallback);
}

double td_config_positive(td_config *config, td_key_names names, double fallback)
{
    return config->is_gguf ? td_gguf_positive(config, names.gguf, fallback)
                           : td_settings_positive(&config->s, names.hf, fallback);
}

bool td_config_is_list(const td_config *config, const char *key)
{
    return json_is_array(json_object_get(config->s.object, key));
}

uint32_t td_config_entry(td_config *config, const char *key, uint32_t layer, uint32_t min,
                         uint32_t max)
{
    const json_t *list = json_object_get(config->s.object, key);
    const json_t *entry = json_array_get(list, layer);
    uint64_t count = json_array_size(list), value = json_is_true(entry);
    bool is_whole = config->is_gguf
                        ? td_gguf_whole_at(config->checkpoint, key, layer, &count, &value)
                        : json_is_boolean(entry) || td_json_whole(entry, max, &value);
    if (is_whole && count == config->stored_layers && value >= min && value <= max)
        return (uint32_t)value;
    td_settings_fail(&config->s, TANDEM_E_FORMAT,
                     "\"%s\" must list a whole number from %u to %u for each of the %u layers that "
                     "\"%s\" gives",
                     key, min, max, config->stored_layers,
                     td_config_key(config, TD_KEY_LAYERS).text);
    return min;
}

bool td_gguf_has_tensor(const td_config *config, uint32_t layer, const char *name)
{
    char whole[96];
    snprintf(whole, sizeof(whole), "blk.%u.%s", layer, name);
    return td_checkpoint_find(config->checkpoint, whole) != NULL;
}

/* Moves the settings into "text_config" if there is a text model inside. */
static const char *find_hf_name(td_config *config)
{
    td_settings *s = &config->s;
    const char *name = td_settings_text(s, "model_type", NULL);
    const td_family *inside = td_family_in_wrapper(name);
    if (!inside)
        return name;
    const json_t *text = td_settings_nested(s, "text_config", JSON_OBJECT);
    config->is_multimodal = true;
    if (!text)
        td_settings_fail(s, TANDEM_E_FORMAT, "\"text_config\" is missing");
    s->object = text;
    return td_settings_text(s, "model_type", inside->hf_name);
}

static void find_family(td_config *config)
{
    const char *name = config->is_gguf ? td_settings_text(&config->s, "general.architecture", NULL)
                                       : find_hf_name(config);
    config->family = td_family_find(name, config->is_gguf);
    if (config->family)
        return;
    char known[400], why[96] = "";
    td_family_names(config->is_gguf, known, sizeof(known));
    if (td_family_lacks(name))
        snprintf(why, sizeof(why), ", since it has %s", td_family_lacks(name));
    td_settings_fail(&config->s, TANDEM_E_UNSUPPORTED,
                     "the architecture \"%s\" is not supported%s; use one of %s", name, why, known);
}

static tandem_status add_defaults(td_config *config, tandem_error *err)
{
    const json_t *tied = json_object_get(config->checkpoint->settings, "tie_word_embeddings");
    td_json_from_text(config->family->hf_defaults, strlen(config->family->hf_defaults), 0,
                      &config->owned, NULL);

    /* With an older file's scaling goes that file's base, and not the one among the defaults. */
    if (json_object_size(json_object_get(config->s.object, "rope_scaling")) &&
        !config->family->has_window_rope)
        json_object_del(config->owned, "rope_parameters");
    json_t *rope = json_incref(json_object_get(config->owned, "rope_parameters"));
    bool is_done =
        config->owned &&
        (!tied || json_object_set(config->owned, "tie_word_embeddings", (json_t *)tied) == 0) &&
        json_object_update(config->owned, (json_t *)config->s.object) == 0;

    /* Elsewhere null turns a feature off. Here it asks for the family's own RoPE. */
    if (is_done && rope && json_is_null(json_object_get(config->owned, "rope_parameters")))
        is_done = json_object_set(config->owned, "rope_parameters", rope) == 0;
    json_decref(rope);
    config->s.object = config->owned;
    return is_done ? TANDEM_OK : td_fail_no_memory(err);
}

static void check_gguf(td_config *config)
{
    td_keys_check_gguf(&config->s, config->family);
    td_key_name causal = td_gguf_key(config, "attention.causal");
    bool is_causal = !config->family->is_encoder;
    if (td_settings_flag(&config->s, causal.text, is_causal) != is_causal)
        td_settings_fail(&config->s, TANDEM_E_UNSUPPORTED,
                         is_causal ? "\"%s\" is false, so this model does not generate text"
                                   : "\"%s\" is true, which is not supported in an encoder",
                         causal.text);
}

/* Files that have a family's name, and are not such a model's plain weights. */
static void refuse_other_contents(td_settings *s, const td_checkpoint *checkpoint)
{
    if (strcmp(td_settings_text(s, "general.type", "model"), "adapter") == 0)
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "this is a LoRA adapter; merge it into its model, and give that");
    if (td_settings_has(s, "prism.hadamard.version"))
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "\"prism.hadamard.version\" (weights with a Hadamard transform folded in) "
                         "is not supported; use another quantisation");
    if (checkpoint->is_gguf && checkpoint->tensors.size == 0)
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "there are no weights here; give the whole model");
}

tandem_status td_config_open(td_config *config, const td_checkpoint *checkpoint, tandem_error *err)
{
    *config = (td_config){.checkpoint = checkpoint,
                          .is_gguf = checkpoint->is_gguf,
                          .s = td_checkpoint_settings(checkpoint, err)};
    find_family(config);
    if (!config->family || config->s.status)
        return config->s.status;
    td_settings outermost = td_checkpoint_settings(checkpoint, err);
    if (config->is_multimodal)
        td_keys_check_folder(&outermost, config->family);
    refuse_other_contents(&outermost, checkpoint);
    TD_TRY(outermost.status);
    if (config->is_gguf) {
        check_gguf(config);
    } else {
        TD_TRY(add_defaults(config, err));
        td_keys_check_folder(&config->s, config->family);
    }
    return config->s.status;
}

void td_config_close(td_config *config)
{
    json_decref(config->owned);
}
