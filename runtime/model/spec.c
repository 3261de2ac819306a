#include "model/spec.h"

#include "model/rope.h"

#define MAX_WIDTH (1U << 20)
#define MAX_HEADS 1024U
#define MAX_VOCAB (1U << 22)

static const td_family families[] = {
    {.gguf_name = "llama",
     .hf_name = "llama",
     .hf_activation = "silu",
     .gate = TD_GATE_SILU,
     .gguf_interleaves = true},
};

static const struct {
    const char *gguf, *hf;
} keys[TD_KEYS] = {
    [TD_KEY_LAYERS] = {"block_count", "num_hidden_layers"},
    [TD_KEY_WIDTH] = {"embedding_length", "hidden_size"},
    [TD_KEY_FFN_WIDTH] = {"feed_forward_length", "intermediate_size"},
    [TD_KEY_HEADS] = {"attention.head_count", "num_attention_heads"},
    [TD_KEY_KV_HEADS] = {"attention.head_count_kv", "num_key_value_heads"},
    [TD_KEY_HEAD_DIM] = {"attention.key_length", "head_dim"},
    [TD_KEY_VOCAB] = {"vocab_size", "vocab_size"},
    [TD_KEY_CONTEXT] = {"context_length", "max_position_embeddings"},
    [TD_KEY_EPSILON] = {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
};

td_key_name td_gguf_key(const td_spec *spec, const char *suffix)
{
    td_key_name name;
    snprintf(name.text, sizeof(name.text), "%s.%s", spec->family->gguf_name, suffix);
    return name;
}

td_key_name td_spec_key(const td_spec *spec, bool is_gguf, td_key key)
{
    td_key_name name = td_gguf_key(spec, keys[key].gguf);
    if (!is_gguf)
        snprintf(name.text, sizeof(name.text), "%s", keys[key].hf);
    return name;
}

static const td_family *find_family(td_settings *s, bool is_gguf)
{
    const char *name = td_settings_text(s, is_gguf ? "general.architecture" : "model_type", NULL);
    for (size_t i = 0; i < TD_COUNT(families); i++) {
        if (strcmp(name, is_gguf ? families[i].gguf_name : families[i].hf_name) == 0)
            return &families[i];
    }
    td_settings_fail(
        s, TANDEM_E_UNSUPPORTED,
        "the architecture \"%s\" is not supported; use a model of the llama architecture", name);
    return NULL;
}

static void read_sizes(const td_checkpoint *checkpoint, td_settings *s, td_spec *spec)
{
    td_key_name names[TD_KEYS];
    for (td_key key = 0; key < TD_KEYS; key++)
        names[key] = td_spec_key(spec, checkpoint->is_gguf, key);
    const td_tensor *embedding = td_checkpoint_find(checkpoint, "token_embd.weight");
    int64_t vocab = embedding ? (int64_t)TD_MIN(embedding->shape[1], MAX_VOCAB) : TD_REQUIRED;

    td_heads *heads = &spec->heads;
    spec->layer_count =
        td_settings_count(s, names[TD_KEY_LAYERS].text, TD_REQUIRED, 1, TD_MAX_LAYERS);
    spec->width = td_settings_count(s, names[TD_KEY_WIDTH].text, TD_REQUIRED, 1, MAX_WIDTH);
    spec->ffn_width = td_settings_count(s, names[TD_KEY_FFN_WIDTH].text, TD_REQUIRED, 1, MAX_WIDTH);
    spec->vocab = td_settings_count(s, names[TD_KEY_VOCAB].text, vocab ? vocab : 1, 1, MAX_VOCAB);
    spec->context =
        td_settings_count(s, names[TD_KEY_CONTEXT].text, TD_REQUIRED, 2, TD_MAX_CONTEXT);
    spec->epsilon = (float)td_settings_positive(s, names[TD_KEY_EPSILON].text,
                                                checkpoint->is_gguf ? TD_REQUIRED : 1e-6);
    heads->count = td_settings_count(s, names[TD_KEY_HEADS].text, TD_REQUIRED, 1, MAX_HEADS);
    heads->kv_count = td_settings_count(s, names[TD_KEY_KV_HEADS].text, heads->count, 1, MAX_HEADS);
    heads->dim =
        td_settings_count(s, names[TD_KEY_HEAD_DIM].text, spec->width / heads->count, 1, MAX_WIDTH);

    if (heads->count % heads->kv_count)
        td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" (%u) must divide \"%s\" (%u)",
                         names[TD_KEY_KV_HEADS].text, heads->kv_count, names[TD_KEY_HEADS].text,
                         heads->count);
    if (heads->dim == 0 || heads->dim % 2 || heads->dim > TD_MAX_HEAD_DIM)
        td_settings_fail(
            s, TANDEM_E_FORMAT,
            "the head size (\"%s\", or \"%s\" over \"%s\") is %u, but must be even and at most %u",
            names[TD_KEY_HEAD_DIM].text, names[TD_KEY_WIDTH].text, names[TD_KEY_HEADS].text,
            heads->dim, TD_MAX_HEAD_DIM);
}

/* Settings that would change the result if they were ignored. */
static void refuse_variants(td_settings *s, const td_spec *spec, bool is_gguf)
{
    if (is_gguf) {
        td_key_name experts = td_gguf_key(spec, "expert_count");
        if (td_settings_count(s, experts.text, 0, 0, UINT32_MAX) > 0)
            td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                             "mixtures of experts (\"%s\") are not supported; use a dense model",
                             experts.text);
        return;
    }
    const char *activation = td_settings_text(s, "hidden_act", spec->family->hf_activation);
    if (strcmp(activation, spec->family->hf_activation) != 0)
        td_settings_fail(s, TANDEM_E_UNSUPPORTED, "\"hidden_act\" is %s; only %s is supported",
                         activation, spec->family->hf_activation);
    if (td_settings_has(s, "quantization_config"))
        td_settings_fail(
            s, TANDEM_E_UNSUPPORTED,
            "\"quantization_config\" is not supported; use the 16-bit model, or a quantised GGUF");
}

tandem_status td_spec_read(const td_checkpoint *checkpoint, td_spec *spec, tandem_error *err)
{
    td_settings s = td_checkpoint_settings(checkpoint, err);
    *spec = (td_spec){.family = find_family(&s, checkpoint->is_gguf), .group_count = 1};
    if (!spec->family)
        return s.status;
    if (checkpoint->tensors.size == 0)
        td_settings_fail(&s, TANDEM_E_UNSUPPORTED,
                         "there are no weights here; give the whole model");
    refuse_variants(&s, spec, checkpoint->is_gguf);
    read_sizes(checkpoint, &s, spec);
    spec->may_tie_output =
        checkpoint->is_gguf || td_settings_flag(&s, "tie_word_embeddings", false);
    if (!s.status)
        td_rope_read(checkpoint, &s, spec);
    return s.status;
}
