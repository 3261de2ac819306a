#include "model/suppressed.h"

#include <string.h>

#include "formats/gguf.h"

#define GGUF_KEY "tokenizer.ggml.suppress_tokens"
#define FOLDER_KEY "suppress_tokens"

/* Far below any logit, but finite, since a logit that is not counts as a fault. */
#define BIAS (-1e4F)

static void refuse(td_settings *s, const char *key)
{
    td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" must list at most %u token ids", key,
                     TD_MAX_SUPPRESSED);
}

static void add(td_suppressed *suppressed, uint32_t vocab, uint64_t token)
{
    if (token < vocab)
        suppressed->tokens[suppressed->count++] = (uint32_t)token;
}

static void read_gguf(td_config *config, uint32_t vocab, td_suppressed *out)
{
    td_settings *s = &config->s;
    td_gguf_array list = td_gguf_find_array(config->checkpoint, s, GGUF_KEY, TD_GGUF_I32);
    const uint64_t count = list.count;
    if (count > TD_MAX_SUPPRESSED)
        refuse(s, GGUF_KEY);
    for (uint64_t i = 0; i < count && !s->status; i++)
        add(out, vocab, td_gguf_next_word(&list));
}

static tandem_status read_folder(const char *folder, uint32_t vocab, td_suppressed *out,
                                 tandem_error *err)
{
    td_path path = td_path_join(folder, "generation_config.json");
    json_t *root;
    TD_TRY(td_json_load_optional(path.text, &root, err));
    td_settings s = {root, path.text, TANDEM_OK, err};
    const json_t *list = td_settings_nested(&s, FOLDER_KEY, JSON_ARRAY);
    for (size_t i = 0; i < json_array_size(list) && !s.status; i++) {
        uint64_t token;
        if (i < TD_MAX_SUPPRESSED && td_json_whole(json_array_get(list, i), INT32_MAX, &token))
            add(out, vocab, token);
        else
            refuse(&s, FOLDER_KEY);
    }
    json_decref(root);
    return s.status;
}

void td_suppressed_read(td_config *config, uint32_t vocab, td_suppressed *out)
{
    out->count = 0;
    if (config->is_gguf)
        read_gguf(config, vocab, out);
    else if (!config->s.status)
        config->s.status = read_folder(config->checkpoint->path.text, vocab, out, config->s.err);
}

void td_suppressed_biases(const td_suppressed *suppressed, uint32_t vocab, float *out)
{
    memset(out, 0, vocab * sizeof(float));
    for (uint32_t i = 0; i < suppressed->count; i++)
        out[suppressed->tokens[i]] = BIAS;
}
