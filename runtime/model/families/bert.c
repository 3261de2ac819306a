/* Encoders: BERT, and RoBERTa and XLM-RoBERTa, which differ only in where their positions start.
 * GGUFs of all three have the bert architecture, and their positions start at 0. */
#include <string.h>

#include "model/resolver.h"

static const td_spelling gguf_names[] = {
    {"attn_output_norm.weight", .roles = {TD_ROLE_MIXER_SUM_NORM}},
    {"attn_output_norm.bias", .roles = {TD_ROLE_MIXER_SUM_SHIFT}},
    {"layer_output_norm.weight", .roles = {TD_ROLE_FFN_SUM_NORM}},
    {"layer_output_norm.bias", .roles = {TD_ROLE_FFN_SUM_SHIFT}},
    {"position_embd.", .roles = {TD_ROLE_POSITIONS}},
    {"token_types.", .roles = {TD_ROLE_TOKEN_TYPES}},
    {"token_embd_norm.weight", .roles = {TD_ROLE_EMBEDDING_NORM}},
    {"token_embd_norm.bias", .roles = {TD_ROLE_EMBEDDING_SHIFT}},
    {"cls.", .roles = {TD_ROLE_POOLER}},
    {"cls.output.", .roles = {TD_ROLE_CLASSIFIER}},
    {0},
};

/* Google's own checkpoints call a norm's vectors gamma and beta. */
static const td_spelling hf_names[] = {
    {"attention.self.query.", .roles = {TD_ROLE_Q}},
    {"attention.self.key.", .roles = {TD_ROLE_K}},
    {"attention.self.value.", .roles = {TD_ROLE_V}},
    {"attention.output.dense.", .roles = {TD_ROLE_MIXER_OUT}},
    {"attention.output.LayerNorm.weight", .roles = {TD_ROLE_MIXER_SUM_NORM}},
    {"attention.output.LayerNorm.gamma", .roles = {TD_ROLE_MIXER_SUM_NORM}},
    {"attention.output.LayerNorm.bias", .roles = {TD_ROLE_MIXER_SUM_SHIFT}},
    {"attention.output.LayerNorm.beta", .roles = {TD_ROLE_MIXER_SUM_SHIFT}},
    {"intermediate.dense.", .roles = {TD_ROLE_UP}},
    {"output.dense.", .roles = {TD_ROLE_DOWN}},
    {"output.LayerNorm.weight", .roles = {TD_ROLE_FFN_SUM_NORM}},
    {"output.LayerNorm.gamma", .roles = {TD_ROLE_FFN_SUM_NORM}},
    {"output.LayerNorm.bias", .roles = {TD_ROLE_FFN_SUM_SHIFT}},
    {"output.LayerNorm.beta", .roles = {TD_ROLE_FFN_SUM_SHIFT}},
    {"embeddings.word_embeddings.", .roles = {TD_ROLE_EMBEDDING}},
    {"embeddings.position_embeddings.", .roles = {TD_ROLE_POSITIONS}},
    {"embeddings.token_type_embeddings.", .roles = {TD_ROLE_TOKEN_TYPES}},
    {"embeddings.LayerNorm.weight", .roles = {TD_ROLE_EMBEDDING_NORM}},
    {"embeddings.LayerNorm.gamma", .roles = {TD_ROLE_EMBEDDING_NORM}},
    {"embeddings.LayerNorm.bias", .roles = {TD_ROLE_EMBEDDING_SHIFT}},
    {"embeddings.LayerNorm.beta", .roles = {TD_ROLE_EMBEDDING_SHIFT}},
    {"bert.pooler.dense.", .roles = {TD_ROLE_POOLER}},
    {"classifier.dense.", .roles = {TD_ROLE_POOLER}},
    {"classifier.", .roles = {TD_ROLE_CLASSIFIER}},
    {"classifier.out_proj.", .roles = {TD_ROLE_CLASSIFIER}},
    {0},
};

#define MAX_TOKEN_TYPES 1024U

static uint32_t read_token_types(td_config *config)
{
    if (!config->is_gguf)
        return td_config_count(config, TD_KEY_TOKEN_TYPES, TD_REQUIRED, 1, MAX_TOKEN_TYPES);
    return td_settings_count(&config->s, "tokenizer.ggml.token_type_count", 2, 1, MAX_TOKEN_TYPES);
}

static td_function read_function(td_settings *s)
{
    const char *name = td_settings_text(s, "hidden_act", "gelu");
    if (strcmp(name, "gelu_new") == 0 || strcmp(name, "gelu_pytorch_tanh") == 0)
        return TD_FUNCTION_GELU;
    if (strcmp(name, "gelu") != 0)
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "\"hidden_act\" is %s; only gelu, gelu_new and gelu_pytorch_tanh are "
                         "supported in an encoder",
                         name);
    return TD_FUNCTION_EXACT_GELU;
}

static bool has_classifier(td_config *config)
{
    static const char *const names[] = {"classifier.weight", "classifier.out_proj.weight",
                                        "cls.output.weight"};
    for (size_t i = 0; i < TD_COUNT(names); i++) {
        const td_tensor *tensor = td_checkpoint_find(config->checkpoint, names[i]);
        if (tensor && tensor->shape[1] != 1)
            td_settings_fail(&config->s, TANDEM_E_UNSUPPORTED,
                             "tensor %s sorts texts into %" PRIu64 " classes, which is not "
                             "supported; use a reranker, which gives one score",
                             names[i], tensor->shape[1]);
        if (tensor)
            return true;
    }
    return false;
}

static void read_bert(td_config *config, td_spec *spec, td_layer_spec *layer)
{
    td_settings *s = &config->s;
    const char *positions = td_settings_text(s, "position_embedding_type", "absolute");
    if (strcmp(positions, "absolute") != 0)
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "\"position_embedding_type\" is %s; only absolute is supported",
                         positions);
    if (td_settings_flag(s, "is_decoder", false))
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "\"is_decoder\" is true, which is not supported in an encoder");
    layer->attention.rope = TD_NO_ROPE;
    spec->encoder = (td_encoder_spec){.token_types = read_token_types(config),
                                      .function = read_function(s),
                                      .has_classifier = has_classifier(config)};
}

/* Its positions count on from the id of the padding token. */
static void read_roberta(td_config *config, td_spec *spec, td_layer_spec *layer)
{
    read_bert(config, spec, layer);
    spec->encoder.first_position =
        td_settings_count(&config->s, "pad_token_id", 1, 0, spec->context - 2) + 1;
    spec->context -= spec->encoder.first_position;
}

#define ENCODER                                                                               \
    .hf_defaults = "{\"layer_norm_eps\": 1e-12, \"type_vocab_size\": 2}", .is_encoder = true, \
    .gguf_names = gguf_names, .hf_names = hf_names,                                           \
    .key_names[TD_KEY_EPSILON] = {"attention.layer_norm_epsilon", "layer_norm_eps"}

static const td_prefixes bert = {"bert.", "bert.encoder.layer.", "", 0};
static const td_prefixes roberta = {"roberta.", "roberta.encoder.layer.", "", 0};

const td_family td_family_bert = {
    .hf_name = "bert", .gguf_name = "bert", ENCODER, .hf_prefixes = &bert, .read_own = read_bert};

const td_family td_family_roberta = {
    .hf_name = "roberta", ENCODER, .hf_prefixes = &roberta, .read_own = read_roberta};

const td_family td_family_xlm_roberta = {
    .hf_name = "xlm-roberta", ENCODER, .hf_prefixes = &roberta, .read_own = read_roberta};
