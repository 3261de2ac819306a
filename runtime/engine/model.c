#include "engine/model.h"

#include "formats/gguf.h"
#include "formats/sniff.h"

const char *tandem_version(void)
{
    return TD_VERSION;
}

/* A folder's tokenizer needs neither its weights nor config.json. */
static tandem_status open_folder_settings(const char *folder, td_checkpoint **out,
                                          tandem_error *err)
{
    td_checkpoint *checkpoint = *out = td_zalloc(sizeof(*checkpoint));
    if (!checkpoint)
        return td_fail_no_memory(err);
    snprintf(checkpoint->path.text, sizeof(checkpoint->path.text), "%s", folder);
    checkpoint->settings_path = td_path_join(folder, "config.json");
    return td_json_load_optional(checkpoint->settings_path.text, &checkpoint->settings, err);
}

/* An added token may lie beyond the embedding, since most texts never use it. */
static tandem_status check_ids(const tandem_model *model, tandem_error *err)
{
    const td_vocab *vocab = &model->tokenizer->vocab;
    uint32_t rows = model->network->spec.vocab;
    td_settings s = td_checkpoint_settings(model->checkpoint, err);
    bool is_gguf = model->checkpoint->is_gguf;
    for (uint32_t id = rows; id < vocab->count && !s.status; id++) {
        if (vocab->tokens[id].kind == TD_TOKEN_NORMAL || vocab->tokens[id].kind == TD_TOKEN_BYTE)
            td_settings_fail(&s, TANDEM_E_FORMAT,
                             is_gguf ? "\"tokenizer.ggml.tokens\" has the id %u, though tensor "
                                       "token_embd.weight has %u rows"
                                     : "the tokenizer has the id %u, though \"vocab_size\" is %u",
                             id, rows);
    }
    return s.status;
}

static tandem_status check_family(const td_checkpoint *checkpoint, tandem_error *err)
{
    td_config config;
    tandem_status status = td_config_open(&config, checkpoint, err);
    td_config_close(&config);
    return status;
}

/* This comes before the shards' headers. They may be remote, and those of an unsupported family may
 * be over a limit, which is not the cause to name. */
static tandem_status check_folder_family(const char *folder, tandem_error *err)
{
    td_checkpoint *settings_only;
    tandem_status status = open_folder_settings(folder, &settings_only, err);
    if (!status && settings_only->settings)
        status = check_family(settings_only, err);
    td_checkpoint_close(settings_only);
    return status;
}

static tandem_status open_network(tandem_model *model, const char *path,
                                  const tandem_file_source *source, tandem_error *err)
{
    if (td_path_is_folder(path))
        TD_TRY(check_folder_family(path, err));
    TD_TRY(td_checkpoint_open_from(path, source, &model->checkpoint, err));
    if (model->checkpoint->is_gguf) {
        TD_TRY(td_gguf_refuse_companion(model->checkpoint, err));
        TD_TRY(check_family(model->checkpoint, err));
        TD_TRY(td_gguf_refuse_newer_types(model->checkpoint, err));
    }
    TD_TRY(td_model_create(model->checkpoint, &model->network, err));
    td_checkpoint_drop_source(model->checkpoint);
    return td_recipe_read(model->network, &model->recipe, err);
}

static tandem_status load(tandem_model *model, const char *path, bool with_network,
                          const tandem_file_source *source, tandem_error *err)
{
    if (strncmp(path, "hf:", 3) == 0 && !td_path_exists(path))
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "%s: the library does not download; run `tandem pull` and give the path "
                       "that it prints",
                       path);
    if (with_network)
        TD_TRY(open_network(model, path, source, err));
    else if (td_path_is_folder(path))
        TD_TRY(open_folder_settings(path, &model->checkpoint, err));
    else
        TD_TRY(td_checkpoint_open(path, &model->checkpoint, err));
    TD_TRY(td_tokenizer_load(model->checkpoint, &model->tokenizer, err));
    td_gguf_drop_arrays(model->checkpoint);
    return with_network ? check_ids(model, err) : TANDEM_OK;
}

static tandem_status open_model(const char *path, bool with_network,
                                const tandem_file_source *source, tandem_model **out,
                                tandem_error *err)
{
    *out = NULL;
    if (!path || !*path)
        return td_fail(err, TANDEM_E_INVALID,
                       "the model's path is empty; give a GGUF file or a Hugging Face folder");
    tandem_model *model = td_zalloc(sizeof(*model));
    if (!model)
        return td_fail_no_memory(err);
    tandem_status status = load(model, path, with_network, source, err);
    if (status) {
        tandem_model_close(model);
        return status;
    }
    *out = model;
    return TANDEM_OK;
}

tandem_status tandem_model_open(const char *path, tandem_model **out, tandem_error *err)
{
    return open_model(path, true, NULL, out, err);
}

tandem_status tandem_model_open_text(const char *path, tandem_model **out, tandem_error *err)
{
    return open_model(path, false, NULL, out, err);
}

tandem_status tandem_model_open_headers(const char *path, const tandem_file_source *source,
                                        tandem_model **out, tandem_error *err)
{
    *out = NULL;
    if (!source || source->size < sizeof(*source) || !source->measure || !source->read)
        return td_fail(err, TANDEM_E_INVALID,
                       "a tandem_file_source needs its size, and both of its functions");
    tandem_error why = {0};
    tandem_status status = open_model(path, true, source, out, &why);
    if (!status)
        return TANDEM_OK;
    td_change_remedy(&why, "use another copy of the model");
    return td_fail(err, status, "%s", why.message);
}

void tandem_model_close(tandem_model *model)
{
    if (!model)
        return;
    td_free(atomic_load(&model->trie));
    td_tokenizer_destroy(model->tokenizer);
    td_recipe_destroy(&model->recipe);
    td_free(model->network);
    td_checkpoint_close(model->checkpoint);
    td_free(model);
}

tandem_task tandem_model_task(const tandem_model *model)
{
    return model->recipe.task;
}

uint32_t tandem_model_vocab_size(const tandem_model *model)
{
    return model->network ? model->network->spec.vocab : model->tokenizer->vocab.count;
}

const td_trie *td_model_trie(const tandem_model *model)
{
    _Atomic(td_trie *) *shared = &((tandem_model *)model)->trie;
    td_trie *known = atomic_load(shared);
    td_trie *made = known ? NULL : td_trie_create(model->tokenizer, tandem_model_vocab_size(model));
    if (made && atomic_compare_exchange_strong(shared, &known, made))
        return made;
    td_free(made);
    return known;
}
