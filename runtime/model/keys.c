/* A key that changes a model's maths is either read by this folder, or listed here as a feature
 * that Tandem lacks outside the families which list it. What happens to any other key depends on
 * where it is:
 *
 *   config.json              Ignored. `transformers` defines these families and ignores it too, and
 *                            published files carry many from training and from other programs.
 *   a RoPE's object          Refused, since all that stands there is about the angles.
 *   a GGUF's "ARCH." keys    Refused, since all of them describe the network.
 *
 * tests/end_to_end/test_keys.py holds these lists against `transformers` and the `gguf` package. */
#include "model/keys.h"

#include <string.h>

#include "base/arith.h"

/* A feature that Tandem lacks. Its key may be absent, null, or have a value that turns it off. */
typedef struct lacking {
    const char *key, *what;
    const char *off; /* a JSON list */
} lacking;

#define ZERO "[0, false]"
#define ZERO_OR_ONE "[0, 1]"

static const lacking folder_lacks[] = {
    {"attn_logit_softcapping", "capped attention scores", ZERO},
    {"final_logit_softcapping", "capped logits", ZERO},
    {"use_bidirectional_attention", "attention to later tokens", ZERO},
    {"is_causal", "attention to later tokens", "[true]"},
    {"attention_chunk_size", "attention within chunks", ZERO},
    {"kv_sharing_modes", "layers that share keys and values", "[[]]"},
    {"per_layer_config", "settings that differ by layer", "[{}]"},
    {"output_gate_type", "another gate on a DeltaNet's result", "[\"silu\", \"swish\"]"},
    {"rope_interleaved", "rotation of neighbouring dimensions", ZERO},
    {"transformers_weights", "weights in a file of another name",
     "[\"model.safetensors\", \"model.safetensors.index.json\"]"},
};

static const lacking rope_lacks[] = {
    {"extrapolation_factor", "another blend for YaRN", "[1]"},
    {"llama_4_scaling_beta", "queries that grow with their position", ZERO},
};

static const char *const rope_reads[] = {
    "rope_type",
    "type",
    "rope_theta",
    "partial_rotary_factor",
    "factor",
    "original_max_position_embeddings",
    "attention_factor",
    "beta_fast",
    "beta_slow",
    "truncate",
    "mscale",
    "mscale_all_dim",
    "short_factor",
    "long_factor",
    "low_freq_factor",
    "high_freq_factor",
    "sliding_attention",
};

/* Published models have these, and `transformers` takes no notice of them for a text. */
static const char *const rope_ignores[] = {"finetuned", "attn_factor", "mrope_section",
                                           "mrope_interleaved"};

static const lacking gguf_lacks[] = {
    {"attn_logit_softcapping", "capped attention scores", ZERO},
    {"final_logit_softcapping", "capped logits", ZERO},
    {"router_logit_softcapping", "capped router scores", ZERO},
    {"logit_scale", "scaled logits", ZERO_OR_ONE},
    {"embedding_scale", "scaled embeddings", ZERO},
    {"residual_scale", "scaled residuals", ZERO_OR_ONE},
    {"use_parallel_residual", "attention and the FFN side by side", ZERO},
    {"nextn_predict_layers", "layers that predict further tokens", ZERO},
    {"tensor_data_layout", "another order of weights", "[\"reference\", \"Meta AI original pth\"]"},
    {"attention.scale", "another scale for attention scores", ZERO},
    {"attention.max_alibi_bias", "ALiBi", ZERO},
    {"attention.clamp_kqv", "clamped Q, K and V", ZERO},
    {"attention.shared_kv_layers", "layers that share keys and values", ZERO},
    {"leading_dense_block_count", "dense layers before the experts", ZERO},
    {"expert_shared_count", "shared experts", ZERO},
    {"expert_group_count", "routing by groups of experts", ZERO_OR_ONE},
    {"expert_group_used_count", "routing by groups of experts", ZERO_OR_ONE},
    {"expert_weights_scale", "scaled expert weights", ZERO_OR_ONE},
    {"expert_gating_func", "routing other than by softmax", ZERO_OR_ONE},
    {"rope.scaling.yarn_log_multiplier", "DeepSeek's form of YaRN", ZERO},
    {"rope.scaling.yarn_ext_factor", "another blend for YaRN", "[1, -1]"},
    {"rope.global.freq_base", "RoPE settings that leave the scaling unstated", ZERO},
};

static const char *const gguf_reads[] = {
    "block_count",
    "context_length",
    "embedding_length",
    "feed_forward_length",
    "vocab_size",
    "attention.causal",
    "attention.head_count",
    "attention.head_count_kv",
    "attention.key_length",
    "attention.value_length",
    "attention.layer_norm_rms_epsilon",
    "attention.sliding_window",
    "expert_count",
    "expert_used_count",
    "expert_feed_forward_length",
    "expert_weights_norm",
    "rope.dimension_count",
    "rope.freq_base",
    "rope.scale_linear",
    "rope.scaling.type",
    "rope.scaling.factor",
    "rope.scaling.attn_factor",
    "rope.scaling.original_context_length",
    "rope.scaling.yarn_attn_factor",
    "rope.scaling.yarn_beta_fast",
    "rope.scaling.yarn_beta_slow",
    "rope.scaling.yarn_truncate",
};

/* These describe parts that give no logits, or whose tensors would be refused if they were there.
 * A name that ends in a dot stands for all that start with it. */
static const char *const gguf_ignores[] = {
    "pooling_type",
    "classifier.",
    "vision.",
    "mm.",
    "rope.scaling.finetuned",
    "attention.layer_norm_epsilon",
    "expert_shared_feed_forward_length",
};

static bool is_listed(const char *key, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(names[i]);
        if (strncmp(key, names[i], length) == 0 && (!key[length] || key[length - 1] == '.'))
            return true;
    }
    return false;
}

#define IS_LISTED(key, names) is_listed(key, names, TD_COUNT(names))

/* `own` is one of a family's lists of keys. */
static bool is_own(const char *key, const char *const *own)
{
    size_t count = 0;
    while (own && own[count])
        count++;
    return is_listed(key, own, count);
}

static const lacking *find_lacking(const char *key, const lacking *features, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(key, features[i].key) == 0)
            return &features[i];
    }
    return NULL;
}

/* To JSON's library, 1 and 1.0 differ. */
static bool is_same(const json_t *a, const json_t *b)
{
    if (json_is_number(a) && json_is_number(b))
        return json_number_value(a) == json_number_value(b);
    return json_equal(a, b);
}

static void refuse_unless_off(td_settings *s, const char *key, const lacking *feature)
{
    if (s->status || !td_settings_has(s, key))
        return;
    json_t *values = NULL;
    td_json_from_text(feature->off, strlen(feature->off), 0, &values, NULL);
    if (!values)
        s->status = td_fail_no_memory(s->err);
    bool is_off = false;
    for (size_t i = 0; i < json_array_size(values) && !is_off; i++)
        is_off = is_same(json_object_get(s->object, key), json_array_get(values, i));
    json_decref(values);
    if (!is_off)
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" (%s) is not supported; use a model without it", key,
                         feature->what);
}

static void refuse_unknown(td_settings *s, const char *key)
{
    if (td_settings_has(s, key))
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" is not supported in this kind of model, and ignoring it could "
                         "change the results; use a model without it",
                         key);
}

/* In these two, each tensor's type and name say how it is stored. */
static bool is_known_quantisation(const td_settings *s)
{
    static const char *const methods[] = {"fp8", "mxfp4"};
    const char *method = json_string_value(
        json_object_get(json_object_get(s->object, "quantization_config"), "quant_method"));
    return method && IS_LISTED(method, methods);
}

void td_keys_check_folder(td_settings *s, const td_family *family)
{
    for (size_t i = 0; i < TD_COUNT(folder_lacks); i++) {
        if (!is_own(folder_lacks[i].key, family->hf_keys))
            refuse_unless_off(s, folder_lacks[i].key, &folder_lacks[i]);
    }
    if (td_settings_has(s, "quantization_config") && !is_known_quantisation(s))
        td_settings_fail(
            s, TANDEM_E_UNSUPPORTED,
            "\"quantization_config\" is not supported unless its \"quant_method\" is fp8 "
            "or mxfp4; use the 16-bit model with " TD_PARAM(quantize) ", or a quantised GGUF");
}

void td_keys_check_rope(td_settings *s, const td_family *family)
{
    json_t *object = (json_t *)s->object;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        if (is_own(key, family->hf_keys))
            continue;
        const lacking *feature = find_lacking(key, rope_lacks, TD_COUNT(rope_lacks));
        if (feature)
            refuse_unless_off(s, key, feature);
        else if (!IS_LISTED(key, rope_reads) && !IS_LISTED(key, rope_ignores))
            refuse_unknown(s, key);
    }
}

void td_keys_check_gguf(td_settings *s, const td_family *family)
{
    json_t *object = (json_t *)s->object;
    size_t length = strlen(family->gguf_name);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        if (strncmp(key, family->gguf_name, length) != 0 || key[length] != '.')
            continue;
        const char *suffix = key + length + 1;
        if (is_own(suffix, family->gguf_keys))
            continue;
        const lacking *feature = find_lacking(suffix, gguf_lacks, TD_COUNT(gguf_lacks));
        if (feature)
            refuse_unless_off(s, key, feature);
        else if (!IS_LISTED(suffix, gguf_reads) && !IS_LISTED(suffix, gguf_ignores))
            refuse_unknown(s, key);
    }
}
