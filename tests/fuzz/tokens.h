/* What holds for any tokenizer that loads, and any text. */
#ifndef TD_TESTS_FUZZ_TOKENS_H
#define TD_TESTS_FUZZ_TOKENS_H

#include "engine/model.h"
#include "files.h"
#include "text/stream.h"

/* Appends the streamed text of the ids to `decoded`. False if the text is refused. */
static inline bool fuzz_encode_and_decode(const td_tokenizer *tokenizer, const char *text,
                                          size_t length, bool is_plain, td_bytes *decoded)
{
    td_bytes ids = {0};
    td_stream stream;
    bool is_encoded =
        !td_tokenizer_encode(tokenizer, text, length, &(td_range){0, length}, is_plain, &ids, NULL);
    if (!td_stream_init(&stream, NULL, 0, tokenizer->vocab.longest))
        abort();
    for (size_t at = 0, size; is_encoded && at < ids.size; at += sizeof(int32_t)) {
        int32_t id = *(int32_t *)(ids.data + at);
        assert(id >= 0 && (uint32_t)id < tokenizer->vocab.count);
        const td_token *token = &tokenizer->vocab.tokens[id];
        assert(!is_plain || token->kind != TD_TOKEN_CONTROL || token->length <= 1 ||
               id == tokenizer->merging.unknown);
        const char *piece = td_tokenizer_text(tokenizer, id, &size);
        td_stream_push(&stream, piece, size, at + sizeof(id) == ids.size);
        assert(td_utf8_valid_prefix(stream.text.data, stream.released) == stream.released);
        td_bytes_append(decoded, stream.text.data, stream.released);
    }
    td_stream_destroy(&stream);
    td_bytes_free(&ids);
    return is_encoded;
}

static inline void fuzz_tokenizer_at(const char *path)
{
    static const char text[] =
        " The cat's <s>2024 [pad]e\xcc\x81\xcc\xa3 \xe4\xb8\xad\r\n\n  </s> ab\0A" TD_SPACE_MARK;
    tandem_model *model;
    tandem_error err;
    if (tandem_model_open_text(path, &model, &err)) {
        fuzz_check_refusal(&err);
        return;
    }
    td_bytes decoded = {0};
    fuzz_encode_and_decode(model->tokenizer, text, sizeof(text) - 1, false, &decoded);
    fuzz_encode_and_decode(model->tokenizer, text, sizeof(text) - 1, true, &decoded);
    td_bytes_free(&decoded);
    tandem_model_close(model);
}

#endif
