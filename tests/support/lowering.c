#include "support/lowering.h"

#include "diagnostics/simulate/hollow.h"
#include "engine/model.h"
#include "exec/ops.h"
#include "support/model.h"
#include "support/test.h"

#define PAGES 256U
#define STATES 32U

struct test_layer {
    tandem_model *model;
    td_device *dev;
    td_weights *weights;
    td_arena arena;
    td_activations at;
    td_pages pages;
    td_op_list list;
    bool leaves_addition;
};

conform_shape test_qwen3_30b_a3b_shape(void)
{
    return (conform_shape){.width = 2048,
                           .ffn_width = 768,
                           .context = 8192,
                           .heads = {32, 4, 128, TD_KV_F16},
                           .experts = 128,
                           .picks = 8,
                           .format = "Q4_K"};
}

static void as_delta_net(td_spec *spec)
{
    spec->layers[0].mixer = TD_MIXER_DELTA_NET;
    spec->layers[0].recurrent = (td_recurrent_spec){4, {16, 48, 128, 128, true}};
}

static void with_a_gate(td_spec *spec)
{
    spec->layers[0].attention.has_gate = true;
}

conform_shape test_qwen3_5_27b_shape(td_mixer mixer)
{
    return (conform_shape){.width = 5120,
                           .ffn_width = 17408,
                           .context = 8192,
                           .heads = {24, 4, 256, TD_KV_F16},
                           .format = "Q4_K",
                           .vary = mixer == TD_MIXER_DELTA_NET ? as_delta_net : with_a_gate};
}

static void reserve_rows(test_layer *layer)
{
    const td_model *network = layer->model->network;
    const td_spec *spec = &network->spec;
    layer->at = td_activations_of(spec);
    for (uint32_t i = 0; i < network->graph.segment_count; i++)
        td_activations_fit(&layer->at, spec, &network->graph.segments[i], TEST_LAYER_MAX_ROWS, 1);
    td_span *spans[TD_ACTIVATION_SPANS];
    for (size_t i = td_activations_spans(&layer->at, spans); i-- > 0;)
        td_arena_reserve(&layer->arena, spans[i], spans[i]->size);
    if (td_attends(&spec->layers[0]))
        td_arena_reserve_pages(&layer->arena, &layer->dev->info, &layer->pages, PAGES,
                               td_layer_page_bytes(spec, 0));
    else
        td_arena_reserve_pages(&layer->arena, &layer->dev->info, &layer->pages, STATES,
                               td_state_floats(spec, 0) * sizeof(float));
}

test_layer *test_layer_open(conform_shape shape)
{
    shape.layers = 1;
    shape.vocab = 512;
    test_layer *layer = td_zalloc(sizeof(*layer));
    CHECK(layer, "out of memory");
    layer->model = test_open_model(shape);
    td_device_info info = sim_hollow_device();
    CHECK_OK(td_device_open(&info, &layer->dev, &err));
    td_share share = td_share_all(&layer->model->network->spec);
    CHECK_OK(td_weights_plan(layer->model->network, &info, &share, &layer->weights, &err));
    CHECK_OK(td_arena_commit(&layer->weights->arena, layer->dev, TD_MEMORY_WEIGHTS, &err));

    reserve_rows(layer);
    layer->list = (td_op_list){.weights = layer->weights,
                               .at = &layer->at,
                               .pages = &layer->pages,
                               .kv_list = TD_LIST_KV,
                               .max_tokens = PAGES * TD_PAGE_TOKENS,
                               .states = &layer->pages,
                               .max_requests = STATES};
    td_arena_reserve(&layer->arena, &layer->list.table, TD_MIB);
    CHECK_OK(td_arena_commit(&layer->arena, layer->dev, TD_MEMORY_DEVICE, &err));
    return layer;
}

void test_layer_close(test_layer *layer)
{
    td_arena_destroy(&layer->arena);
    td_weights_destroy(layer->weights);
    td_device_close(layer->dev);
    tandem_model_close(layer->model);
    td_free(layer);
}

td_gpu test_card(uint32_t compute_units)
{
    td_gpu card = {.base.info = sim_hollow_device(), .limits.max_grid = {65535, 65535, 65535}};
    card.base.info.variants = TD_VARIANT_BIT(TD_VARIANTS) - 1;
    card.base.info.limits = (td_kernel_limits){.shared_bytes = 48 * TD_KIB,
                                               .invocations = 1024,
                                               .subgroup = 32,
                                               .has_f16 = true,
                                               .has_int8 = true,
                                               .compute_units = compute_units};
    return card;
}

td_dispatches test_layer_lower(test_layer *layer, td_gpu card, uint32_t rows)
{
    td_op_list list = layer->list;
    list.max_rows = rows;
    list.max_decodes = rows <= TEST_LAYER_MOST_DECODES ? rows : 0;
    list.has_lone_rows = rows <= TEST_LAYER_MOST_DECODES;
    const td_segment *segment = layer->model->network->graph.segments + 1;
    for (; segment->kind != TD_SEGMENT_HEAD; segment++)
        td_add_segment(&list, segment);

    td_dispatches made;
    CHECK_OK(td_gpu_lower(&card, (const td_op *)list.ops.data, list.ops.size / sizeof(td_op), &made,
                          &err));
    td_bytes_free(&list.ops);
    const td_dispatch *norm = &made.items[--made.count];
    CHECK(norm->form.kernel == TD_KERNEL_NORM, "the last dispatch is not the final NORM");
    layer->leaves_addition = norm->args.norm.delta_stride != 0;
    return made;
}

bool test_layer_leaves_addition(const test_layer *layer)
{
    return layer->leaves_addition;
}
