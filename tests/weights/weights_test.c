/* Shares of a model, and what loading leaves on a device. */
/* Devices: cpu vulkan opencl. */
#include <unistd.h>

#include "support/device.h"
#include "support/model.h"
#include "weights/weights.h"

#define EXPERTS 5
#define EXPERT_ROWS 100

static td_checkpoint *checkpoint;
static td_model *model;
static td_device *dev;

/* The model has no experts, so stretches of its embedding stand in for some of layer 1. */
static void add_experts(void)
{
    static td_strip strips[EXPERTS];
    const td_source *embedding = &model->sources[td_role_index(TD_ROLE_EMBEDDING, 0)];
    for (size_t i = 0; i < EXPERTS; i++)
        strips[i] =
            (td_strip){embedding->matrices->tensor, .first = (EXPERTS - 1 - i) * EXPERT_ROWS + 3};
    model->sources[td_role_index(TD_ROLE_EXPERT_UP, 1)] = (td_source){
        TD_ROLE_EXPERT_UP, 1, EXPERT_ROWS, embedding->cols, EXPERTS, .matrices = strips};
}

static const void *read_back(td_span span)
{
    td_buffer *buffer;
    td_ticket ticket;
    CHECK_OK(td_buffer_create(dev, TD_MEMORY_READBACK, span.size, &buffer, &err));
    td_copy copy = {span.buffer, buffer, span.offset, 0, span.size};
    CHECK_OK(td_device_copy(dev, TD_QUEUE_COMPUTE, &copy, 1, (td_ticket){0}, &ticket, &err));
    CHECK_OK(td_device_wait(dev, ticket, UINT64_MAX, &err));
    void *bytes = memcpy(test_alloc(1, span.size), buffer->mapped, span.size);
    td_buffer_destroy(buffer);
    return bytes;
}

static void expect_matrix(const td_source *source, const td_matrix *m)
{
    const uint8_t **slices = test_alloc(TD_MAX_SLICES, sizeof(*slices));
    for (uint32_t i = 0; i < td_matrix_slices(m); i++)
        slices[i] = read_back(m->slices[i]);
    size_t row_bytes = m->cols * sizeof(float);
    float *got = test_alloc(1, row_bytes), *want = test_alloc(1, row_bytes);

    for (uint32_t expert = 0; expert < m->experts; expert++) {
        td_strip strip = source->matrices[expert];
        for (uint32_t row = 0; row < m->rows; row++) {
            uint32_t tile = expert * td_matrix_tiles(m) + row / m->tile_rows;
            const uint8_t *bytes = slices[tile / m->tiles_per_slice] +
                                   tile % m->tiles_per_slice * td_matrix_tile_bytes(m);
            for (size_t col = 0; col < m->cols; col++)
                memcpy(&got[col], bytes + (col * m->tile_rows + row % m->tile_rows) * sizeof(float),
                       sizeof(float));
            CHECK_OK(td_file_read(strip.tensor->file,
                                  strip.tensor->offset + (strip.first + row) * row_bytes, want,
                                  row_bytes, &err));
            assert_memory_equal(got, want, row_bytes);
        }
    }
}

static void test_every_row_arrives_across_slices_and_experts(void **state)
{
    (void)state;
    td_device_info info = dev->info;
    info.max_binding_bytes = 12 * TD_KIB;
    td_share all = td_share_all(&model->spec);
    td_weights *weights;
    CHECK_OK(td_weights_plan(model, &info, &all, &weights, &err));
    CHECK_OK(td_weights_load(weights, dev, NULL, &err));
    assert_true(td_matrix_slices(&td_weights_find(weights, TD_ROLE_EXPERT_UP, 1)->matrix) >
                EXPERTS);

    for (size_t i = 0; i < model->source_count; i++) {
        const td_source *source = &model->sources[i];
        if (source->matrices)
            expect_matrix(source, &weights->of[i].matrix);
        if (!source->vector.tensor)
            continue;
        float *want = test_alloc(source->cols, sizeof(float));
        CHECK_OK(td_tensor_read_floats(source->vector.tensor, want, &err));
        assert_memory_equal(read_back(weights->of[i].vector), want, source->cols * sizeof(float));
    }
    td_weights_destroy(weights);
}

static void test_shares_that_divide_a_model_hold_each_weight_once(void **state)
{
    (void)state;
    const td_share shares[] = {
        {.embedding = true, .end_layer = 2},
        {.first_layer = 2, .end_layer = model->spec.layer_count, .head = true},
        {.first_expert_layer = 1, .end_expert_layer = 2},
        {.first_expert_layer = 2, .end_expert_layer = model->spec.layer_count, .attends = true},
    };
    uint32_t *holders = test_alloc(model->source_count, sizeof(*holders));
    uint64_t bytes = 0;
    for (const td_share *share = shares; share < shares + TD_COUNT(shares); share++) {
        td_weights *weights;
        CHECK_OK(td_weights_plan(model, &dev->info, share, &weights, &err));
        CHECK_OK(td_weights_load(weights, dev, NULL, &err));
        for (size_t i = 0; i < model->source_count; i++)
            holders[i] += weights->of[i].format || weights->of[i].vector.size;
        bytes += td_share_bytes(model, share);
        td_weights_destroy(weights);
    }
    for (size_t i = 0; i < model->source_count; i++)
        assert_int_equal(holders[i], model->sources[i].cols != 0);

    size_t count;
    const td_tensor *tensors = td_checkpoint_tensors(checkpoint, &count);
    uint64_t floats = (uint64_t)EXPERTS * EXPERT_ROWS * model->spec.width;
    for (size_t i = 0; i < count; i++)
        floats += tensors[i].shape[0] * tensors[i].shape[1];
    assert_int_equal(bytes, floats * sizeof(float));
}

static void test_a_file_that_shrinks_while_it_loads(void **state)
{
    (void)state;
    char path[] = "/tmp/tandem-weights-XXXXXX", *bytes;
    size_t size;
    CHECK_OK(td_file_read_all(checkpoint->path.text, TD_GIB, &bytes, &size, &err));
    int descriptor = mkstemp(path);
    assert_int_equal(write(descriptor, bytes, size), size);
    td_checkpoint *copy;
    td_model *cut;
    CHECK_OK(td_checkpoint_open(path, &copy, &err));
    CHECK_OK(td_model_create(copy, &cut, &err));
    assert_int_equal(ftruncate(descriptor, (off_t)size / 2), 0);
    close(descriptor);
    unlink(path);

    td_share all = td_share_all(&cut->spec);
    td_weights *weights;
    CHECK_OK(td_weights_plan(cut, &dev->info, &all, &weights, &err));
    tandem_error why;
    assert_int_not_equal(td_weights_load(weights, dev, NULL, &why), TANDEM_OK);
    CHECK(strstr(why.message, path), "%s", why.message);
    td_weights_destroy(weights);
    td_free(cut);
    td_checkpoint_close(copy);
    td_free(bytes);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_row_arrives_across_slices_and_experts),
        cmocka_unit_test(test_shares_that_divide_a_model_hold_each_weight_once),
        cmocka_unit_test(test_a_file_that_shrinks_while_it_loads),
    };
    td_device_info info = test_device(argc, argv);
    CHECK_OK(td_checkpoint_open(test_model(), &checkpoint, &err));
    CHECK_OK(td_model_create(checkpoint, &model, &err));
    add_experts();
    CHECK_OK(td_device_open(&info, &dev, &err));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    td_device_close(dev);
    td_free(model);
    td_checkpoint_close(checkpoint);
    return failed;
}
