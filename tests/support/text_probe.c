/* Shows the Python tests many uses of one tokenizer. `text_probe MODEL` answers each line of JSON
 * on stdin with another:
 *
 *   {"encode": TEXT, "plain": [[BEGIN, END], ...]}   the ids, with any first and last token
 *   {"decode": [ID, ...]}                            the text that each token releases
 *   {"ends": [ID, ...]}                              those of them that end a text */
#include "engine/model.h"
#include "support/test.h"
#include "text/stream.h"
#include "text/tokenizer.h"

static int32_t id_at(const json_t *ids, size_t index)
{
    return (int32_t)json_integer_value(json_array_get(ids, index));
}

static void encode(const td_tokenizer *tokenizer, const json_t *text, const json_t *plain,
                   json_t *out)
{
    td_range *ranges = test_alloc(json_array_size(plain), sizeof(*ranges));
    for (size_t i = 0; i < json_array_size(plain); i++)
        ranges[i] = (td_range){(size_t)id_at(json_array_get(plain, i), 0),
                               (size_t)id_at(json_array_get(plain, i), 1)};
    td_bytes ids = {0};
    if (tokenizer->first != TD_NO_TOKEN)
        td_bytes_append(&ids, &tokenizer->first, sizeof(int32_t));
    CHECK_OK(td_tokenizer_encode(tokenizer, json_string_value(text), json_string_length(text),
                                 ranges, json_array_size(plain), &ids, &err));
    if (tokenizer->last != TD_NO_TOKEN)
        td_bytes_append(&ids, &tokenizer->last, sizeof(int32_t));
    for (size_t i = 0; i < ids.size / sizeof(int32_t); i++)
        json_array_append_new(out, json_integer(((int32_t *)ids.data)[i]));
    td_bytes_free(&ids);
}

static void decode(const td_tokenizer *tokenizer, const json_t *ids, json_t *out)
{
    td_stream stream;
    CHECK(td_stream_init(&stream, NULL, 0, tokenizer->vocab.longest), "no memory");
    for (size_t i = 0, length; i < json_array_size(ids); i++) {
        const char *piece = td_tokenizer_text(tokenizer, id_at(ids, i), &length);
        td_stream_push(&stream, piece, length, i + 1 == json_array_size(ids));
        json_t *text = json_stringn(stream.text.data, stream.released);
        CHECK(text, "token %zu released text that is not UTF-8", i);
        json_array_append_new(out, text);
    }
    td_stream_destroy(&stream);
}

static void answer(const td_tokenizer *tokenizer, const json_t *input)
{
    json_t *out = json_array();
    const json_t *ends = json_object_get(input, "ends");
    if (json_object_get(input, "encode"))
        encode(tokenizer, json_object_get(input, "encode"), json_object_get(input, "plain"), out);
    decode(tokenizer, json_object_get(input, "decode"), out);
    for (size_t i = 0; i < json_array_size(ends); i++) {
        if (td_tokenizer_ends_text(tokenizer, id_at(ends, i)))
            json_array_append(out, json_array_get(ends, i));
    }
    json_dumpf(out, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(out);
}

int main(int argc, char **argv)
{
    tandem_model *model;
    CHECK(argc == 2, "see the top of text_probe.c");
    CHECK_OK(tandem_model_open_text(argv[1], &model, &err));
    for (json_t *input;
         (input = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL)) != NULL;
         json_decref(input))
        answer(model->tokenizer, input);
    tandem_model_close(model);
    return 0;
}
