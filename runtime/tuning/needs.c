#include "tuning/needs.h"

#include "os/cache.h"
#include "reference/scenes.h"
#include "weights/weights.h"

/* A trial's submission takes a GPU under a second. A software driver may compile in the wait. */
#define HARDWARE_WAIT_NS UINT64_C(30000000000)
#define SOFTWARE_WAIT_NS UINT64_C(600000000000)

static uint64_t format_bit(const td_format *format)
{
    size_t index = 0;
    while (td_format_at(index) != format)
        index++;
    return (uint64_t)1 << index;
}

static td_projection projection_of(const td_weights *weights, uint32_t layer, td_role first,
                                   td_role last)
{
    const td_ffn_spec *ffn = &weights->model->spec.layers[layer].ffn;
    bool is_gated = first == TD_ROLE_GATE || first == TD_ROLE_EXPERT_GATE;
    td_projection p = {.gate = is_gated ? ffn->gate : TD_GATE_NONE,
                       .input_per_pick = first == TD_ROLE_EXPERT_DOWN};
    if (td_role_is_expert(first)) {
        p.experts = ffn->experts.count;
        p.picks = ffn->experts.picks;
    }
    for (td_role role = first; role <= last; role++) {
        const td_weight *weight = td_weights_find(weights, role, layer);
        p.formats[role - first] = weight->format;
        p.rows[role - first] = weight->matrix.rows;
        p.cols = weight->matrix.cols;
    }
    return p;
}

/* The first MATMUL of a layer, which makes Q, K and V or what its mixer has for them. */
static const td_node *mixer_projection(const td_graph *graph, uint32_t layer)
{
    const td_segment *segment = graph->segments;
    while (segment->layer != layer ||
           (segment->kind != TD_SEGMENT_QKV && segment->kind != TD_SEGMENT_RECURRENT))
        segment++;
    const td_node *node = segment->nodes;
    while (node->op != TD_OP_MATMUL)
        node++;
    return node;
}

static tandem_status list_heads(const td_spec *spec, td_needs *needs, tandem_error *err)
{
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        if (!td_attends(&spec->layers[layer]))
            continue;
        td_heads heads = spec->layers[layer].attention.heads;
        uint32_t i = 0;
        while (i < needs->head_shapes && !td_heads_equal(needs->heads[i], heads))
            i++;
        if (i == TD_MAX_HEAD_SHAPES)
            return td_fail(err, TANDEM_E_UNSUPPORTED, "the layers have over %u shapes of heads",
                           TD_MAX_HEAD_SHAPES);
        if (i == needs->head_shapes)
            needs->heads[needs->head_shapes++] = heads;
    }
    return TANDEM_OK;
}

static uint32_t features_of(const td_spec *spec, const td_layer_spec *layer)
{
    const td_attention_spec *attention = &layer->attention;
    const td_experts *experts = &layer->ffn.experts;
    const bool attends = td_attends(layer), turns = attends && attention->rope != TD_NO_ROPE;
    const struct {
        td_feature feature;
        bool is_there;
    } all[] = {
        {TD_FEATURE_SINKS, attends && attention->has_sinks},
        {TD_FEATURE_VALUE_NORM, attends && attention->normalises_values},
        {TD_FEATURE_VALUES_FROM_KEYS, attends && attention->source == TD_KV_FROM_KEYS},
        {TD_FEATURE_QUERY_SCALE, turns && spec->ropes[attention->rope].query_period > 0},
        {TD_FEATURE_SIGMOID_ROUTER, experts->uses_sigmoid},
        {TD_FEATURE_CHOICE_BIASES, experts->has_choice_biases},
        {TD_FEATURE_EXPERT_GROUPS, experts->groups > 0},
        {TD_FEATURE_EXPERT_SCALES, experts->has_expert_scales},
        {TD_FEATURE_LAYER_NORM, td_is_encoder(spec)},
    };
    uint32_t features = 0;
    for (size_t i = 0; i < TD_COUNT(all); i++)
        features |= all[i].is_there ? all[i].feature : 0;
    return features;
}

static void list_features(const td_model *model, td_needs *needs)
{
    for (uint32_t i = 0; i < model->spec.layer_count; i++) {
        const td_layer_spec *layer = &model->spec.layers[i];
        needs->features |= features_of(&model->spec, layer);
        if (layer->mixer == TD_MIXER_DELTA_NET)
            needs->delta_net = layer->recurrent;
        if (layer->mixer == TD_MIXER_SHORT_CONV)
            needs->short_conv = layer->recurrent;
    }
    for (uint32_t i = 0; i < model->graph.segment_count; i++) {
        const td_segment *segment = &model->graph.segments[i];
        for (const td_node *node = segment->nodes; node < segment->nodes + segment->node_count;
             node++) {
            if (node->op == TD_OP_ELEMENTWISE)
                needs->functions |= 1U << node->formula.function;
        }
    }
}

tandem_status td_needs_of(const td_model *model, const td_format *quantize,
                          const td_device_info *info, td_needs *out, tandem_error *err)
{
    *out = (td_needs){0};
    TD_TRY(list_heads(&model->spec, out, err));
    list_features(model, out);

    /* Only formats and shapes are wanted, whether or not this device could bind them all. */
    td_device_info unlimited = *info;
    unlimited.max_binding_bytes = UINT64_MAX;
    td_share share = td_share_all(&model->spec);
    share.quantize = quantize;
    td_weights *weights;
    TD_TRY(td_weights_plan(model, &unlimited, &share, &weights, err));

    for (size_t i = 0; i < model->source_count; i++)
        out->formats |= weights->of[i].format ? format_bit(weights->of[i].format) : 0;
    uint32_t layer = model->spec.layer_count / 2;
    td_role gate = model->spec.layers[layer].ffn.experts.count ? TD_ROLE_EXPERT_GATE : TD_ROLE_GATE;
    const td_node *in = mixer_projection(&model->graph, layer);
    td_role mixer_out =
        td_attends(&model->spec.layers[layer]) ? TD_ROLE_MIXER_OUT : TD_ROLE_RECURRENT_OUT;
    out->projections[0] = projection_of(weights, layer, in->first_role, in->last_role);
    out->projections[1] = projection_of(weights, layer, mixer_out, mixer_out);
    out->projections[2] =
        projection_of(weights, layer, td_is_encoder(&model->spec) ? TD_ROLE_UP : gate, gate + 1);
    out->projections[3] = projection_of(weights, layer, gate + 2, gate + 2);
    td_weights_destroy(weights);
    return TANDEM_OK;
}

tandem_status td_trial_open(const td_device_info *info, td_device **out, tandem_error *err)
{
    TD_TRY(td_device_open(info, out, err));
    (*out)->wait_limit_ns = info->kind <= TD_DEVICE_SOFTWARE ? SOFTWARE_WAIT_NS : HARDWARE_WAIT_NS;
    return TANDEM_OK;
}

uint64_t td_device_hash(const td_device_info *info)
{
    const td_kernel_limits *l = &info->limits;
    const uint32_t numbers[] = {l->shared_bytes, l->invocations,   l->subgroup,   l->has_f16,
                                l->has_int8,     l->compute_units, info->variants};
    uint64_t hash = td_hash_text(td_hash_text(info->code_hash, info->backend->name), info->name);
    hash = td_hash_bytes(td_hash_text(hash, info->driver), numbers, sizeof(numbers));
    for (td_variant variant = 0; variant < TD_VARIANTS; variant++)
        hash = td_hash_text(hash, td_variant_traits_of(variant)->name);
    return hash;
}
