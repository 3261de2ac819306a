#include "model/model.h"

#include <stdio.h>
#include <string.h>

#include "model/rope_settings.h"
#include "model/spec_settings.h"

/* What the names of a text model's tensors start with. */
typedef struct prefixes {
    const char *body, *layers, *head;
} prefixes;

typedef struct resolver {
    td_config *config;
    const td_spec *spec;
    prefixes prefixes;
    td_strip *strips; /* the next free one */
    bool *used;       /* by tensor */
} resolver;

typedef struct tensor_name {
    char text[sizeof(((td_tensor *)NULL)->name)];
} tensor_name;

static prefixes find_prefixes(const td_config *config)
{
    if (config->is_gguf)
        return (prefixes){"", "blk.", ""};
    if (!config->is_multimodal)
        return (prefixes){"model.", "model.layers.", ""};
    if (td_checkpoint_find(config->checkpoint, "model.language_model.embed_tokens.weight"))
        return (prefixes){"model.language_model.", "model.language_model.layers.", ""};
    return (prefixes){"language_model.model.", "language_model.model.layers.", "language_model."};
}

static tensor_name name_of(const resolver *r, const td_spelling *spelling, uint32_t layer,
                           uint32_t expert, const char *ending)
{
    char prefix[48], number[16] = "";
    if (spelling->first < TD_LAYER_ROLES)
        snprintf(prefix, sizeof(prefix), "%s%u.", r->prefixes.layers, layer);
    else
        snprintf(prefix, sizeof(prefix), "%s",
                 spelling->first == TD_ROLE_OUTPUT ? r->prefixes.head : r->prefixes.body);

    const char *text = spelling->name;
    size_t before = strcspn(text, "#");
    if (text[before])
        snprintf(number, sizeof(number), "%u", expert);
    tensor_name name;
    snprintf(name.text, sizeof(name.text), "%s%.*s%s%s%s", prefix, (int)before, text, number,
             text + before + (text[before] != 0), text[strlen(text) - 1] == '.' ? ending : "");
    return name;
}

/* NULL if the checkpoint has the role under none of its spellings. */
static const td_spelling *find_spelling(const resolver *r, td_role role, uint32_t layer)
{
    size_t cursor = 0;
    const td_spelling *spelling;
    while (
        (spelling = td_spelling_next(r->config, role, &cursor)) != NULL &&
        !td_checkpoint_find(r->config->checkpoint, name_of(r, spelling, layer, 0, "weight").text))
        continue;
    return spelling;
}

/* For a fault that lies in the tensor's own file, whatever the settings say. */
static void refuse_type(resolver *r, const td_tensor *tensor, const char *why, const char *remedy)
{
    td_settings *s = &r->config->s;
    if (!s->status)
        s->status = td_fail(s->err, TANDEM_E_UNSUPPORTED, "%s: tensor %s is of type %s, %s %s",
                            tensor->file->path, tensor->name, tensor->type_name, why, remedy);
}

typedef struct tensor_label {
    char text[sizeof(tensor_name) + 128];
} tensor_label;

/* For a tensor at odds with the settings: its name, and its file's if that is another. */
static tensor_label label_of(const resolver *r, const td_tensor *tensor)
{
    const char *path = tensor->file->path, *slash = strrchr(path, '/');
    bool is_apart = strcmp(path, r->config->s.path) != 0;
    tensor_label label;
    snprintf(label.text, sizeof(label.text), "%s%s%.120s", tensor->name, is_apart ? " of " : "",
             !is_apart ? ""
             : slash   ? slash + 1
                       : path);
    return label;
}

static void check_side(resolver *r, const td_tensor *tensor, size_t axis, td_side side)
{
    td_config *c = r->config;
    if (tensor->shape[axis] == side.size)
        return;
    if (side.key == TD_KEYS) {
        td_settings_fail(&c->s, TANDEM_E_FORMAT, "tensor %s has too many dimensions",
                         label_of(r, tensor).text);
        return;
    }
    char heads[3 * sizeof(td_key_name)] = "";
    if (side.key == TD_KEY_HEADS || side.key == TD_KEY_KV_HEADS)
        snprintf(heads, sizeof(heads), ", with \"%s\" and \"%s\",",
                 td_config_key(c, side.key == TD_KEY_HEADS ? TD_KEY_KV_HEADS : TD_KEY_HEADS).text,
                 td_config_key(c, TD_KEY_HEAD_DIM).text);
    td_settings_fail(&c->s, TANDEM_E_FORMAT,
                     "tensor %s has a side of %" PRIu64 " where \"%s\"%s gives %u",
                     label_of(r, tensor).text, tensor->shape[axis], td_config_key(c, side.key).text,
                     heads, side.size);
}

/* The setting that calls for a tensor, as the end of the message if that is missing. */
typedef struct reason {
    char text[sizeof(td_key_name) + 64];
} reason;

static reason because(const char *key, const char *state)
{
    reason why;
    snprintf(why.text, sizeof(why.text), ", though \"%s\" %s", key, state);
    return why;
}

static reason because_of_count(const resolver *r, td_key key, uint32_t count)
{
    char state[16];
    snprintf(state, sizeof(state), "is %u", count);
    return because(td_config_key(r->config, key).text, state);
}

static reason reason_for(const resolver *r, td_role role, uint32_t layer)
{
    const td_spec *spec = r->spec;
    bool has_router_instead = role == TD_ROLE_GATE && find_spelling(r, TD_ROLE_ROUTER, layer);
    if (role == TD_ROLE_MIXER_NORM)
        return because_of_count(r, TD_KEY_LAYERS, spec->layer_count);
    if (has_router_instead && r->config->family->has_experts)
        return because("mlp_only_layers", "or \"decoder_sparse_step\" makes that layer dense");
    if (has_router_instead || role == TD_ROLE_ROUTER || td_role_is_expert(role))
        return because_of_count(r, TD_KEY_EXPERTS, td_spec_experts(spec).count);
    return role == TD_ROLE_OUTPUT ? because("tie_word_embeddings", "is not true") : (reason){""};
}

/* The tensor of that name, checked and marked as used; NULL if it is missing. */
static const td_tensor *take(resolver *r, tensor_name name, td_role_shape shape, const reason *why)
{
    const td_checkpoint *checkpoint = r->config->checkpoint;
    const td_tensor *tensor = td_checkpoint_find(checkpoint, name.text);
    if (!tensor) {
        td_settings_fail(&r->config->s, TANDEM_E_FORMAT, "tensor %s is missing%s", name.text,
                         why->text);
        return NULL;
    }

    r->used[tensor - (const td_tensor *)checkpoint->tensors.data] = true;
    if (!tensor->format) {
        char supported[192];
        td_format_names(supported, sizeof(supported));
        refuse_type(r, tensor, "which is not supported; use a file with only", supported);
    }
    check_side(r, tensor, 0, shape.cols);
    check_side(r, tensor, 1, shape.rows);
    check_side(r, tensor, 2, shape.experts);
    check_side(r, tensor, 3, (td_side){1, TD_KEYS});
    return tensor;
}

/* The shape of a spelling's whole tensor, and the row where the source starts in it. */
static td_role_shape stored_shape(const td_spec *spec, const td_spelling *spelling,
                                  const td_source *source, uint32_t *first_row)
{
    td_role_shape shape = td_shape_of(spec, spelling->first, source->layer);
    shape.rows.size = 0;
    for (td_role part = spelling->first; part <= spelling->last; part++) {
        if (part == source->role)
            *first_row = shape.rows.size;
        shape.rows.size += td_shape_of(spec, part, source->layer).rows.size;
    }
    if (strchr(spelling->name, '#'))
        shape.experts = (td_side){1, TD_KEYS};
    return shape;
}

/* A configuration says which biases there are; a GGUF just has them. Models converted from Qwen's
 * state "attention_bias" and have none on the output. */
static const td_tensor *take_bias(resolver *r, td_role role, tensor_name name, td_side rows)
{
    td_config *c = r->config;
    const td_role_shape shape = {rows, {1, TD_KEYS}, {1, TD_KEYS}};
    const td_tensor *found = td_checkpoint_find(c->checkpoint, name.text);
    bool is_qkv = role >= TD_ROLE_Q && role <= TD_ROLE_V;
    bool is_ffn = role >= TD_ROLE_GATE && role <= TD_ROLE_DOWN;
    if (!is_qkv && !is_ffn && role != TD_ROLE_MIXER_OUT)
        return NULL;
    if ((is_qkv && c->family->has_qkv_biases) || (c->is_gguf && found))
        return take(r, name, shape, &(reason){""});

    const char *key = is_ffn ? "mlp_bias" : "attention_bias";
    reason why = because(key, "is true");
    if (td_settings_flag(&c->s, key, false) && (found || role != TD_ROLE_MIXER_OUT))
        return take(r, name, shape, &why);
    if (found)
        td_settings_fail(&c->s, TANDEM_E_FORMAT, "tensor %s is there, though \"%s\" is not true",
                         label_of(r, found).text, key);
    return NULL;
}

static void resolve_matrix(resolver *r, const td_spelling *spelling, const reason *why,
                           td_source *source)
{
    uint32_t first_row = 0;
    td_role_shape stored = stored_shape(r->spec, spelling, source, &first_row);
    bool is_stacked = !strchr(spelling->name, '#');
    source->matrices = r->strips;

    for (uint32_t expert = 0; expert < source->experts && !r->config->s.status; expert++) {
        const td_tensor *tensor =
            take(r, name_of(r, spelling, source->layer, expert, "weight"), stored, why);
        *r->strips++ =
            (td_strip){tensor, first_row + (is_stacked ? (uint64_t)expert * stored.rows.size : 0)};
        if (tensor && tensor->format != source->matrices[0].tensor->format)
            refuse_type(r, tensor, "unlike the first expert's;",
                        "use a file whose experts have one type in each layer");
    }
    tensor_name bias = name_of(r, spelling, source->layer, 0, "bias");
    source->vector = (td_strip){take_bias(r, source->role, bias, stored.rows), first_row};
}

static bool may_tie_output(td_config *config)
{
    return config->is_gguf || td_settings_flag(&config->s, "tie_word_embeddings", false);
}

static void resolve_role(resolver *r, td_model *model, td_role role, uint32_t layer)
{
    if (r->config->s.status || !td_role_exists(r->spec, role, layer))
        return;
    const td_spelling *spelling = find_spelling(r, role, layer);

    /* A tied matrix is usually stored as the embedding, but some writers keep the output. */
    if (role == TD_ROLE_OUTPUT && !(spelling && find_spelling(r, TD_ROLE_EMBEDDING, 0)) &&
        may_tie_output(r->config))
        return;
    if (role == TD_ROLE_EMBEDDING && !spelling && !r->config->is_gguf && may_tie_output(r->config))
        spelling = find_spelling(r, TD_ROLE_OUTPUT, 0);
    if (!spelling)
        spelling = td_spelling_next(r->config, role, &(size_t){0});

    td_role_shape shape = td_shape_of(r->spec, role, layer);
    reason why = reason_for(r, role, layer);
    td_source *source = &model->sources[td_role_index(role, layer)];
    *source = (td_source){role, layer, .rows = shape.rows.size, .cols = shape.cols.size,
                          .experts = shape.experts.size};
    if (shape.rows.key == TD_KEYS)
        source->vector.tensor = take(r, name_of(r, spelling, layer, 0, "weight"), shape, &why);
    else
        resolve_matrix(r, spelling, &why, source);
}

static bool is_vision(const td_config *config, const char *name)
{
    return config->is_multimodal &&
           (strstr(name, "vision_tower.") || strstr(name, "multi_modal_projector."));
}

/* A tensor without a role means another model than the settings describe. */
static void refuse_unused(resolver *r)
{
    td_config *c = r->config;
    size_t count;
    const td_tensor *tensors = td_checkpoint_tensors(c->checkpoint, &count);
    for (size_t i = 0; i < count && !c->s.status; i++) {
        const char *name = tensors[i].name;
        if (r->used[i] || td_rope_owns_tensor(name) || is_vision(c, name))
            continue;
        char experts[128] = "";
        if (td_spec_experts(r->spec).count)
            snprintf(experts, sizeof(experts), " and \"%s\" %u",
                     td_config_key(c, TD_KEY_EXPERTS).text, td_spec_experts(r->spec).count);
        td_settings_fail(
            &c->s, TANDEM_E_FORMAT, "tensor %s has no place in a %s model whose \"%s\" is %u%s",
            label_of(r, &tensors[i]).text, c->is_gguf ? c->family->gguf_name : c->family->hf_name,
            td_config_key(c, TD_KEY_LAYERS).text, r->spec->layer_count, experts);
    }
}

static tandem_status resolve_all(td_config *config, td_model *model, tandem_error *err)
{
    resolver r = {config, &model->spec, find_prefixes(config),
                  (td_strip *)(model->sources + model->source_count),
                  td_calloc(config->checkpoint->tensors.size / sizeof(td_tensor), sizeof(bool))};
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
    return config->s.status;
}

/* The strips follow the sources: one for each role, and for each of an expert's three matrices. */
static td_model *allocate(const td_spec *spec)
{
    size_t sources = td_role_index(0, spec->layer_count), strips = sources;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++)
        strips += 3 * (size_t)spec->layers[layer].ffn.experts.count;
    td_model *model =
        td_zalloc(sizeof(*model) + sources * sizeof(td_source) + strips * sizeof(td_strip));
    if (model) {
        model->spec = *spec;
        model->source_count = sources;
    }
    return model;
}

static tandem_status create(td_config *config, const td_spec *given, td_model **out,
                            tandem_error *err)
{
    td_spec stated;
    if (!given)
        TD_TRY(td_spec_read(config, &stated));
    td_model *model = allocate(given ? given : &stated);
    if (!model)
        return td_fail_no_memory(err);
    model->path = config->checkpoint->path.text;
    model->norm_offset = config->is_gguf ? 0 : config->family->folder_norm_offset;

    /* RoPE is last, since a wrong head size shows more plainly in the tensors than in its lists. */
    tandem_status status = resolve_all(config, model, err);
    if (!status && !given) {
        td_rope_read(config, &model->spec);
        status = config->s.status;
    }
    if (status) {
        td_free(model);
        return status;
    }
    td_model_derive(model);
    *out = model;
    return TANDEM_OK;
}

void td_model_derive(td_model *model)
{
    td_spec_group_layers(&model->spec);
    td_graph_build(&model->spec, &model->graph);
}

tandem_status td_model_create_as(const td_checkpoint *checkpoint, const td_spec *spec,
                                 td_model **out, tandem_error *err)
{
    *out = NULL;
    td_config config;
    tandem_status status = td_config_open(&config, checkpoint, err);
    if (!status)
        status = create(&config, spec, out, err);
    td_config_close(&config);
    return status;
}

tandem_status td_model_create(const td_checkpoint *checkpoint, td_model **out, tandem_error *err)
{
    return td_model_create_as(checkpoint, NULL, out, err);
}
