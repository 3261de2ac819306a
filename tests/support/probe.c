/* Shows the Python tests what the command does not.
 *
 *   probe tensor MODEL NAME    the tensor's f32 values: from the file, then again after repacking
 *   probe sizes MODEL NAME     its bytes in the file, and in tiles
 *   probe Q8_0 MODEL NAME      its blocks once encoded as that format, or as Q4_0
 *   probe tokenize MODEL       a line of ids for each line of JSON on stdin: a text, a pair of a
 *                              text and true if control tokens stay text
 *   probe chat [MODEL]         see chat_probe.h
 *   probe drafts               see draft_probe.h
 *   probe rerank MODEL DEVICE  see rerank_probe.h
 *   probe reply                see reply_probe.h */
#include "cpu/matmul.h"
#include "quant/repack.h"
#include "support/chat_probe.h"
#include "support/draft_probe.h"
#include "support/reply_probe.h"
#include "support/rerank_probe.h"
#include "support/test.h"
#include "text/tokenizer.h"

static void print_tensor(const td_checkpoint *checkpoint, const char *what, const char *name)
{
    const td_tensor *tensor = td_checkpoint_find(checkpoint, name);
    CHECK(tensor && tensor->format, "%s", name);
    const td_format *format = tensor->format, *target = td_format_by_name(what);
    uint32_t cols = (uint32_t)tensor->shape[0], rows = (uint32_t)tensor->shape[1];
    size_t count = (size_t)rows * cols,
           tile_bytes = td_layout_tile_bytes(format->layout, TD_CPU_TILE_ROWS, cols);
    uint8_t *file = test_alloc(tensor->bytes, 1), *tiles = test_alloc(rows, tile_bytes);
    float *values = test_alloc(2 * count, sizeof(float));
    CHECK_OK(td_file_read(tensor->file, tensor->offset, file, tensor->bytes, &err));
    td_format_decode(format, file, count, values);

    if (strcmp(what, "sizes") == 0) {
        printf("%" PRIu64 " %zu\n", tensor->bytes, TD_DIV_UP(rows, TD_CPU_TILE_ROWS) * tile_bytes);
    } else if (target) {
        td_format_encode(target, values, count, file);
        fwrite(file, 1, td_format_bytes(target, count), stdout);
    } else {
        td_repack(format, file, rows, cols, TD_CPU_TILE_ROWS, tiles);
        for (uint32_t row = 0; row < rows; row++)
            td_tile_decode_row(&format->layout, tiles + row / TD_CPU_TILE_ROWS * tile_bytes, cols,
                               row % TD_CPU_TILE_ROWS, values + count + (size_t)row * cols);
        fwrite(values, sizeof(float), 2 * count, stdout);
    }
}

static tandem_status encode(const td_tokenizer *tokenizer, const json_t *input, td_bytes *ids,
                            tandem_error *err)
{
    const json_t *text = json_is_array(input) ? json_array_get(input, 0) : input;
    td_range all = {0, json_string_length(text)};
    if (tokenizer->first != TD_NO_TOKEN)
        td_bytes_append(ids, &tokenizer->first, sizeof(int32_t));
    return td_tokenizer_encode(tokenizer, json_string_value(text), all.end, &all,
                               json_is_true(json_array_get(input, 1)), ids, err);
}

static void print_tokens(const td_checkpoint *checkpoint)
{
    td_tokenizer *tokenizer;
    CHECK_OK(td_tokenizer_load(checkpoint, &tokenizer, &err));
    for (json_t *input;
         (input = json_loadf(stdin, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL,
                             NULL)) != NULL;) {
        td_bytes ids = {0};
        CHECK_OK(encode(tokenizer, input, &ids, &err));
        for (size_t i = 0; i < ids.size / sizeof(int32_t); i++)
            printf("%d ", ((int32_t *)ids.data)[i]);
        putchar('\n');
        td_bytes_free(&ids);
        json_decref(input);
    }
    td_tokenizer_destroy(tokenizer);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "chat") == 0) {
        chat_probe(argv[2]);
        return 0;
    }
    if (argc > 1 && strcmp(argv[1], "reply") == 0) {
        reply_probe();
        return 0;
    }
    if (argc > 1 && strcmp(argv[1], "drafts") == 0) {
        draft_probe();
        return 0;
    }
    if (argc > 3 && strcmp(argv[1], "rerank") == 0) {
        rerank_probe(argv[2], argv[3]);
        return 0;
    }
    td_checkpoint *checkpoint;
    CHECK(argc >= 3, "see the top of probe.c");
    CHECK_OK(td_checkpoint_open(argv[2], &checkpoint, &err));
    if (argc > 3)
        print_tensor(checkpoint, argv[1], argv[3]);
    else
        print_tokens(checkpoint);
    td_checkpoint_close(checkpoint);
    return 0;
}
