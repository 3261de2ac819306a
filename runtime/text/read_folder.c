/* A Hugging Face folder's tokenizer: tokenizer.json, and what the files beside it add. */
#include "base/arith.h"
#include "text/tokenizer.h"

/* One id or a list of them. */
static tandem_status read_end_ids(td_tokenizer *tokenizer, td_settings s)
{
    const json_t *value = json_object_get(s.object, "eos_token_id");
    size_t count =
        json_is_array(value) ? json_array_size(value) : td_settings_has(&s, "eos_token_id");
    for (size_t i = 0; i < count && !s.status; i++) {
        uint64_t id;
        if (!td_json_whole(json_is_array(value) ? json_array_get(value, i) : value, INT32_MAX, &id))
            td_settings_fail(&s, TANDEM_E_FORMAT,
                             "\"eos_token_id\" must be a token id or a list of them");
        else if (!td_tokenizer_add_end(tokenizer, (int32_t)id))
            return td_fail_no_memory(s.err);
    }
    return s.status;
}

/* A spelling, or an object with one. */
static int32_t named_token(const td_tokenizer *tokenizer, const json_t *config, const char *key)
{
    const json_t *value = json_object_get(config, key);
    const char *text =
        json_string_value(json_is_object(value) ? json_object_get(value, "content") : value);
    return text ? td_vocab_find_special(&tokenizer->vocab, text) : TD_NO_TOKEN;
}

static tandem_status read_tokenizer_config(td_tokenizer *tokenizer, td_settings s)
{
    TD_TRY(td_tokenizer_read_added(tokenizer, s));
    if (!td_tokenizer_add_end(tokenizer, named_token(tokenizer, s.object, "eos_token")))
        return td_fail_no_memory(s.err);
    return TANDEM_OK;
}

static tandem_status read_optional(td_tokenizer *tokenizer, td_path path,
                                   tandem_status (*read)(td_tokenizer *, td_settings),
                                   tandem_error *err)
{
    json_t *root;
    TD_TRY(td_json_load_optional(path.text, &root, err));
    tandem_status status = read(tokenizer, (td_settings){root, path.text, TANDEM_OK, err});
    json_decref(root);
    return status;
}

tandem_status td_tokenizer_read_folder(td_tokenizer *tokenizer, const td_checkpoint *checkpoint,
                                       tandem_error *err)
{
    const char *folder = checkpoint->path.text;
    td_path path = td_path_join(folder, "tokenizer.json");
    if (!td_path_exists(path.text))
        return td_fail(err, TANDEM_E_IO,
                       "%s: the folder has no tokenizer.json; download it, or write it with "
                       "save_pretrained() of `transformers`",
                       folder);
    TD_TRY(td_tokenizer_read_json(tokenizer, path.text, err));
    TD_TRY(read_optional(tokenizer, td_path_join(folder, "tokenizer_config.json"),
                         read_tokenizer_config, err));
    TD_TRY(read_optional(tokenizer, td_path_join(folder, "generation_config.json"), read_end_ids,
                         err));
    td_settings config = td_checkpoint_settings(checkpoint, err);
    TD_TRY(read_end_ids(tokenizer, config));
    config.object = json_object_get(config.object, "text_config");
    return read_end_ids(tokenizer, config);
}
