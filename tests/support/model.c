#include "support/model.h"

#include <sys/mman.h>
#include <unistd.h>

#include "engine/model.h"
#include "support/test.h"

#define PATH_BYTES 32

typedef struct model_file {
    conform_shape shape;
    int descriptor;
    char *path;
    tandem_model **opened; /* NULL: it is only written */
} model_file;

static void write_model(td_fixture *fixture, const void *argument)
{
    const model_file *file = argument;
    const conform_network *net = conform_network_write(fixture, &file->shape, file->descriptor);
    if (!file->opened)
        return;
    CHECK_OK(tandem_model_open_text(file->path, file->opened, &err));
    tandem_model *model = *file->opened;
    CHECK_OK(
        td_model_create_as(model->checkpoint, &net->family, &net->spec, &model->network, &err));
}

static const char *make_model(conform_shape shape, tandem_model **opened)
{
    model_file file = {shape, memfd_create("model", MFD_CLOEXEC), test_alloc(PATH_BYTES, 1),
                       opened};
    snprintf(file.path, PATH_BYTES, "/proc/self/fd/%d", file.descriptor);
    td_outcome outcome;
    td_fixture_try(NULL, 1, write_model, &file, &outcome);
    CHECK(!outcome.verdict, "%s", outcome.why.message);
    return file.path;
}

const char *test_model_of(conform_shape shape)
{
    return make_model(shape, NULL);
}

tandem_model *test_open_model(conform_shape shape)
{
    tandem_model *model = NULL;
    make_model(shape, &model);
    return model;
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

/* Such that every layer matters, and a recurrent state lasts for tens of tokens. */
static float random_weight(const td_source *source)
{
    float unit = test_uniform(-1, 1);
    if (source->role == TD_ROLE_DELTA_RATES)
        return -0.03F + 0.02F * unit;
    if (source->role == TD_ROLE_CONV)
        return unit;
    if (td_role_is_matrix(source->role))
        return unit * sqrtf(3.0F / (float)source->cols);
    return 1 + 0.2F * unit;
}

static const td_tensor *append_tensor(td_file *file, const td_source *source)
{
    size_t count = (size_t)source->cols * source->rows * source->experts;
    float *weights = test_alloc(count, sizeof(float));
    for (size_t i = 0; i < count; i++)
        weights[i] = random_weight(source);
    td_tensor *tensor = test_alloc(1, sizeof(*tensor));
    *tensor = (td_tensor){.format = td_format_by_name("F32"),
                          .shape = {source->cols, source->rows, source->experts, 1},
                          .file = file,
                          .offset = file->size,
                          .bytes = count * sizeof(float)};
    assert_int_equal(write(file->descriptor, weights, tensor->bytes), tensor->bytes);
    file->size += tensor->bytes;
    return tensor;
}

static td_source random_source(td_file *file, const td_spec *spec, td_role role, uint32_t layer)
{
    td_role_shape shape = td_shape_of(spec, role, layer);
    td_source source = {role, layer, .rows = shape.rows.size, .cols = shape.cols.size,
                        .experts = shape.experts.size};
    const td_tensor *tensor = append_tensor(file, &source);
    if (!td_role_is_matrix(role)) {
        source.vector.tensor = tensor;
        return source;
    }
    td_strip *strips = test_alloc(source.experts, sizeof(*strips));
    for (uint64_t expert = 0; expert < source.experts; expert++)
        strips[expert] = (td_strip){.tensor = tensor, .first = expert * source.rows};
    source.matrices = strips;
    return source;
}

const td_model *test_model_from(const td_spec *spec)
{
    size_t count = td_role_index(0, spec->layer_count);
    td_model *model = test_alloc(1, sizeof(*model) + count * sizeof(td_source));
    td_file *file = test_alloc(1, sizeof(*file));
    file->descriptor = memfd_create("model", MFD_CLOEXEC);
    model->spec = *spec;
    model->path = "random";
    model->source_count = count;
    td_model_derive(model);
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        for (td_role role = 0; role < (layer ? TD_LAYER_ROLES : TD_ROLES); role++) {
            if (td_role_exists(spec, role, layer))
                model->sources[td_role_index(role, layer)] = random_source(file, spec, role, layer);
        }
    }
    return model;
}
