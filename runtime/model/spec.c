#include "model/spec.h"

#include <assert.h>

#include "model/roles.h"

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
    for (uint32_t index = 0; index < spec->layer_count; index++) {
        td_layer_spec *layer = &spec->layers[index];
        layer->group = TD_NO_GROUP;
        if (!td_attends(layer))
            continue;
        layer->group = group_for(spec, &layer->attention);
        spec->groups[layer->group].layer_count++;
        spec->groups[layer->group].page_bytes += td_layer_page_bytes(spec, index);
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

uint32_t td_conv_channels(const td_spec *spec, uint32_t layer)
{
    const td_layer_spec *own = &spec->layers[layer];
    if (own->mixer == TD_MIXER_DELTA_NET)
        return td_delta_input_floats(own->recurrent.heads);
    return own->mixer == TD_MIXER_SHORT_CONV ? spec->width : 0;
}

uint32_t td_state_floats(const td_spec *spec, uint32_t layer)
{
    const td_recurrent_spec *recurrent = &spec->layers[layer].recurrent;
    if (td_attends(&spec->layers[layer]))
        return 0;
    return td_conv_state_floats(td_conv_channels(spec, layer), recurrent->taps) +
           td_delta_state_floats(recurrent->heads);
}

uint64_t td_layers_state_bytes(const td_spec *spec, uint32_t first, uint32_t end)
{
    uint64_t bytes = 0;
    for (uint32_t layer = first; layer < end; layer++)
        bytes += td_state_floats(spec, layer) * sizeof(float);
    return bytes;
}

uint32_t td_attention_count(const td_spec *spec)
{
    uint32_t count = 0;
    for (uint32_t group = 0; group < spec->group_count; group++)
        count += spec->groups[group].layer_count;
    return count;
}

uint32_t td_first_attending(const td_spec *spec)
{
    uint32_t layer = 0;
    while (!td_attends(&spec->layers[layer]))
        layer++;
    return layer;
}

td_weight_counts td_layer_weights(const td_spec *spec, uint32_t layer)
{
    td_weight_counts counts = {0};
    for (td_role role = 0; role < TD_LAYER_ROLES; role++) {
        if (!td_role_is_matrix(role) || !td_role_exists(spec, role, layer))
            continue;
        td_role_shape shape = td_shape_of(spec, role, layer);
        uint64_t weights = (uint64_t)shape.cols.size * shape.rows.size;
        if (td_role_is_expert(role))
            counts.expert += weights;
        else
            counts.dense += weights;
        if (role < TD_ROLE_MIXER_OUT)
            counts.qkv += weights;
    }
    counts.per_row = counts.dense + counts.expert * spec->layers[layer].ffn.experts.picks;
    return counts;
}

static uint64_t weights_before(const td_spec *spec, uint32_t end)
{
    uint64_t weights = 0;
    for (uint32_t layer = 0; layer < end; layer++)
        weights += td_layer_weights(spec, layer).per_row;
    return weights;
}

double td_stage_weights(const td_spec *spec)
{
    return (double)weights_before(spec, spec->layer_count) / td_attention_count(spec);
}

double td_first_stage_share(const td_spec *spec)
{
    uint32_t first = td_first_attending(spec);
    uint64_t weights = weights_before(spec, first) + td_layer_weights(spec, first).qkv;
    return TD_MIN((double)weights / td_stage_weights(spec), 1);
}

uint64_t td_step_macs(const td_spec *spec, uint32_t rows, uint32_t outputs,
                      const uint64_t *kv_reads)
{
    uint64_t macs = (uint64_t)spec->width * spec->vocab * outputs;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        const td_layer_spec *own = &spec->layers[layer];
        td_heads heads = own->attention.heads;
        macs += td_layer_weights(spec, layer).per_row * rows;
        if (td_attends(own))
            macs += 2 * kv_reads[own->group] * heads.count * heads.dim;
        else /* a state is read, updated and read again */
            macs += 3 * (uint64_t)td_state_floats(spec, layer) * rows;
    }
    return macs;
}
