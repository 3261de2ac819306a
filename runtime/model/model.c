#include "model/model.h"

#include "model/rope.h"

typedef enum extent {
    ONE,
    WIDTH,
    FFN_WIDTH,
    QUERIES,
    KEYS,
    VOCAB
} extent;

static const struct {
    const char *gguf, *hf;
    extent rows, cols;
} roles[TD_ROLES] = {
    [TD_ROLE_MIXER_NORM] = {"attn_norm", "input_layernorm", ONE, WIDTH},
    [TD_ROLE_Q] = {"attn_q", "self_attn.q_proj", QUERIES, WIDTH},
    [TD_ROLE_K] = {"attn_k", "self_attn.k_proj", KEYS, WIDTH},
    [TD_ROLE_V] = {"attn_v", "self_attn.v_proj", KEYS, WIDTH},
    [TD_ROLE_MIXER_OUT] = {"attn_output", "self_attn.o_proj", WIDTH, QUERIES},
    [TD_ROLE_FFN_NORM] = {"ffn_norm", "post_attention_layernorm", ONE, WIDTH},
    [TD_ROLE_GATE] = {"ffn_gate", "mlp.gate_proj", FFN_WIDTH, WIDTH},
    [TD_ROLE_UP] = {"ffn_up", "mlp.up_proj", FFN_WIDTH, WIDTH},
    [TD_ROLE_DOWN] = {"ffn_down", "mlp.down_proj", WIDTH, FFN_WIDTH},
    [TD_ROLE_EMBEDDING] = {"token_embd", "model.embed_tokens", VOCAB, WIDTH},
    [TD_ROLE_OUTPUT_NORM] = {"output_norm", "model.norm", ONE, WIDTH},
    [TD_ROLE_OUTPUT] = {"output", "lm_head", VOCAB, WIDTH},
};

typedef struct resolver {
    const td_checkpoint *checkpoint;
    const td_spec *spec;
    td_settings settings;
    bool *used; /* by tensor */
} resolver;

static void check_extent(resolver *r, const td_tensor *tensor, uint64_t found, extent which)
{
    const td_spec *spec = r->spec;
    const struct {
        uint32_t size;
        td_key key;
    } extents[] = {
        [ONE] = {1, TD_KEYS},
        [WIDTH] = {spec->width, TD_KEY_WIDTH},
        [FFN_WIDTH] = {spec->ffn_width, TD_KEY_FFN_WIDTH},
        [QUERIES] = {spec->heads.count * spec->heads.dim, TD_KEY_HEADS},
        [KEYS] = {spec->heads.kv_count * spec->heads.dim, TD_KEY_KV_HEADS},
        [VOCAB] = {spec->vocab, TD_KEY_VOCAB},
    };
    if (found == extents[which].size)
        return;
    if (which == ONE) {
        td_settings_fail(&r->settings, TANDEM_E_FORMAT, "tensor %s has too many dimensions",
                         tensor->name);
        return;
    }
    td_settings_fail(&r->settings, TANDEM_E_FORMAT,
                     "tensor %s has a side of %" PRIu64 " where \"%s\"%s gives %u", tensor->name,
                     found, td_spec_key(spec, r->checkpoint->is_gguf, extents[which].key).text,
                     which == QUERIES || which == KEYS ? " times the head size" : "",
                     extents[which].size);
}

static const td_tensor *resolve(resolver *r, td_role role, uint32_t layer, bool is_bias,
                                bool required)
{
    bool is_gguf = r->checkpoint->is_gguf;
    char prefix[32] = "", name[96];
    if (role < TD_LAYER_ROLES)
        snprintf(prefix, sizeof(prefix), "%s.%u.", is_gguf ? "blk" : "model.layers", layer);
    snprintf(name, sizeof(name), "%s%s.%s", prefix, is_gguf ? roles[role].gguf : roles[role].hf,
             is_bias ? "bias" : "weight");

    const td_tensor *tensor = td_checkpoint_find(r->checkpoint, name);
    if (!tensor && required && role < TD_LAYER_ROLES)
        td_settings_fail(&r->settings, TANDEM_E_FORMAT, "tensor %s is missing, though \"%s\" is %u",
                         name, td_spec_key(r->spec, is_gguf, TD_KEY_LAYERS).text,
                         r->spec->layer_count);
    else if (!tensor && required)
        td_settings_fail(&r->settings, TANDEM_E_FORMAT, "tensor %s is missing", name);
    if (!tensor)
        return NULL;

    r->used[tensor - (const td_tensor *)r->checkpoint->tensors.data] = true;
    if (!tensor->format) {
        char supported[128];
        td_format_names(supported, sizeof(supported));
        td_settings_fail(&r->settings, TANDEM_E_UNSUPPORTED,
                         "tensor %s is of type %s, which is not supported; use a file with only %s",
                         name, tensor->type_name, supported);
    }
    check_extent(r, tensor, tensor->shape[0], is_bias ? roles[role].rows : roles[role].cols);
    check_extent(r, tensor, tensor->shape[1], is_bias ? ONE : roles[role].rows);
    check_extent(r, tensor, tensor->shape[2], ONE);
    check_extent(r, tensor, tensor->shape[3], ONE);
    return tensor;
}

static void resolve_role(resolver *r, td_model *model, td_role role, uint32_t layer)
{
    td_source *source = &model->sources[td_role_index(role, layer)];
    source->is_vector = roles[role].rows == ONE;
    source->weight =
        resolve(r, role, layer, false, role != TD_ROLE_OUTPUT || !r->spec->may_tie_output);
    if (!source->is_vector && role < TD_LAYER_ROLES)
        source->bias = resolve(r, role, layer, true, false);
}

/* A tensor without a role means another model than the settings describe. */
static void refuse_unused(resolver *r)
{
    size_t count;
    const td_tensor *tensors = td_checkpoint_tensors(r->checkpoint, &count);
    for (size_t i = 0; i < count; i++) {
        const char *name = tensors[i].name;
        if (!r->used[i] && strcmp(name, TD_ROPE_DIVISORS) != 0 && !strstr(name, "rotary_emb."))
            td_settings_fail(&r->settings, TANDEM_E_FORMAT,
                             "tensor %s has no place in a %s model whose \"%s\" is %u", name,
                             r->spec->family->gguf_name,
                             td_spec_key(r->spec, r->checkpoint->is_gguf, TD_KEY_LAYERS).text,
                             r->spec->layer_count);
    }
}

static tandem_status resolve_all(const td_checkpoint *checkpoint, td_model *model,
                                 tandem_error *err)
{
    resolver r = {checkpoint, &model->spec, td_checkpoint_settings(checkpoint, err),
                  td_calloc(checkpoint->tensors.size / sizeof(td_tensor), sizeof(bool))};
    if (!r.used)
        return td_fail_no_memory(err);
    for (td_role role = TD_LAYER_ROLES; role < TD_ROLES; role++)
        resolve_role(&r, model, role, 0);
    for (uint32_t layer = 0; layer < model->spec.layer_count; layer++) {
        for (td_role role = 0; role < TD_LAYER_ROLES; role++)
            resolve_role(&r, model, role, layer);
    }
    refuse_unused(&r);
    td_free(r.used);
    return r.settings.status;
}

tandem_status td_model_create(const td_checkpoint *checkpoint, td_model **out, tandem_error *err)
{
    *out = NULL;
    td_spec spec;
    TD_TRY(td_spec_read(checkpoint, &spec, err));
    size_t count = td_role_index(0, spec.layer_count);
    td_model *model = td_zalloc(sizeof(*model) + count * sizeof(td_source));
    if (!model)
        return td_fail_no_memory(err);
    model->spec = spec;
    model->source_count = count;

    tandem_status status = resolve_all(checkpoint, model, err);
    if (status) {
        td_free(model);
        return status;
    }
    *out = model;
    return TANDEM_OK;
}
