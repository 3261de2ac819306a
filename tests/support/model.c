#include "support/model.h"

#include <sys/mman.h>

#include "support/test.h"

#define PATH_BYTES 32

typedef struct model_file {
    conform_shape shape;
    int descriptor;
} model_file;

static void write_model(td_fixture *fixture, const void *argument)
{
    const model_file *file = argument;
    conform_network_write(fixture, &file->shape, file->descriptor);
}

const char *test_model_of(conform_shape shape)
{
    model_file file = {shape, memfd_create("model", MFD_CLOEXEC)};
    td_outcome outcome;
    td_fixture_try(NULL, 1, write_model, &file, &outcome);
    CHECK(!outcome.verdict, "%s", outcome.why.message);
    char *path = test_alloc(PATH_BYTES, 1);
    snprintf(path, PATH_BYTES, "/proc/self/fd/%d", file.descriptor);
    return path;
}

const char *test_model(void)
{
    return test_model_of((conform_shape){.layers = 5,
                                         .width = 64,
                                         .ffn_width = 172,
                                         .vocab = 512,
                                         .context = 128,
                                         .heads = {8, 4, 8, TD_KV_F16},
                                         .format = "F32"});
}
