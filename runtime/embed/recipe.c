#include "embed/recipe.h"

#include <stdio.h>
#include <string.h>

#include "base/bom.h"

#define MAX_MODULES_BYTES (64 * TD_KIB)

typedef void reader_fn(td_settings *s, const td_model *model, td_recipe *recipe);

/* A file that is not there is read as an empty one. */
static tandem_status read_file(const td_model *model, const char *name, reader_fn *read,
                               td_recipe *recipe, tandem_error *err)
{
    td_path path = td_path_join(model->path, name);
    json_t *root;
    TD_TRY(td_json_load_optional(path.text, &root, err));
    td_settings s = {root, path.text, TANDEM_OK, err};
    read(&s, model, recipe);
    json_decref(root);
    return s.status;
}

/* What follows the last dot of a Python class's name. */
static bool is_class(const char *path, const char *name)
{
    const char *dot = strrchr(path, '.');
    return strcmp(dot ? dot + 1 : path, name) == 0;
}

/* Older files have a flag for each way of pooling, and newer ones name it. */
static void read_pooling(td_settings *s, const td_model *model, td_recipe *recipe)
{
    static const struct {
        const char *name, *flag;
    } ways[TD_POOLINGS] = {
        [TD_POOLING_FIRST] = {"cls", "pooling_mode_cls_token"},
        [TD_POOLING_LAST] = {"lasttoken", "pooling_mode_lasttoken"},
        [TD_POOLING_MAX] = {"max", "pooling_mode_max_tokens"},
        [TD_POOLING_MEAN] = {"mean", "pooling_mode_mean_tokens"},
        [TD_POOLING_SUM_OVER_ROOT] = {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
        [TD_POOLING_WEIGHTED_MEAN] = {"weightedmean", "pooling_mode_weightedmean_tokens"},
    };
    if (!s->object)
        td_settings_fail(s, TANDEM_E_IO, "the file is missing, though modules.json of %s names it",
                         model->path);
    const json_t *mode = json_object_get(s->object, "pooling_mode");
    const char *name =
        json_string_value(json_array_size(mode) == 1 ? json_array_get(mode, 0) : mode);
    uint32_t chosen = 0;
    for (td_pooling way = 0; way < TD_POOLINGS; way++) {
        if (mode ? name && strcmp(name, ways[way].name) == 0
                 : td_settings_flag(s, ways[way].flag, false)) {
            recipe->pooling = way;
            chosen++;
        }
    }
    if (chosen > 1 || (mode && !chosen))
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "\"pooling_mode\" must be just one of cls, lasttoken, max, mean, "
                         "mean_sqrt_len_tokens and weightedmean");
    recipe->skips_prompt = !td_settings_flag(s, "include_prompt", true);
}

static void read_module(td_settings *s, const td_model *model, td_recipe *recipe)
{
    const char *type = td_settings_text(s, "type", NULL), *folder = td_settings_text(s, "path", "");
    if (is_class(type, "Normalize"))
        recipe->normalises = true;
    else if (is_class(type, "Pooling") && !s->status)
        s->status = read_file(model, td_path_join(folder, "config.json").text, read_pooling, recipe,
                              s->err);
    else if (!is_class(type, "Transformer"))
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "the module \"%s\" is not supported; use a model with only Transformer, "
                         "Pooling and Normalize",
                         type);
}

static bool lists_pooling(const json_t *modules)
{
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *type = json_string_value(json_object_get(json_array_get(modules, i), "type"));
        if (type && is_class(type, "Pooling"))
            return true;
    }
    return false;
}

/* NULL if there is no such file. It is a list, which td_json_load() would refuse. */
static tandem_status load_modules(const char *path, json_t **out, tandem_error *err)
{
    *out = NULL;
    if (!td_path_exists(path))
        return TANDEM_OK;
    char *text;
    size_t size;
    TD_TRY(td_file_read_all(path, MAX_MODULES_BYTES, &text, &size, err));
    size_t mark = td_bom_bytes(text, size);
    tandem_status status = td_json_from_text(text + mark, size - mark, 0, out, NULL);
    td_free(text);
    if (status == TANDEM_E_NO_MEMORY)
        return td_fail_no_memory(err);
    if (!json_is_array(*out))
        return td_fail(err, TANDEM_E_FORMAT,
                       "%s: not a JSON list in UTF-8; correct it, or download it again", path);
    return TANDEM_OK;
}

/* A decoder embeds only if its modules pool. */
static tandem_status read_modules(const td_model *model, td_recipe *recipe, tandem_error *err)
{
    td_path path = td_path_join(model->path, "modules.json");
    json_t *modules;
    td_settings s = {
        .path = path.text, .status = load_modules(path.text, &modules, err), .err = err};
    if (lists_pooling(modules))
        recipe->task = TANDEM_TASK_EMBED;
    for (size_t i = 0; recipe->task && i < json_array_size(modules) && !s.status; i++) {
        s.object = json_array_get(modules, i);
        read_module(&s, model, recipe);
    }
    json_decref(modules);
    if (!s.status && !recipe->task && model->spec.lacks_output)
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "%s: the model was saved without its head, and no modules.json says how to "
                       "pool it; use the folder of the whole model",
                       model->path);
    return s.status;
}

/* "No limit" is written as 10^30. */
static void read_tokenizer_limit(td_settings *s, const td_model *model, td_recipe *recipe)
{
    double limit = td_settings_optional(s, "model_max_length", model->spec.context);
    recipe->max_tokens = (uint32_t)TD_MAX(TD_MIN(limit, model->spec.context), 1);
}

static void read_limit(td_settings *s, const td_model *model, td_recipe *recipe)
{
    uint32_t limit = td_settings_count(s, "max_seq_length", recipe->max_tokens, 1, UINT32_MAX);
    recipe->max_tokens = TD_MIN(limit, model->spec.context);
    recipe->lowercases = td_settings_flag(s, "do_lower_case", false);
}

static void read_activation(td_settings *s, const char *key, td_recipe *recipe)
{
    if (recipe->task != TANDEM_TASK_RERANK || !td_settings_has(s, key))
        return;
    const char *name = td_settings_text(s, key, NULL);
    recipe->has_sigmoid = is_class(name, "Sigmoid");
    if (!recipe->has_sigmoid && !is_class(name, "Identity"))
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" is %s; only Identity and Sigmoid are supported", key, name);
}

static void read_prompts(td_settings *s, const td_model *model, td_recipe *recipe)
{
    recipe->prompts = json_incref(td_settings_nested(s, "prompts", JSON_OBJECT));
    const char *name = td_settings_text(s, "default_prompt_name", "");
    recipe->default_prompt = json_string_value(json_object_get(recipe->prompts, name));
    if (*name && !recipe->default_prompt)
        td_settings_fail(s, TANDEM_E_FORMAT,
                         "\"default_prompt_name\" is not among the \"prompts\"");
    if (recipe->task == TANDEM_TASK_EMBED)
        recipe->dimensions =
            td_settings_count(s, "truncate_dim", model->spec.width, 1, model->spec.width);
    read_activation(s, "activation_fn", recipe);
}

/* A setting that several files may have is read in order, the one that counts most last. */
static tandem_status read_folder(const td_model *model, td_recipe *recipe, tandem_error *err)
{
    TD_TRY(read_modules(model, recipe, err));
    if (!recipe->task)
        return TANDEM_OK;
    td_settings s = td_checkpoint_settings(model->checkpoint, err);
    recipe->has_sigmoid = true;
    read_activation(&s, "sbert_ce_default_activation_function", recipe);
    s.object = td_settings_nested(&s, "sentence_transformers", JSON_OBJECT);
    read_activation(&s, "activation_fn", recipe);
    TD_TRY(s.status);
    TD_TRY(read_file(model, "tokenizer_config.json", read_tokenizer_limit, recipe, err));
    TD_TRY(read_file(model, "sentence_bert_config.json", read_limit, recipe, err));
    return read_file(model, "config_sentence_transformers.json", read_prompts, recipe, err);
}

/* A GGUF does not say whether its vectors are normalised. They are, as in llama.cpp. */
static tandem_status read_gguf(const td_model *model, td_recipe *recipe, tandem_error *err)
{
    enum {
        MEAN = 1,
        FIRST,
        LAST,
        RANK
    };
    td_settings s = td_checkpoint_settings(model->checkpoint, err);
    char key[96];
    snprintf(key, sizeof(key), "%s.pooling_type", td_settings_text(&s, "general.architecture", ""));
    double type = json_number_value(json_object_get(s.object, key));
    if (recipe->task && type > RANK) /* a decoder can still generate */
        td_settings_fail(&s, TANDEM_E_UNSUPPORTED, "\"%s\" is %g, which is not supported", key,
                         type);
    if (type == FIRST || type == LAST)
        recipe->pooling = type == FIRST ? TD_POOLING_FIRST : TD_POOLING_LAST;
    if (type >= MEAN && type <= LAST && !recipe->task)
        recipe->task = TANDEM_TASK_EMBED;
    recipe->normalises = true;
    return s.status;
}

tandem_status td_recipe_read(const td_model *model, td_recipe *out, tandem_error *err)
{
    const td_spec *spec = &model->spec;
    *out = (td_recipe){
        .max_tokens = spec->context, .pooling = TD_POOLING_MEAN, .dimensions = spec->width};
    if (td_is_encoder(spec))
        out->task = spec->encoder.has_classifier ? TANDEM_TASK_RERANK : TANDEM_TASK_EMBED;
    TD_TRY(model->checkpoint->is_gguf ? read_gguf(model, out, err) : read_folder(model, out, err));
    if (spec->encoder.has_classifier) {
        out->task = TANDEM_TASK_RERANK;
        out->pooling = TD_POOLING_FIRST;
        out->dimensions = 1;
        out->skips_prompt = out->normalises = false;
    } else {
        out->has_sigmoid = false;
    }
    return TANDEM_OK;
}

void td_recipe_destroy(td_recipe *recipe)
{
    json_decref(recipe->prompts);
}

tandem_status td_recipe_prompt(const td_recipe *recipe, const char *name, const char **out,
                               tandem_error *err)
{
    *out = recipe->default_prompt ? recipe->default_prompt : "";
    if (!name)
        return TANDEM_OK;
    *out = json_string_value(json_object_get(recipe->prompts, name));
    if (*out)
        return TANDEM_OK;

    char known[256] = "none, so put any prefix in the texts";
    size_t used = 0;
    const char *key;
    json_t *text;
    json_object_foreach (recipe->prompts, key, text) {
        if (used < sizeof(known))
            used +=
                (size_t)snprintf(known + used, sizeof(known) - used, "%s%s", used ? ", " : "", key);
    }
    return td_fail(err, TANDEM_E_INVALID, "the model has no prompt called \"%.100s\"; it has %s",
                   name, known);
}
