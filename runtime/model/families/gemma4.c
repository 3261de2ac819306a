/* Gemma 4's text models. *Global* layers, those without a window, have larger heads than the rest.
 * The small models add per-layer embeddings, and late layers that borrow KV; the mixture runs its
 * experts beside the dense FFN. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "model/names.h"
#include "model/spec_settings.h"

#define MAX_TABLE_WIDTH 4096U
#define DEFAULT_GLOBAL_HEAD_DIM 512

static const td_spelling gguf_names[] = {
    {"post_ffw_norm_1.", .roles = {TD_ROLE_DENSE_POST_NORM}},
    {"ffn_gate_inp.scale", .roles = {TD_ROLE_ROUTER_NORM}},
    {"pre_ffw_norm_2.", .roles = {TD_ROLE_EXPERTS_NORM}},
    {"ffn_down_exps.scale", .roles = {TD_ROLE_EXPERT_SCALES}},
    {"post_ffw_norm_2.", .roles = {TD_ROLE_EXPERTS_POST_NORM}},
    {"inp_gate.", .roles = {TD_ROLE_TABLE_GATE}},
    {"proj.", .roles = {TD_ROLE_TABLE_OUT}},
    {"post_norm.", .roles = {TD_ROLE_TABLE_POST_NORM}},
    {"layer_output_scale.", .roles = {TD_ROLE_FACTOR}},
    {"per_layer_token_embd.", .roles = {TD_ROLE_TABLE}},
    {"per_layer_model_proj.", .roles = {TD_ROLE_TABLE_PROJECTION}},
    {"per_layer_proj_norm.", .roles = {TD_ROLE_TABLE_NORM}},
    {0},
};

static const td_spelling hf_names[] = {
    {"pre_feedforward_layernorm.", .roles = {TD_ROLE_FFN_NORM}},
    {"post_feedforward_layernorm_1.", .roles = {TD_ROLE_DENSE_POST_NORM}},
    {"router.scale", .roles = {TD_ROLE_ROUTER_NORM}},
    {"router.proj.", .roles = {TD_ROLE_ROUTER}},
    {"pre_feedforward_layernorm_2.", .roles = {TD_ROLE_EXPERTS_NORM}},
    {"router.per_expert_scale", .roles = {TD_ROLE_EXPERT_SCALES}},
    {"experts.gate_up_proj", .roles = {TD_ROLE_EXPERT_GATE, TD_ROLE_EXPERT_UP}},
    {"experts.down_proj", .roles = {TD_ROLE_EXPERT_DOWN}},
    {"experts.#.gate_proj.", .roles = {TD_ROLE_EXPERT_GATE}},
    {"experts.#.up_proj.", .roles = {TD_ROLE_EXPERT_UP}},
    {"experts.#.down_proj.", .roles = {TD_ROLE_EXPERT_DOWN}},
    {"post_feedforward_layernorm_2.", .roles = {TD_ROLE_EXPERTS_POST_NORM}},
    {"per_layer_input_gate.", .roles = {TD_ROLE_TABLE_GATE}},
    {"per_layer_projection.", .roles = {TD_ROLE_TABLE_OUT}},
    {"post_per_layer_input_norm.", .roles = {TD_ROLE_TABLE_POST_NORM}},
    {"layer_scalar", .roles = {TD_ROLE_FACTOR}},
    {"embed_tokens_per_layer.", .roles = {TD_ROLE_TABLE}},
    {"per_layer_model_projection.", .roles = {TD_ROLE_TABLE_PROJECTION}},
    {"per_layer_projection_norm.", .roles = {TD_ROLE_TABLE_NORM}},
    {0},
};

static const td_key_names shaping_keys[] = {
    {"attention.sliding_window_pattern", "layer_types"},
    {"attention.key_length_swa", "global_head_dim"},
    {"attention.shared_kv_layers", "num_kv_shared_layers"},
    {"embedding_length_per_layer_input", "hidden_size_per_layer_input"},
    {.hf = "num_global_key_value_heads"},
    {.hf = "per_layer_config"},
    {.hf = "attention_k_eq_v"},
    {.hf = "use_double_wide_mlp"},
    {.hf = "enable_moe_block"},
    {0},
};

static const char *const gguf_keys[] = {
    "attention.sliding_window_pattern",
    "attention.shared_kv_layers",
    "attention.key_length_swa",
    "attention.value_length_swa",
    "embedding_length_per_layer_input",
    "final_logit_softcapping",
    "rope.dimension_count_swa",
    "rope.freq_base_swa",
    NULL,
};

static const char *const hf_keys[] = {"final_logit_softcapping", "per_layer_config",
                                      "use_bidirectional_attention", NULL};

static void read_own(td_config *config, td_spec *spec, td_layer_spec *layer)
{
    const char *cap = "final_logit_softcapping", *sees = "use_bidirectional_attention";
    spec->embedding_scale = sqrtf((float)spec->width);
    spec->logit_cap = (float)td_config_positive(config, (td_key_names){cap, cap}, 0);
    spec->table_width = td_config_count(config, TD_KEY_TABLE_WIDTH, 0, 0, MAX_TABLE_WIDTH);
    layer->attention.scale = 1;
    layer->attention.normalises_values = true;
    layer->has_factor = true;
    if (strcmp(td_settings_text(&config->s, sees, "vision"), "vision") != 0)
        td_settings_fail(&config->s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" (attention to later tokens) is not supported for text", sees);

    td_experts *experts = &layer->ffn.experts;
    if (td_settings_flag(&config->s, "enable_moe_block", false))
        td_experts_read(config, experts);
    if (experts->count)
        experts->renormalise = experts->has_expert_scales = experts->is_beside_dense = true;
}

static uint32_t read_head_dim(td_settings *s, const char *key, int64_t fallback)
{
    uint32_t dim = td_settings_count(s, key, fallback, 2, TD_MAX_HEAD_DIM);
    if (dim % 2)
        td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" must be even", key);
    return dim;
}

/* The usual keys describe the global layers. No key says that V comes from K, but then no global
 * layer has its tensor. */
static void read_gguf_heads(td_config *config, td_spec *spec)
{
    td_key_name keys = td_gguf_key(config, "attention.key_length_swa");
    td_key_name values = td_gguf_key(config, "attention.value_length_swa");
    uint32_t window_dim = read_head_dim(&config->s, keys.text, TD_REQUIRED);
    if (read_head_dim(&config->s, values.text, window_dim) != window_dim)
        td_settings_fail(&config->s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" differs from \"%s\", which is not supported", values.text,
                         keys.text);

    if (!td_checkpoint_find(config->checkpoint, "rope_freqs.weight"))
        td_settings_fail(&config->s, TANDEM_E_FORMAT,
                         "tensor rope_freqs.weight is missing, which says what pairs turn");

    td_kv_source global_source = TD_KV_FROM_KEYS;
    for (uint32_t i = 0; i < spec->layer_count; i++) {
        if (!spec->layers[i].attention.window && (td_gguf_has_tensor(config, i, "attn_v.weight") ||
                                                  td_gguf_has_tensor(config, i, "attn_qkv.weight")))
            global_source = TD_KV_OWN;
    }
    for (uint32_t i = 0; i < spec->layer_count; i++) {
        td_attention_spec *attention = &spec->layers[i].attention;
        if (attention->window)
            attention->heads.dim = window_dim;
        else
            attention->source = global_source;
    }
}

/* "per_layer_config" has an object of settings under the number of each layer that has any. */
static void read_overrides(td_config *config, json_t *by_layer, td_spec *spec)
{
    const char *number;
    json_t *own;
    json_object_foreach (by_layer, number, own) {
        char *end;
        unsigned long layer = strtoul(number, &end, 10);
        td_settings s = {own, config->s.path, config->s.status, config->s.err};
        size_t known = (json_object_get(own, "head_dim") ? 1U : 0U) +
                       (json_object_get(own, "num_key_value_heads") ? 1U : 0U);
        if (end == number || *end || layer >= spec->layer_count || !json_is_object(own) ||
            json_object_size(own) > known) {
            td_settings_fail(&config->s, TANDEM_E_UNSUPPORTED,
                             "\"per_layer_config\" may give only a \"head_dim\" and a "
                             "\"num_key_value_heads\", to layers below \"num_hidden_layers\"");
            return;
        }
        td_heads *heads = &spec->layers[layer].attention.heads;
        heads->dim = read_head_dim(&s, "head_dim", heads->dim);
        heads->kv_count =
            td_settings_count(&s, "num_key_value_heads", heads->kv_count, 1, TD_MAX_HEADS);
        config->s.status = s.status;
    }
}

/* The usual keys describe the layers with a window. */
static void read_hf_heads(td_config *config, td_spec *spec)
{
    td_settings *s = &config->s;
    json_t *overrides = td_settings_nested(s, "per_layer_config", JSON_OBJECT);
    bool values_are_keys = td_settings_flag(s, "attention_k_eq_v", false);
    spec->layers[spec->layer_count - 1].attention.window = 0; /* whatever "layer_types" says */
    for (uint32_t i = 0; i < spec->layer_count; i++) {
        td_attention_spec *attention = &spec->layers[i].attention;
        if (attention->window)
            continue;
        attention->source = values_are_keys ? TD_KV_FROM_KEYS : TD_KV_OWN;
        if (overrides)
            continue;
        attention->heads.dim = read_head_dim(s, "global_head_dim", DEFAULT_GLOBAL_HEAD_DIM);
        if (values_are_keys)
            attention->heads.kv_count = td_settings_count(
                s, "num_global_key_value_heads", attention->heads.kv_count, 1, TD_MAX_HEADS);
    }
    read_overrides(config, overrides, spec);
}

/* Each of the last layers borrows from the latest of its kind that has pages. All layers of a kind
 * share a RoPE, so they must have the same heads too. */
static void read_borrowers(td_config *config, td_spec *spec)
{
    td_key_name key = td_config_name(
        config, (td_key_names){"attention.shared_kv_layers", "num_kv_shared_layers"});
    uint32_t first =
        spec->layer_count - td_settings_count(&config->s, key.text, 0, 0, spec->layer_count - 1);
    bool widens = td_settings_flag(&config->s, "use_double_wide_mlp", false);
    const td_attention_spec *lenders[2] = {NULL, NULL};
    for (uint32_t i = 0; i < spec->layer_count; i++) {
        td_attention_spec *attention = &spec->layers[i].attention;
        const td_attention_spec **lender = &lenders[attention->window ? 1 : 0];
        if (*lender && !td_heads_equal((*lender)->heads, attention->heads))
            td_settings_fail(&config->s, TANDEM_E_UNSUPPORTED,
                             "\"%s\" gives two layers of one kind different heads, which is not "
                             "supported",
                             td_config_name(config, (td_key_names){"attention.head_count_kv",
                                                                   "per_layer_config"})
                                 .text);
        if (i < first) {
            attention->lender = i;
            *lender = attention;
        } else if (*lender) {
            attention->source = TD_KV_BORROWED;
            attention->lender = (*lender)->lender;
            spec->layers[i].ffn.width *= widens ? 2 : 1;
        } else {
            td_settings_fail(&config->s, TANDEM_E_FORMAT,
                             "\"%s\" leaves layer %u no earlier one of its kind to borrow from",
                             key.text, i);
        }
    }
}

static void read_layers(td_config *config, td_spec *spec)
{
    if (config->is_gguf)
        read_gguf_heads(config, spec);
    else
        read_hf_heads(config, spec);
    read_borrowers(config, spec);
}

#define COMMON_DEFAULTS                                                                        \
    "\"vocab_size\": 262144, \"hidden_size\": 2304, \"intermediate_size\": 9216, "             \
    "\"num_hidden_layers\": 30, \"num_attention_heads\": 8, \"num_key_value_heads\": 4, "      \
    "\"head_dim\": 256, \"tie_word_embeddings\": true, \"rope_parameters\": {"                 \
    "\"sliding_attention\": {\"rope_theta\": 1e4}, \"full_attention\": {\"rope_theta\": 1e6, " \
    "\"rope_type\": \"proportional\", \"partial_rotary_factor\": 0.25}}, "

/* The members that both have. The arguments are their other defaults. */
#define COMMON(...)                                                                               \
    .hf_defaults = "{" COMMON_DEFAULTS #__VA_ARGS__ "}", .windows = TD_WINDOWS_INTERLEAVED,       \
    .window_period = 6, .has_window_rope = true, .has_qk_norms = true, .has_post_norms = true,    \
    .uses_gelu = true, .lists_windows = true, .lists_sizes = true,                                \
    .activation_key = "hidden_activation", .gguf_names = gguf_names, .hf_names = hf_names,        \
    .key_names[TD_KEY_PICKS] = {.hf = "top_k_experts"},                                           \
    .key_names[TD_KEY_EXPERT_WIDTH] = {.hf = "expert_intermediate_size"}, .gguf_keys = gguf_keys, \
    .hf_keys = hf_keys, .shaping_keys = shaping_keys, .read_own = read_own,                       \
    .read_layers = read_layers

const td_family td_family_gemma4 = {
    .hf_name = "gemma4_text",
    .gguf_name = "gemma4",
    .hf_wrapper = "gemma4",
    .gguf_may_have_experts = true,
    COMMON("max_position_embeddings" : 131072, "sliding_window" : 512,
           "hidden_size_per_layer_input" : 256),
};

/* Those whose vision needs no encoder. Their GGUFs are of the same architecture. */
const td_family td_family_gemma4_unified = {
    .hf_name = "gemma4_unified_text",
    .hf_wrapper = "gemma4_unified",
    COMMON("max_position_embeddings" : 262144, "sliding_window" : 1024),
};
