/* The calls of tandem/model.h between text and tokens. */
#include "engine/model.h"
#include "text/stream.h"

void tandem_tokens_free(tandem_tokens *tokens)
{
    td_free(tokens->ids);
    *tokens = (tandem_tokens){0};
}

static tandem_status hand_over(tandem_status status, td_bytes *ids, tandem_tokens *out)
{
    if (status)
        td_bytes_free(ids);
    *out = (tandem_tokens){(int32_t *)ids->data, ids->size / sizeof(int32_t)};
    return status;
}

static tandem_status add_mark(int32_t id, td_bytes *ids, tandem_error *err)
{
    return id == TD_NO_TOKEN || td_bytes_append(ids, &id, sizeof(id)) ? TANDEM_OK
                                                                      : td_fail_no_memory(err);
}

static tandem_status tokenize(const td_tokenizer *tokenizer, const char *text, size_t length,
                              unsigned flags, td_bytes *ids, tandem_error *err)
{
    td_range all = {0, length};
    TD_TRY(add_mark(flags & TANDEM_TOKENIZE_NO_BOS ? TD_NO_TOKEN : tokenizer->first, ids, err));
    TD_TRY(td_tokenizer_encode(tokenizer, text, length, &all,
                               flags & TANDEM_TOKENIZE_NO_SPECIAL ? 1 : 0, ids, err));
    return add_mark(tokenizer->last, ids, err);
}

tandem_status tandem_model_tokenize(const tandem_model *model, const char *text, size_t text_len,
                                    unsigned flags, tandem_tokens *out, tandem_error *err)
{
    td_bytes ids = {0};
    return hand_over(tokenize(model->tokenizer, text, text_len, flags, &ids, err), &ids, out);
}

const char *tandem_model_token_bytes(const tandem_model *model, int32_t token, unsigned flags,
                                     size_t *out_len)
{
    const char *token_text = td_tokenizer_text(model->tokenizer, token, out_len);
    if (*out_len || (flags & TANDEM_TOKENIZE_NO_SPECIAL))
        return token_text;
    return td_tokenizer_spelling(model->tokenizer, token, out_len);
}

void tandem_text_free(tandem_text *text)
{
    td_free(text->text);
    *text = (tandem_text){0};
}

static bool join(const tandem_model *model, const int32_t *ids, size_t count, unsigned flags,
                 td_bytes *text)
{
    td_stream stream;
    bool has_memory = td_stream_init(&stream, NULL, 0, model->tokenizer->vocab.longest);
    size_t first = count && ids[0] == model->tokenizer->first, length;
    for (size_t i = 0; i < count && has_memory; i++) {
        const char *token_text = tandem_model_token_bytes(model, ids[i], flags, &length);
        size_t skipped =
            i == first && length && *token_text == ' ' && td_tokenizer_adds_space(model->tokenizer);
        td_stream_push(&stream, token_text + skipped, length - skipped, i + 1 == count);
        has_memory = td_bytes_append(text, stream.text.data, stream.released);
    }
    td_stream_destroy(&stream);
    return has_memory && td_bytes_append(text, "", 1);
}

tandem_status tandem_model_detokenize(const tandem_model *model, const int32_t *ids, size_t count,
                                      unsigned flags, tandem_text *out, tandem_error *err)
{
    *out = (tandem_text){0};
    uint32_t vocab = TD_MAX(tandem_model_vocab_size(model), model->tokenizer->vocab.count);
    for (size_t i = 0; i < count; i++)
        TD_TRY(td_check_token("the list of tokens", ids[i], vocab, err));
    td_bytes text = {0};
    if (!join(model, ids, count, flags, &text)) {
        td_bytes_free(&text);
        return td_fail_no_memory(err);
    }
    *out = (tandem_text){text.data, text.size - 1};
    return TANDEM_OK;
}

tandem_status td_check_token(const char *where, int32_t token, uint32_t vocab, tandem_error *err)
{
    if (token >= 0 && (uint32_t)token < vocab)
        return TANDEM_OK;
    return td_fail(err, TANDEM_E_INVALID,
                   "%s has the token id %d, but this model's ids are from 0 to %u", where, token,
                   vocab - 1);
}
