#include "text/tokenizer.h"

#include "base/arith.h"
#include "text/utf8.h"

#define MAX_TEXT_BYTES TD_GIB

bool td_tokenizer_add_end(td_tokenizer *tokenizer, int32_t id)
{
    return id == TD_NO_TOKEN || td_bytes_append(&tokenizer->ends, &id, sizeof(id));
}

static int special_first_byte(const td_vocab *vocab, uint32_t id)
{
    const td_token *token = &vocab->tokens[id];
    const char *bytes = td_vocab_bytes(vocab, token);
    /* One that is not UTF-8 could cut a character of the text in two. */
    if (token->kind < TD_TOKEN_ADDED || !token->length ||
        td_utf8_valid_prefix(bytes, token->length) < token->length)
        return -1;
    return (unsigned char)bytes[0];
}

static bool index_specials(td_tokenizer *tokenizer)
{
    const td_vocab *vocab = &tokenizer->vocab;
    uint32_t *starts = tokenizer->special_starts;
    for (uint32_t id = 0; id < vocab->count; id++) {
        if (special_first_byte(vocab, id) >= 0)
            starts[special_first_byte(vocab, id)]++;
    }
    for (size_t byte = 1; byte <= 256; byte++)
        starts[byte] += starts[byte - 1];
    tokenizer->specials = td_calloc(starts[256], sizeof(int32_t));
    for (uint32_t id = 0; tokenizer->specials && id < vocab->count; id++) {
        if (special_first_byte(vocab, id) >= 0)
            tokenizer->specials[--starts[special_first_byte(vocab, id)]] = (int32_t)id;
    }
    return tokenizer->specials != NULL;
}

static tandem_status read_all(td_tokenizer *tokenizer, const td_checkpoint *checkpoint,
                              tandem_error *err)
{
    tokenizer->first = tokenizer->last = tokenizer->bos = tokenizer->merging.unknown = TD_NO_TOKEN;
    TD_TRY(checkpoint->is_gguf ? td_tokenizer_read_gguf(tokenizer, checkpoint, err)
                               : td_tokenizer_read_folder(tokenizer, checkpoint, err));
    /* The built-in template ends a turn with this, whatever the model's settings list. */
    if (!td_tokenizer_add_end(tokenizer, td_vocab_find_special(&tokenizer->vocab, "<|im_end|>")) ||
        !index_specials(tokenizer))
        return td_fail_no_memory(err);
    return TANDEM_OK;
}

tandem_status td_tokenizer_load(const td_checkpoint *checkpoint, td_tokenizer **out,
                                tandem_error *err)
{
    *out = NULL;
    td_tokenizer *tokenizer = td_zalloc(sizeof(*tokenizer));
    if (!tokenizer)
        return td_fail_no_memory(err);
    tandem_status status = read_all(tokenizer, checkpoint, err);
    if (status) {
        td_tokenizer_destroy(tokenizer);
        return status;
    }
    *out = tokenizer;
    return TANDEM_OK;
}

void td_tokenizer_destroy(td_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    td_vocab_destroy(&tokenizer->vocab);
    td_splitter_destroy(&tokenizer->splitter);
    td_bytes_free(&tokenizer->ends);
    td_free(tokenizer->chat_template);
    td_free(tokenizer->specials);
    td_free(tokenizer);
}

typedef struct encoder {
    const td_tokenizer *tokenizer;
    const char *text;
    size_t length;
    td_bytes normalised, *ids;
    td_merger merger;
    tandem_error *err;
} encoder;

static tandem_status encode_word(void *context, const char *word, size_t length)
{
    encoder *e = context;
    if (!td_merge_word(&e->merger, &e->tokenizer->vocab, &e->tokenizer->merging, word, length,
                       e->ids))
        return td_fail_no_memory(e->err);
    return TANDEM_OK;
}

/* Encodes text that has no special token in it. */
static tandem_status encode_stretch(encoder *e, size_t begin, size_t end)
{
    if (begin >= end)
        return TANDEM_OK;
    e->normalised.size = 0;
    if (!td_bytes_reserve(&e->normalised, end - begin + 1))
        return td_fail_no_memory(e->err);

    char *out = e->normalised.data;
    size_t size = 1;
    out[0] = ' ';
    for (size_t at = begin; at < end; at++) {
        bool is_mark = !e->tokenizer->vocab.byte_level && end - at >= 3 &&
                       memcmp(e->text + at, TD_SPACE_MARK, 3) == 0;
        out[size++] = (char)(is_mark ? ' ' : e->text[at]);
        at += is_mark ? 2 : 0;
    }
    td_space_prefix prefix = e->tokenizer->prefix;
    bool if_missing =
        prefix == TD_PREFIX_IF_MISSING || (prefix == TD_PREFIX_IF_MISSING_AT_START && begin == 0);
    size_t skip = prefix == TD_PREFIX_ALWAYS || (if_missing && out[1] != ' ') ? 0 : 1;
    return td_split(&e->tokenizer->splitter, out + skip, size - skip, encode_word, e, e->err);
}

/* The longest special token at `at`. A control token must end by `control_end`. */
static int32_t special_at(const encoder *e, size_t at, size_t control_end)
{
    const td_tokenizer *tokenizer = e->tokenizer;
    const uint32_t *starts = &tokenizer->special_starts[(unsigned char)e->text[at]];
    int32_t best = TD_NO_TOKEN;
    size_t best_length = 0;
    for (uint32_t i = starts[0]; i < starts[1]; i++) {
        const td_token *token = &tokenizer->vocab.tokens[tokenizer->specials[i]];
        size_t end = token->kind == TD_TOKEN_CONTROL ? control_end : e->length;
        if (token->length > best_length && at + token->length <= end &&
            memcmp(e->text + at, td_vocab_bytes(&tokenizer->vocab, token), token->length) == 0) {
            best = tokenizer->specials[i];
            best_length = token->length;
        }
    }
    return best;
}

static tandem_status encode_all(encoder *e, const td_range *plain, size_t plain_count)
{
    size_t begin = 0, next_plain = 0;
    for (size_t at = 0; at < e->length;) {
        while (next_plain < plain_count && plain[next_plain].end <= at)
            next_plain++;
        int32_t id =
            special_at(e, at, next_plain < plain_count ? plain[next_plain].begin : e->length);
        if (id == TD_NO_TOKEN) {
            at++;
            continue;
        }
        const td_token *token = &e->tokenizer->vocab.tokens[id];
        size_t space = token->strips_left ? td_utf8_trailing_space(e->text + begin, at - begin) : 0;
        TD_TRY(encode_stretch(e, begin, at - space));
        if (!td_bytes_append(e->ids, &id, sizeof(id)))
            return td_fail_no_memory(e->err);
        at += token->length;
        at += token->strips_right ? td_utf8_leading_space(e->text + at, e->length - at) : 0;
        begin = at;
    }
    return encode_stretch(e, begin, e->length);
}

tandem_status td_tokenizer_encode(const td_tokenizer *tokenizer, const char *text, size_t length,
                                  const td_range *plain, size_t plain_count, td_bytes *ids,
                                  tandem_error *err)
{
    if (length > MAX_TEXT_BYTES)
        return td_fail(err, TANDEM_E_INVALID, "the text is over 1 GiB; shorten it");
    size_t valid = td_utf8_valid_prefix(text, length);
    if (valid < length)
        return td_fail(err, TANDEM_E_INVALID,
                       "the text is not UTF-8 (byte 0x%02x at offset %zu); convert it to UTF-8",
                       (unsigned char)text[valid], valid);

    encoder e = {.tokenizer = tokenizer, .text = text, .length = length, .ids = ids, .err = err};
    tandem_status status = encode_all(&e, plain, plain_count);
    td_bytes_free(&e.normalised);
    td_merger_destroy(&e.merger);
    return status;
}

const char *td_tokenizer_piece(const td_tokenizer *tokenizer, int32_t id, size_t *length)
{
    *length = 0;
    if (id < 0 || (uint32_t)id >= tokenizer->vocab.count)
        return "";
    const td_token *token = &tokenizer->vocab.tokens[id];
    if (token->kind != TD_TOKEN_CONTROL && token->kind != TD_TOKEN_UNUSED)
        *length = token->length;
    return td_vocab_bytes(&tokenizer->vocab, token);
}

bool td_tokenizer_ends_text(const td_tokenizer *tokenizer, int32_t id)
{
    const int32_t *ends = (const int32_t *)tokenizer->ends.data;
    for (size_t i = 0; i < tokenizer->ends.size / sizeof(id); i++) {
        if (ends[i] == id)
            return true;
    }
    return false;
}
