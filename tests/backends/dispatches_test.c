/* How many dispatches a dense layer of an 8B model takes on a discrete card. Lowering needs no
 * driver, so the cards are made up. */
#include "diagnostics/report/shapes.h"
#include "diagnostics/simulate/hollow.h"
#include "engine/model.h"
#include "exec/ops.h"
#include "gpu/dispatch.h"
#include "support/model.h"
#include "support/test.h"

#define MOST_DISPATCHES 10U
#define MAX_ROWS 512U
#define PAGES 256U

static tandem_model *one_layer(const char *other_format)
{
    conform_shape shape = report_shape(false);
    shape.layers = 1;
    shape.vocab = 512;
    shape.other_format = other_format;
    tandem_model *model;
    CHECK_OK(tandem_model_open(test_model_of(shape), &model, &err));
    return model;
}

static size_t count_on(td_op_list *list, uint32_t variants, uint32_t matrix_side)
{
    td_gpu gpu = {.base.info = sim_hollow_device(),
                  .limits = {.max_grid = {65535, 65535, 65535},
                             .matrix_shape = {matrix_side, matrix_side, matrix_side}}};
    gpu.base.info.variants = variants;
    gpu.base.info.limits = (td_kernel_limits){.shared_bytes = 48 * TD_KIB,
                                              .invocations = 1024,
                                              .subgroup = 32,
                                              .has_f16 = true,
                                              .has_int8 = true};
    td_dispatches made;
    CHECK_OK(td_gpu_lower(&gpu, (const td_op *)list->ops.data, list->ops.size / sizeof(td_op),
                          &made, &err));
    td_free(made.items);
    return made.count;
}

/* The most on any card, for any number of rows. */
static size_t most_for(td_op_list list)
{
    const uint32_t all = TD_VARIANT_BIT(TD_VARIANTS) - 1;
    const uint32_t matrices = TD_MATRIX_VARIANTS | TD_VARIANT_BIT(TD_VARIANT_ATTENTION_MATRIX);
    size_t most = 0;
    for (list.max_rows = 1; list.max_rows <= MAX_ROWS; list.max_rows *= 2) {
        const td_segment *segment = list.weights->model->graph.segments + 1;
        for (; segment->kind != TD_SEGMENT_FINAL_NORM; segment++)
            td_add_segment(&list, segment);
        size_t counts[] = {count_on(&list, all, 0), count_on(&list, all, 16),
                           count_on(&list, all & ~matrices, 0)};
        for (size_t i = 0; i < TD_COUNT(counts); i++)
            most = TD_MAX(most, counts[i]);
        td_bytes_free(&list.ops);
    }
    return most;
}

static size_t most_dispatches(const char *other_format)
{
    tandem_model *model = one_layer(other_format);
    const td_spec *spec = &model->network->spec;
    td_device_info info = sim_hollow_device();
    td_device *dev;
    CHECK_OK(td_device_open(&info, &dev, &err));
    td_share share = td_share_all(spec);
    td_weights *weights;
    CHECK_OK(td_weights_plan(model->network, &info, &share, &weights, &err));
    CHECK_OK(td_arena_commit(&weights->arena, dev, TD_MEMORY_WEIGHTS, &err));

    td_arena arena = {0};
    td_activations at = td_activations_of(spec);
    for (uint32_t i = 0; i < model->network->graph.segment_count; i++)
        td_activations_fit(&at, spec, &model->network->graph.segments[i], MAX_ROWS, 1);
    td_span *spans[TD_ACTIVATION_SPANS];
    for (size_t i = td_activations_spans(&at, spans); i-- > 0;)
        td_arena_reserve(&arena, spans[i], spans[i]->size);
    td_pages pages = {0};
    td_arena_reserve_pages(&arena, &info, &pages, PAGES, td_layer_page_bytes(spec, 0));
    td_op_list list = {.weights = weights,
                       .at = &at,
                       .pages = &pages,
                       .kv_list = TD_LIST_KV,
                       .max_tokens = PAGES * TD_PAGE_TOKENS};
    td_arena_reserve(&arena, &list.table, TD_MIB);
    CHECK_OK(td_arena_commit(&arena, dev, TD_MEMORY_DEVICE, &err));

    size_t most = most_for(list);
    td_arena_destroy(&arena);
    td_weights_destroy(weights);
    td_device_close(dev);
    tandem_model_close(model);
    return most;
}

static void test_a_layer_of_one_format(void **state)
{
    (void)state;
    assert_in_range(most_dispatches(NULL), 1, MOST_DISPATCHES);
}

/* A kernel is compiled for one layout, so V in another format than Q and K takes its own. */
static void test_a_layer_of_two_formats(void **state)
{
    (void)state;
    assert_in_range(most_dispatches("Q6_K"), 1, MOST_DISPATCHES + 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_a_layer_of_one_format),
                                       cmocka_unit_test(test_a_layer_of_two_formats)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
