#include "tuning/needs.h"

#include "os/cache.h"
#include "weights/weights.h"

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

tandem_status td_needs_of(const td_model *model, const td_format *quantize,
                          const td_device_info *info, td_needs *out, tandem_error *err)
{
    *out = (td_needs){0};
    TD_TRY(list_heads(&model->spec, out, err));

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
    out->projections[2] = projection_of(weights, layer, gate, gate + 1);
    out->projections[3] = projection_of(weights, layer, gate + 2, gate + 2);
    td_weights_destroy(weights);
    return TANDEM_OK;
}

uint64_t td_device_hash(const td_device_info *info)
{
    const td_kernel_limits *l = &info->limits;
    const uint32_t numbers[] = {l->shared_bytes, l->invocations, l->subgroup,
                                l->has_f16,      l->has_int8,    info->variants};
    uint64_t hash = td_hash_text(td_hash_text(0, info->backend->name), info->name);
    hash = td_hash_bytes(td_hash_text(hash, info->driver), numbers, sizeof(numbers));
    for (td_variant variant = 0; variant < TD_VARIANTS; variant++)
        hash = td_hash_text(hash, td_variant_traits_of(variant)->name);
    return hash;
}
