#include "model/spec_settings.h"

#include <math.h>
#include <string.h>

#include "model/layers.h"
#include "model/resolve.h"

#define MAX_VOCAB (1U << 22)

/* A GGUF counts its draft layers among the rest. */
static uint32_t read_layer_count(td_config *c)
{
    c->stored_layers = td_config_count(c, TD_KEY_LAYERS, TD_REQUIRED, 1, TD_MAX_LAYERS);
    if (!c->is_gguf || !c->family->has_draft_layers)
        return c->stored_layers;
    return c->stored_layers - td_config_count(c, TD_KEY_DRAFT_LAYERS, 0, 0, c->stored_layers - 1);
}

static void read_sizes(td_config *c, td_spec *spec)
{
    const td_tensor *embedding = td_checkpoint_find(c->checkpoint, "token_embd.weight");
    int64_t rows = embedding ? (int64_t)TD_MIN(embedding->shape[1], MAX_VOCAB) : 0;
    int64_t vocab = c->is_gguf ? TD_MAX(rows, 1) : TD_REQUIRED;

    spec->layer_count = read_layer_count(c);
    spec->width = td_config_count(c, TD_KEY_WIDTH, TD_REQUIRED, 1, TD_MAX_WIDTH);
    spec->vocab = td_config_count(c, TD_KEY_VOCAB, vocab, 1, MAX_VOCAB);
    spec->context = td_config_count(c, TD_KEY_CONTEXT, TD_REQUIRED, 2, TD_MAX_CONTEXT);

    td_key_name key = td_config_key(c, TD_KEY_EPSILON);
    spec->epsilon = (float)td_settings_positive(&c->s, key.text, c->is_gguf ? TD_REQUIRED : 1e-6);
    if (spec->epsilon >= 1)
        td_settings_fail(&c->s, TANDEM_E_FORMAT, "\"%s\" must be below 1", key.text);
}

/* The KV heads or the FFN's width of one layer. Only a list may give 0. */
static uint32_t read_size(td_config *c, td_key key, uint32_t layer, int64_t fallback, uint32_t max)
{
    td_key_name name = td_config_key(c, key);
    if (c->is_gguf && c->family->lists_sizes && td_config_is_list(c, name.text))
        return td_config_entry(c, name.text, layer, 0, max);
    return td_settings_count(&c->s, name.text, fallback, 1, max);
}

static void read_layer_sizes(td_config *c, uint32_t index, td_layer_spec *layer)
{
    td_heads *heads = &layer->attention.heads;
    heads->kv_count = read_size(c, TD_KEY_KV_HEADS, index, heads->count, TD_MAX_HEADS);
    layer->ffn.width = read_size(c, TD_KEY_FFN_WIDTH, index, 0, TD_MAX_WIDTH);
}

static void read_heads(td_config *c, const td_spec *spec, td_heads *heads)
{
    heads->count = td_config_count(c, TD_KEY_HEADS, TD_REQUIRED, 1, TD_MAX_HEADS);
    heads->dim = td_config_count(c, TD_KEY_HEAD_DIM, spec->width / heads->count, 1, TD_MAX_WIDTH);
    if (heads->dim == 0 || heads->dim % 2 || heads->dim > TD_MAX_HEAD_DIM)
        td_settings_fail(
            &c->s, TANDEM_E_FORMAT,
            "the head size (\"%s\", or \"%s\" over \"%s\") is %u, but must be even and at most %u",
            td_config_key(c, TD_KEY_HEAD_DIM).text, td_config_key(c, TD_KEY_WIDTH).text,
            td_config_key(c, TD_KEY_HEADS).text, heads->dim, TD_MAX_HEAD_DIM);
    if (!c->is_gguf)
        return;
    td_key_name values = td_gguf_key(c, "attention.value_length");
    if (td_settings_count(&c->s, values.text, heads->dim, 1, TD_MAX_WIDTH) != heads->dim)
        td_settings_fail(&c->s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" differs from the head size of %u (\"%s\"), which is not supported",
                         values.text, heads->dim, td_config_key(c, TD_KEY_HEAD_DIM).text);
}

void td_experts_read(td_config *config, td_experts *experts)
{
    experts->count = td_config_count(config, TD_KEY_EXPERTS, TD_REQUIRED, 1, TD_MAX_EXPERTS);
    experts->picks = td_config_count(config, TD_KEY_PICKS, TD_REQUIRED, 1, experts->count);
    experts->width = td_config_count(config, TD_KEY_EXPERT_WIDTH, TD_REQUIRED, 1, TD_MAX_WIDTH);
    td_key_name key =
        td_config_name(config, (td_key_names){"expert_weights_norm", "norm_topk_prob"});
    experts->renormalise = td_settings_flag(&config->s, key.text, config->is_gguf);
}

static bool has_experts(td_config *c)
{
    if (c->family->has_experts)
        return true;
    if (!c->is_gguf || !td_config_count(c, TD_KEY_EXPERTS, 0, 0, TD_MAX_EXPERTS))
        return false;
    if (!c->family->gguf_may_have_experts)
        td_settings_fail(&c->s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" is not 0, but experts are not supported in a %s model",
                         td_config_key(c, TD_KEY_EXPERTS).text, c->family->gguf_name);
    return true;
}

/* What can be judged only once every layer is known. */
static void check_layers(td_config *c, const td_spec *spec)
{
    bool attends = false;
    for (const td_layer_spec *layer = spec->layers; layer < spec->layers + spec->layer_count;
         layer++) {
        td_heads heads = layer->attention.heads;
        if (td_runs_dense_ffn(&layer->ffn) && !layer->ffn.width)
            td_settings_fail(&c->s, TANDEM_E_FORMAT, "\"%s\" is missing",
                             td_config_key(c, TD_KEY_FFN_WIDTH).text);
        if (!td_attends(layer))
            continue;
        attends = true;
        if (!heads.kv_count || heads.count % heads.kv_count)
            td_settings_fail(&c->s, TANDEM_E_FORMAT, "\"%s\" (%u) must divide \"%s\" (%u)",
                             td_config_key(c, TD_KEY_KV_HEADS).text, heads.kv_count,
                             td_config_key(c, TD_KEY_HEADS).text, heads.count);
    }
    if (!attends)
        td_settings_fail(&c->s, TANDEM_E_UNSUPPORTED,
                         "none of the %u layers that \"%s\" gives attends, which is not supported",
                         spec->layer_count, td_config_key(c, TD_KEY_LAYERS).text);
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
    *spec = (td_spec){.embedding_scale = 1,
                      .lacks_output = family->is_encoder || td_is_bare_decoder(config)};
    read_sizes(config, spec);
    read_heads(config, spec, &layer.attention.heads);
    if (has_experts(config))
        td_experts_read(config, &layer.ffn.experts);
    TD_TRY(config->s.status);

    if (!family->is_encoder)
        layer.ffn.gate = read_gate(config);
    layer.attention.scale = (float)(1 / sqrt(layer.attention.heads.dim));
    if (family->read_own)
        family->read_own(config, spec, &layer);
    for (uint32_t i = 0; i < spec->layer_count; i++) {
        spec->layers[i] = layer;
        read_layer_sizes(config, i, &spec->layers[i]);
    }
    td_layers_read(config, spec);
    TD_TRY(config->s.status);

    if (family->read_layers)
        family->read_layers(config, spec);
    check_layers(config, spec);
    return config->s.status;
}
