#include "model/spec.h"

#include <assert.h>

static uint32_t group_for(td_spec *spec, const td_attention_spec *attention)
{
    for (uint32_t group = 0; group < spec->group_count; group++) {
        if (spec->groups[group].window == attention->window &&
            spec->groups[group].rope == attention->rope)
            return group;
    }
    assert(spec->group_count < TD_MAX_GROUPS);
    spec->groups[spec->group_count] =
        (td_group_spec){.window = attention->window, .rope = attention->rope};
    return spec->group_count++;
}

void td_spec_group_layers(td_spec *spec)
{
    spec->group_count = 0;
    for (td_layer_spec *layer = spec->layers; layer < spec->layers + spec->layer_count; layer++) {
        layer->group = group_for(spec, &layer->attention);
        spec->groups[layer->group].layer_count++;
        spec->groups[layer->group].page_bytes += td_page_bytes(layer->attention.heads);
    }
}

void td_spec_set_kv_type(td_spec *spec, uint32_t kv_type)
{
    for (uint32_t layer = 0; layer < spec->layer_count; layer++)
        spec->layers[layer].attention.heads.kv_type = kv_type;
    td_spec_group_layers(spec);
}

const char *td_spec_kv_type_name(const td_spec *spec)
{
    return spec->layers[0].attention.heads.kv_type == TD_KV_F16 ? "f16" : "q8_0";
}

td_experts td_spec_experts(const td_spec *spec)
{
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        if (spec->layers[layer].ffn.experts.count)
            return spec->layers[layer].ffn.experts;
    }
    return (td_experts){0};
}

uint64_t td_layers_page_bytes(const td_spec *spec, uint32_t first, uint32_t end)
{
    uint64_t bytes = 0;
    for (uint32_t layer = first; layer < end; layer++)
        bytes += td_layer_page_bytes(spec, layer);
    return bytes;
}

uint64_t td_largest_page_bytes(const td_spec *spec)
{
    uint64_t bytes = td_layer_page_bytes(spec, 0);
    for (uint32_t layer = 1; layer < spec->layer_count; layer++)
        bytes = TD_MAX(bytes, td_layer_page_bytes(spec, layer));
    return bytes;
}

td_weight_counts td_layer_weights(const td_spec *spec, uint32_t layer)
{
    const td_ffn_spec *ffn = &spec->layers[layer].ffn;
    td_heads heads = spec->layers[layer].attention.heads;
    uint64_t width = spec->width;
    td_weight_counts counts = {.qkv = width * td_qkv_floats(heads),
                               .expert = 3 * width * ffn->experts.width};
    uint64_t output_projection = width * heads.count * heads.dim;
    uint64_t router = width * ffn->experts.count, dense_ffn = 3 * width * ffn->width;
    counts.dense = counts.qkv + output_projection + (ffn->experts.count ? router : dense_ffn);
    counts.per_row = counts.dense + counts.expert * ffn->experts.picks;
    return counts;
}

uint64_t td_step_macs(const td_spec *spec, uint32_t rows, uint32_t outputs,
                      const uint64_t *kv_reads)
{
    uint64_t macs = (uint64_t)spec->width * spec->vocab * outputs;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        td_heads heads = spec->layers[layer].attention.heads;
        macs += td_layer_weights(spec, layer).per_row * rows;
        macs += 2 * kv_reads[spec->layers[layer].group] * heads.count * heads.dim;
    }
    return macs;
}
