#include "model/resolve.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model/resolver.h"
#include "model/rope_settings.h"

/* An encoder's tensors are under its family's name only where there is a head beside them. */
static td_prefixes encoder_prefixes(const td_config *config)
{
    const td_prefixes *own = config->family->hf_prefixes;
    td_tensor_name name;
    snprintf(name.text, sizeof(name.text), "%sembeddings.word_embeddings.weight", own->body);
    if (td_checkpoint_find(config->checkpoint, name.text))
        return *own;
    return (td_prefixes){"", "encoder.layer.", "", 0};
}

bool td_is_bare_decoder(const td_config *config)
{
    return !config->is_gguf && td_checkpoint_find(config->checkpoint, "embed_tokens.weight");
}

static td_prefixes model_prefixes(const td_config *config)
{
    if (config->is_gguf)
        return (td_prefixes){"", "blk.", "", 0};
    if (config->family->is_encoder)
        return encoder_prefixes(config);
    if (td_is_bare_decoder(config))
        return (td_prefixes){"", "layers.", "", 0};
    if (td_checkpoint_find(config->checkpoint, "model.language_model.embed_tokens.weight"))
        return (td_prefixes){"model.language_model.", "model.language_model.layers.", "", 0};
    if (!config->is_multimodal)
        return (td_prefixes){"model.", "model.layers.", "", 0};
    return (td_prefixes){"language_model.model.", "language_model.model.layers.", "language_model.",
                         0};
}

/* An MTP head lies under "mtp.", or is numbered on from the model's last layer. */
static td_prefixes find_prefixes(const td_config *config, const td_spec *spec)
{
    td_prefixes model = model_prefixes(config);
    if (!td_is_mtp_head(spec))
        return model;
    if (td_checkpoint_find(config->checkpoint, "mtp.fc.weight"))
        return (td_prefixes){.body = "mtp.", .layers = "mtp.layers."};
    if (td_checkpoint_find(config->checkpoint, "model.mtp.fc.weight"))
        return (td_prefixes){.body = "model.mtp.", .layers = "model.mtp.layers."};
    return (td_prefixes){.layers = model.layers, .first_layer = spec->followed_layers};
}

bool td_has_tensor_for(td_config *config, const td_spec *spec, td_role role)
{
    td_resolver r = {.config = config, .spec = spec, .prefixes = find_prefixes(config, spec)};
    return td_find_spelling(&r, role, 0) != NULL;
}

static td_reason because(const char *key, const char *state)
{
    td_reason why;
    snprintf(why.text, sizeof(why.text), ", though \"%s\" %s", key, state);
    return why;
}

static td_reason because_of_count(const td_resolver *r, td_key key, uint32_t count)
{
    char state[16];
    snprintf(state, sizeof(state), "is %u", count);
    return because(td_config_key(r->config, key).text, state);
}

static td_reason reason_for(const td_resolver *r, td_role role, uint32_t layer)
{
    const td_spec *spec = r->spec;
    bool has_router_instead = role == TD_ROLE_GATE && td_find_spelling(r, TD_ROLE_ROUTER, layer);
    if (role == TD_ROLE_POOLER && r->config->is_gguf)
        return (td_reason){", since the converter drops BERT's pooler, which the scores need; use "
                           "the model's Hugging Face folder"};
    if (role == TD_ROLE_MIXER_NORM || (role == TD_ROLE_Q && td_is_encoder(spec)))
        return because_of_count(r, TD_KEY_LAYERS, spec->layer_count);
    if (has_router_instead && r->config->family->lists_dense_layers && !r->config->is_gguf)
        return because("mlp_only_layers", "or \"decoder_sparse_step\" makes that layer dense");
    if (has_router_instead || role == TD_ROLE_ROUTER || td_role_is_expert(role))
        return because_of_count(r, TD_KEY_EXPERTS, td_spec_experts(spec).count);
    return role == TD_ROLE_OUTPUT ? because("tie_word_embeddings", "is not true") : (td_reason){""};
}

static bool follows_the_weave(const td_spelling *spelling, td_role role)
{
    return spelling->weave == TD_WEAVE_BY_HEAD && (role == TD_ROLE_K || role == TD_ROLE_V);
}

/* How many turns the source's role takes in a spelling. */
static uint32_t turns_of(const td_spec *spec, const td_spelling *spelling, const td_source *source)
{
    const td_layer_spec *layer = &spec->layers[source->layer];
    const uint32_t turns[] = {
        [TD_WEAVE_NONE] = 1,
        [TD_WEAVE_BY_HEAD] = layer->attention.heads.count,
        [TD_WEAVE_BY_KEY_HEAD] = layer->recurrent.heads.key_count,
        [TD_WEAVE_BY_ROW] = source->rows,
    };
    return follows_the_weave(spelling, source->role) ? 1 : turns[spelling->weave];
}

/* The shape of a spelling's whole tensor, and where the source's rows are in its first matrix. */
static td_role_shape stored_shape(const td_spec *spec, const td_spelling *spelling,
                                  const td_source *source, td_strip *strip)
{
    uint32_t turns = turns_of(spec, spelling, source), turn_rows = 0;
    td_role_shape shape = td_shape_of(spec, spelling->roles[0], source->layer);
    shape.rows.size = 0;
    for (size_t i = 0; i < TD_MAX_FUSED_ROLES; i++) {
        td_role part = spelling->roles[i];
        if (part == source->role)
            strip->first = shape.rows.size / turns;
        if (!td_role_exists(spec, part, source->layer))
            continue;
        uint32_t rows = td_shape_of(spec, part, source->layer).rows.size;
        shape.rows.size += rows;
        if (!follows_the_weave(spelling, part))
            turn_rows += rows / turns;
    }
    strip->run = source->rows / turns;
    strip->stride = turn_rows;
    if (strchr(spelling->name, '#'))
        shape.experts = (td_side){1, TD_KEYS};
    return shape;
}

/* A configuration says which biases there are; a GGUF just has them. Models converted from Qwen's
 * state "attention_bias" and have none on the output. */
static const td_tensor *take_bias(td_resolver *r, td_role role, td_tensor_name name,
                                  td_role_shape matrix)
{
    td_config *c = r->config;
    const td_role_shape shape = {matrix.rows, matrix.experts, {1, TD_KEYS}};
    const td_tensor *found = td_checkpoint_find(c->checkpoint, name.text);
    bool is_qkv = role >= TD_ROLE_Q && role <= TD_ROLE_ATTENTION_GATE;
    bool is_ffn = role >= TD_ROLE_GATE && role <= TD_ROLE_DOWN;
    bool is_routed = role == TD_ROLE_ROUTER || td_role_is_expert(role);
    bool is_attention = is_qkv || role == TD_ROLE_MIXER_OUT;
    if (c->family->is_encoder && (is_attention || is_ffn || role >= TD_ROLE_POOLER))
        return td_take(r, name, shape, &(td_reason){""});
    if (c->family->has_expert_biases && (is_routed || (is_attention && c->is_gguf)))
        return td_take(r, name, shape, &(td_reason){""});
    if (!is_attention && !is_ffn)
        return NULL;
    if ((is_qkv && c->family->has_qkv_biases) || (c->is_gguf && found))
        return td_take(r, name, shape, &(td_reason){""});

    const char *key = is_ffn ? "mlp_bias" : "attention_bias";
    td_reason why = because(key, "is true");
    if (td_settings_flag(&c->s, key, false) && (found || role != TD_ROLE_MIXER_OUT))
        return td_take(r, name, shape, &why);
    if (found)
        td_settings_fail(&c->s, TANDEM_E_FORMAT, "tensor %s is there, though \"%s\" is not true",
                         td_label_of(r, found).text, key);
    return NULL;
}

static void resolve_matrix(td_resolver *r, const td_spelling *spelling, const td_reason *why,
                           td_source *source)
{
    td_strip rows = {0};
    td_role_shape whole = stored_shape(r->spec, spelling, source, &rows), stored = whole;

    /* MXFP4's blocks run along rows, whatever the unquantised tensor does. */
    const td_tensor *first = td_checkpoint_find(
        r->config->checkpoint, td_name_of(r, spelling, source->layer, 0, "weight").text);
    rows.is_transposed = spelling->is_transposed && !(first && first->exponents_file);
    if (rows.is_transposed)
        stored = (td_role_shape){whole.rows, whole.cols, whole.experts};
    source->matrices = r->strips;

    for (uint32_t expert = 0; expert < source->experts && !r->config->s.status; expert++) {
        td_strip *strip = r->strips++;
        *strip = rows;
        strip->tensor =
            td_take(r, td_name_of(r, spelling, source->layer, expert, "weight"), stored, why);
        if (r->config->s.status)
            return;
        if (rows.is_transposed && strip->tensor->format->file_block > 1)
            td_refuse_type(r, strip->tensor, "and stored by columns;", "use another quantisation");
        strip->scales = td_take_scales(r, spelling, source->layer, expert, strip->tensor);
        if (!strchr(spelling->name, '#'))
            strip->first += (uint64_t)expert * whole.rows.size;
        if (strip->tensor->format != source->matrices[0].tensor->format)
            td_refuse_type(r, strip->tensor, "unlike the first expert's;",
                           "use a file whose experts have one type in each layer");
    }
    source->vector = rows;
    source->vector.tensor =
        take_bias(r, source->role, td_name_of(r, spelling, source->layer, 0, "bias"), whole);
}

static td_decoding decoding_of(const td_config *config, td_role role)
{
    if (role == TD_ROLE_ROUTER_NORM)
        return TD_DECODING_OVER_ROOT;
    if (config->is_gguf)
        return TD_DECODING_NONE;
    if (role == TD_ROLE_DELTA_RATES)
        return TD_DECODING_NEGATIVE_EXP;
    if (td_role_is_norm(role) && config->family->folder_norms_lack_one)
        return TD_DECODING_PLUS_ONE;
    return TD_DECODING_NONE;
}

static void resolve_vector(td_resolver *r, const td_spelling *spelling, const td_reason *why,
                           td_source *source)
{
    td_role_shape shape = td_shape_of(r->spec, source->role, source->layer);
    if (source->role == TD_ROLE_CONV && !r->config->is_gguf) /* a channel has one input */
        shape = (td_role_shape){shape.cols, {1, TD_KEYS}, shape.rows};
    source->vector.tensor =
        td_take(r, td_name_of(r, spelling, source->layer, 0, "weight"), shape, why);
    source->decoding = decoding_of(r->config, source->role);
}

static bool may_tie_output(td_config *config)
{
    return config->is_gguf || td_settings_flag(&config->s, "tie_word_embeddings", false);
}

static void resolve_role(td_resolver *r, td_model *model, td_role role, uint32_t layer)
{
    if (r->config->s.status || !td_role_exists(r->spec, role, layer))
        return;
    const td_spelling *spelling = td_find_spelling(r, role, layer);

    /* A tied matrix is usually stored as the embedding, but some writers keep the output. */
    if (role == TD_ROLE_OUTPUT && !(spelling && td_find_spelling(r, TD_ROLE_EMBEDDING, 0)) &&
        may_tie_output(r->config))
        return;
    if (role == TD_ROLE_EMBEDDING && !spelling && !r->config->is_gguf && may_tie_output(r->config))
        spelling = td_find_spelling(r, TD_ROLE_OUTPUT, 0);
    if (!spelling)
        spelling = td_spelling_next(r->config, role, NULL);

    td_role_shape shape = td_shape_of(r->spec, role, layer);
    td_reason why = reason_for(r, role, layer);
    td_source *source = &model->sources[td_role_index(role, layer)];
    *source = (td_source){role, layer, .rows = shape.rows.size, .cols = shape.cols.size,
                          .experts = shape.experts.size};
    if (td_role_is_matrix(role))
        resolve_matrix(r, spelling, &why, source);
    else
        resolve_vector(r, spelling, &why, source);
}

/* A layer that borrows its KV may still have the weights for its own. */
static void pass_over_kv(td_resolver *r, uint32_t layer)
{
    const td_role roles[] = {TD_ROLE_K, TD_ROLE_V, TD_ROLE_K_NORM};
    for (size_t i = 0; i < TD_COUNT(roles); i++) {
        const td_spelling *spelling = td_find_spelling(r, roles[i], layer);
        if (!spelling)
            continue;
        const td_tensor *tensor = td_checkpoint_find(
            r->config->checkpoint, td_name_of(r, spelling, layer, 0, "weight").text);
        td_mark_used(r, tensor);
        if (tensor->format)
            td_take_scales(r, spelling, layer, 0, tensor);
    }
}

static bool starts_with(const char *name, const char *start)
{
    return strncmp(name, start, strlen(start)) == 0;
}

/* Draft layers are numbered on from the last layer, or lie under "mtp.". */
static bool is_for_drafts(td_resolver *r, const char *name)
{
    if (!r->config->family->has_draft_layers)
        return false;
    if (!starts_with(name, r->prefixes.layers))
        return starts_with(name, "mtp.") || starts_with(name, "model.mtp.");
    unsigned long layer = strtoul(name + strlen(r->prefixes.layers), NULL, 10);
    uint32_t count = td_config_count(r->config, TD_KEY_DRAFT_LAYERS, 0, 0, TD_MAX_LAYERS);
    return layer >= r->spec->layer_count && layer < r->spec->layer_count + count;
}

/* Such as a wrapper's models for images and sound. */
static bool is_beside_the_text_model(const td_resolver *r, const char *name)
{
    return r->config->is_multimodal && !starts_with(name, r->prefixes.body) &&
           !strstr(name, "lm_head.");
}

/* What `transformers` saves with an encoder, and no embedding depends on: heads for pretraining, a
 * pooler without a classifier, and lists of the numbers 0, 1, 2 and so on. */
static bool is_beside_the_encoder(const td_resolver *r, const char *name)
{
    if (!td_is_encoder(r->spec) || r->config->is_gguf)
        return false;
    if (starts_with(name, r->prefixes.body))
        name += strlen(r->prefixes.body);
    return starts_with(name, "cls.") || starts_with(name, "lm_head.") ||
           starts_with(name, "pooler.") || strcmp(name, "embeddings.position_ids") == 0 ||
           strcmp(name, "embeddings.token_type_ids") == 0;
}

/* A tensor without a role means another model than the settings describe. */
static void refuse_unused(td_resolver *r)
{
    td_config *c = r->config;
    size_t count;
    const td_tensor *tensors = td_checkpoint_tensors(c->checkpoint, &count);
    for (size_t i = 0; i < count && !c->s.status; i++) {
        const char *name = tensors[i].name;
        if (r->used[i] || td_rope_owns_tensor(name) || is_beside_the_text_model(r, name) ||
            is_beside_the_encoder(r, name) || is_for_drafts(r, name))
            continue;
        char experts[128] = "";
        if (td_spec_experts(r->spec).count)
            snprintf(experts, sizeof(experts), " and \"%s\" %u",
                     td_config_key(c, TD_KEY_EXPERTS).text, td_spec_experts(r->spec).count);
        td_settings_fail(&c->s, TANDEM_E_FORMAT,
                         "tensor %s has no place in a %s model whose \"%s\" is %u%s",
                         td_label_of(r, &tensors[i]).text,
                         c->is_gguf ? c->family->gguf_name : c->family->hf_name,
                         td_config_key(c, TD_KEY_LAYERS).text, r->spec->layer_count, experts);
    }
}

/* A fault in a tensor names the usual settings for it. This adds any that only its family has. */
static void name_shaping_keys(const td_config *config, tandem_error *err)
{
    char names[sizeof(err->message)] = "";
    size_t used = 0;
    for (const td_key_names *key = config->family->shaping_keys; key && key->hf; key++) {
        if (config->is_gguf && !key->gguf)
            continue;
        td_key_name name = td_config_name(config, *key);
        if (td_settings_has(&config->s, name.text))
            used += (size_t)snprintf(names + used, sizeof(names) - used, "%s\"%s\"",
                                     used ? ", " : "", name.text);
    }
    if (!used)
        return;
    tandem_error fault = *err;
    td_error_set(err, TANDEM_E_FORMAT, "%s (this model's tensors also depend on %s)", fault.message,
                 names);
}

tandem_status td_resolve_roles(td_config *config, td_model *model, tandem_error *err)
{
    td_resolver r = {config, &model->spec, find_prefixes(config, &model->spec),
                     (td_strip *)(model->sources + model->source_count),
                     td_calloc(config->checkpoint->tensors.size / sizeof(td_tensor), sizeof(bool))};
    if (!r.used)
        return td_fail_no_memory(err);
    for (td_role role = TD_LAYER_ROLES; role < TD_ROLES; role++)
        resolve_role(&r, model, role, 0);
    for (uint32_t layer = 0; layer < model->spec.layer_count; layer++) {
        for (td_role role = 0; role < TD_LAYER_ROLES; role++)
            resolve_role(&r, model, role, layer);
        if (model->spec.layers[layer].attention.source == TD_KV_BORROWED)
            pass_over_kv(&r, layer);
    }
    if (!td_is_mtp_head(&model->spec))
        refuse_unused(&r);
    td_free(r.used);
    if (config->s.status == TANDEM_E_FORMAT && err)
        name_shaping_keys(config, err);
    return config->s.status;
}
