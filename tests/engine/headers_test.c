/* Opening a model whose file is not on disk. */
#include "os/file.h"
#include "support/model.h"
#include "support/test.h"
#include "tandem/tandem.h"

#define PATH "/nowhere/m.gguf"

typedef struct served {
    td_file *file;
    uint64_t bytes, reads;
    bool is_down;
} served;

static tandem_status measure(void *context, const char *path, uint64_t *bytes, tandem_error *why)
{
    (void)why;
    assert_string_equal(path, PATH);
    *bytes = ((served *)context)->file->size;
    return TANDEM_OK;
}

static tandem_status serve(void *context, const char *path, uint64_t offset, void *out, size_t size,
                           tandem_error *why)
{
    served *s = context;
    assert_non_null(why);
    if (s->is_down)
        return td_fail(why, TANDEM_E_IO, "%s: the server is down", path);
    s->bytes += size;
    s->reads++;
    return td_file_read(s->file, offset, out, size, why);
}

static void test_only_the_header_is_read_and_only_while_opening(void **state)
{
    (void)state;
    served s = {0};
    tandem_error why;
    assert_int_equal(td_file_open(test_model(), &s.file, &why), TANDEM_OK);
    tandem_file_source source = {sizeof(source), &s, measure, serve};
    tandem_model *model;
    assert_int_equal(tandem_model_open_headers(PATH, &source, &model, &why), TANDEM_OK);
    assert_int_equal(tandem_model_vocab_size(model), 512);
    assert_in_range(s.bytes, 1, s.file->size / 2);

    uint64_t reads = s.reads;
    tandem_engine *engine;
    tandem_engine_params params = {.size = sizeof(params), .device = "cpu", .threads = 1};
    assert_int_equal(tandem_engine_create(model, &params, &engine, &why), TANDEM_E_INVALID);
    assert_non_null(strstr(why.message, "only its header was read"));
    assert_int_equal(s.reads, reads);
    tandem_model_close(model);

    s.is_down = true;
    assert_int_equal(tandem_model_open_headers(PATH, &source, &model, NULL), TANDEM_E_IO);
    assert_null(model);
    assert_int_equal(tandem_model_open_headers(PATH, NULL, &model, NULL), TANDEM_E_INVALID);
    td_file_close(s.file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_the_header_is_read_and_only_while_opening),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
