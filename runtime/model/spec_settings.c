#include "model/spec_settings.h"

#include <math.h>
#include <string.h>

#include "model/layers.h"

#define MAX_WIDTH (1U << 20)
#define MAX_HEADS 1024U
#define MAX_VOCAB (1U << 22)

static void read_sizes(td_config *c, td_spec *spec, td_ffn_spec *ffn)
{
    const td_tensor *embedding = td_checkpoint_find(c->checkpoint, "token_embd.weight");
    int64_t vocab = embedding ? (int64_t)TD_MIN(embedding->shape[1], MAX_VOCAB) : TD_REQUIRED;

    spec->layer_count = td_config_count(c, TD_KEY_LAYERS, TD_REQUIRED, 1, TD_MAX_LAYERS);
    spec->width = td_config_count(c, TD_KEY_WIDTH, TD_REQUIRED, 1, MAX_WIDTH);
    ffn->width = td_config_count(c, TD_KEY_FFN_WIDTH, TD_REQUIRED, 1, MAX_WIDTH);
    spec->vocab = td_config_count(c, TD_KEY_VOCAB, vocab ? vocab : 1, 1, MAX_VOCAB);
    spec->context = td_config_count(c, TD_KEY_CONTEXT, TD_REQUIRED, 2, TD_MAX_CONTEXT);

    td_key_name key = td_config_key(c, TD_KEY_EPSILON);
    spec->epsilon = (float)td_settings_positive(&c->s, key.text, c->is_gguf ? TD_REQUIRED : 1e-6);
    if (spec->epsilon >= 1)
        td_settings_fail(&c->s, TANDEM_E_FORMAT, "\"%s\" must be below 1", key.text);
}

static void read_heads(td_config *c, const td_spec *spec, td_heads *heads)
{
    heads->count = td_config_count(c, TD_KEY_HEADS, TD_REQUIRED, 1, MAX_HEADS);
    heads->kv_count = td_config_count(c, TD_KEY_KV_HEADS, heads->count, 1, MAX_HEADS);
    heads->dim = td_config_count(c, TD_KEY_HEAD_DIM, spec->width / heads->count, 1, MAX_WIDTH);

    if (heads->count % heads->kv_count)
        td_settings_fail(&c->s, TANDEM_E_FORMAT, "\"%s\" (%u) must divide \"%s\" (%u)",
                         td_config_key(c, TD_KEY_KV_HEADS).text, heads->kv_count,
                         td_config_key(c, TD_KEY_HEADS).text, heads->count);
    if (heads->dim == 0 || heads->dim % 2 || heads->dim > TD_MAX_HEAD_DIM)
        td_settings_fail(
            &c->s, TANDEM_E_FORMAT,
            "the head size (\"%s\", or \"%s\" over \"%s\") is %u, but must be even and at most %u",
            td_config_key(c, TD_KEY_HEAD_DIM).text, td_config_key(c, TD_KEY_WIDTH).text,
            td_config_key(c, TD_KEY_HEADS).text, heads->dim, TD_MAX_HEAD_DIM);
    if (!c->is_gguf)
        return;
    td_key_name values = td_gguf_key(c, "attention.value_length");
    if (td_settings_count(&c->s, values.text, heads->dim, 1, MAX_WIDTH) != heads->dim)
        td_settings_fail(&c->s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" differs from the head size of %u (\"%s\"), which is not supported",
                         values.text, heads->dim, td_config_key(c, TD_KEY_HEAD_DIM).text);
}

static void read_experts(td_config *c, td_experts *experts)
{
    if (c->family->has_experts)
        experts->count = td_config_count(c, TD_KEY_EXPERTS, TD_REQUIRED, 1, TD_MAX_EXPERTS);
    else if (c->is_gguf)
        experts->count = td_config_count(c, TD_KEY_EXPERTS, 0, 0, TD_MAX_EXPERTS);
    if (!experts->count)
        return;
    experts->picks = td_config_count(c, TD_KEY_PICKS, TD_REQUIRED, 1, experts->count);
    experts->width = td_config_count(c, TD_KEY_EXPERT_WIDTH, TD_REQUIRED, 1, MAX_WIDTH);
    if (c->is_gguf)
        experts->renormalise =
            td_settings_flag(&c->s, td_gguf_key(c, "expert_weights_norm").text, true);
    else
        experts->renormalise = td_settings_flag(&c->s, "norm_topk_prob", false);
}

static td_gate read_gate(td_config *c)
{
    const char *key = c->family->activation_key ? c->family->activation_key : "hidden_act";
    const char *name = c->family->uses_gelu ? "gelu_pytorch_tanh" : "silu";
    if (!c->is_gguf)
        name = td_settings_text(&c->s, key, name);
    if (strcmp(name, "gelu_pytorch_tanh") == 0)
        return TD_GATE_GELU;
    if (strcmp(name, "silu") != 0 && strcmp(name, "swish") != 0)
        td_settings_fail(&c->s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" is %s; only silu and gelu_pytorch_tanh are supported", key, name);
    return TD_GATE_SILU;
}

tandem_status td_spec_read(td_config *config, td_spec *spec)
{
    const td_family *family = config->family;
    td_layer_spec layer = {.attention.has_qk_norms = family->has_qk_norms,
                           .has_post_norms = family->has_post_norms};
    *spec = (td_spec){.embedding_scale = 1};
    read_sizes(config, spec, &layer.ffn);
    read_heads(config, spec, &layer.attention.heads);
    read_experts(config, &layer.ffn.experts);
    TD_TRY(config->s.status);

    layer.ffn.gate = read_gate(config);
    layer.attention.scale = (float)(1 / sqrt(layer.attention.heads.dim));
    if (family->read_own)
        family->read_own(config, spec, &layer);
    for (uint32_t i = 0; i < spec->layer_count; i++)
        spec->layers[i] = layer;
    td_layers_read(config, spec);
    return config->s.status;
}
