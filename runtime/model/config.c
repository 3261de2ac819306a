#include "model/config.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "model/keys.h"

typedef struct names {
    const char *gguf, *hf;
} names;

/* Where two are given, the first counts if the checkpoint has it. */
static const names keys[TD_KEYS][2] = {
    [TD_KEY_LAYERS] = {{"block_count", "num_hidden_layers"}},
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
};

/* These hold a text model under "text_config", beside a vision model. */
static const struct {
    const char *name, *text_name;
} multimodal[] = {{"gemma3", "gemma3_text"}, {"mistral3", "mistral"}};

td_key_name td_gguf_key(const td_config *config, const char *suffix)
{
    td_key_name name;
    snprintf(name.text, sizeof(name.text), "%s.%s", config->family->gguf_name, suffix);
    return name;
}

static td_key_name spell(const td_config *config, names both)
{
    if (config->is_gguf)
        return td_gguf_key(config, both.gguf);
    td_key_name name;
    snprintf(name.text, sizeof(name.text), "%s", both.hf);
    return name;
}

td_key_name td_config_key(const td_config *config, td_key key)
{
    td_key_name name = spell(config, keys[key][0]);
    return keys[key][1].hf && !td_settings_has(&config->s, name.text) ? spell(config, keys[key][1])
                                                                      : name;
}

uint32_t td_config_count(td_config *config, td_key key, int64_t fallback, uint32_t min,
                         uint32_t max)
{
    return td_settings_count(&config->s, td_config_key(config, key).text, fallback, min, max);
}

double td_gguf_positive(td_config *config, const char *suffix, double fallback)
{
    td_key_name key = td_gguf_key(config, suffix);
    const json_t *value = json_object_get(config->s.object, key.text);
    if (json_is_number(value) && json_number_value(value) == 0 && fallback != TD_REQUIRED)
        return fallback;
    return td_settings_positive(&config->s, key.text, fallback);
}

/* Moves the settings into "text_config" if there is a text model inside. */
static const char *find_hf_name(td_config *config)
{
    td_settings *s = &config->s;
    const char *name = td_settings_text(s, "model_type", NULL);
    for (size_t i = 0; i < TD_COUNT(multimodal); i++) {
        if (strcmp(name, multimodal[i].name) != 0)
            continue;
        const json_t *text = td_settings_nested(s, "text_config", JSON_OBJECT);
        config->is_multimodal = true;
        if (!text)
            td_settings_fail(s, TANDEM_E_FORMAT, "\"text_config\" is missing");
        s->object = text;
        return td_settings_text(s, "model_type", multimodal[i].text_name);
    }
    return name;
}

static void find_family(td_config *config)
{
    const char *name = config->is_gguf ? td_settings_text(&config->s, "general.architecture", NULL)
                                       : find_hf_name(config);
    config->family = td_family_find(name, config->is_gguf);
    if (config->family)
        return;
    char known[160];
    td_family_names(config->is_gguf, known, sizeof(known));
    td_settings_fail(&config->s, TANDEM_E_UNSUPPORTED,
                     "the architecture \"%s\" is not supported; use one of %s", name, known);
}

static tandem_status add_defaults(td_config *config, tandem_error *err)
{
    const json_t *tied = json_object_get(config->checkpoint->settings, "tie_word_embeddings");
    td_json_from_text(config->family->hf_defaults, strlen(config->family->hf_defaults), 0,
                      &config->owned, NULL);
    if (!config->owned ||
        (tied && json_object_set(config->owned, "tie_word_embeddings", (json_t *)tied) != 0) ||
        json_object_update(config->owned, (json_t *)config->s.object) != 0)
        return td_fail_no_memory(err);
    config->s.object = config->owned;
    return TANDEM_OK;
}

static void check_gguf(td_config *config)
{
    td_keys_check_gguf(&config->s, config->family);
    td_key_name causal = td_gguf_key(config, "attention.causal");
    if (!td_settings_flag(&config->s, causal.text, true))
        td_settings_fail(&config->s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" is false, so this model does not generate text", causal.text);
}

/* Files that have a family's name, and are not such a model's plain weights. */
static void refuse_other_contents(td_settings *s, const td_checkpoint *checkpoint)
{
    if (strcmp(td_settings_text(s, "general.type", "model"), "adapter") == 0)
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "this is a LoRA adapter; merge it into its model, and give that");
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
        td_keys_check_folder(&outermost);
    refuse_other_contents(&outermost, checkpoint);
    TD_TRY(outermost.status);
    if (config->is_gguf) {
        check_gguf(config);
    } else {
        TD_TRY(add_defaults(config, err));
        td_keys_check_folder(&config->s);
    }
    return config->s.status;
}

void td_config_close(td_config *config)
{
    json_decref(config->owned);
}
