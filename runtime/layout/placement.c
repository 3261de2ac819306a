#include "layout/placement.h"

static bool runs(const td_share *share, const td_segment *segment)
{
    switch (segment->kind) {
    case TD_SEGMENT_TABLE:
        return share->table;
    case TD_SEGMENT_EMBED:
        return share->embedding;
    case TD_SEGMENT_FINAL_NORM:
    case TD_SEGMENT_HEAD:
        return share->head;
    case TD_SEGMENT_EXPERTS:
        return segment->layer >= share->first_expert_layer &&
               segment->layer < share->end_expert_layer;
    default:
        return segment->layer >= share->first_layer && segment->layer < share->end_layer;
    }
}

uint32_t td_site_of(const td_placement *placement, uint32_t segment)
{
    uint32_t site = placement->site_count - 1;
    while (site > 0 && !runs(&placement->shares[site], &placement->model->graph.segments[segment]))
        site--;
    return site;
}

td_activation_set td_inputs_from(const td_placement *placement, uint32_t segment, uint32_t site)
{
    const td_graph *graph = &placement->model->graph;
    td_activation_set inputs = 0;
    for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
        if (graph->segments[segment].inputs & td_activation_bit(a) &&
            td_site_of(placement, td_segment_holding(graph, segment, a)) == site)
            inputs |= td_activation_bit(a);
    }
    return inputs;
}

td_activation_set td_crossing_inputs(const td_placement *placement, uint32_t segment)
{
    td_activation_set local = td_inputs_from(placement, segment, td_site_of(placement, segment));
    return placement->model->graph.segments[segment].inputs & ~local;
}

bool td_is_multi_device(const td_placement *placement)
{
    uint32_t running = 0;
    for (uint32_t site = 0; site < placement->site_count; site++) {
        if (td_share_runs(&placement->shares[site]))
            running++;
    }
    return running > 1;
}

bool td_streams_weights(const td_placement *placement, uint32_t main_rows, bool is_whole)
{
    uint32_t fewest = placement->shape.stream_rows;
    return fewest && main_rows >= fewest &&
           (is_whole || td_share_layers(&placement->shares[TD_CPU_SITE]) == 0);
}

td_share td_streamed_share(const td_placement *placement)
{
    const td_share *cpu = &placement->shares[TD_CPU_SITE];
    return (td_share){.end_layer = cpu->end_layer,
                      .end_expert_layer = cpu->end_expert_layer,
                      .quantize = cpu->quantize};
}

uint64_t td_streamed_bytes(const td_placement *placement)
{
    td_share share = td_streamed_share(placement);
    return td_share_bytes(placement->model, &share);
}

/* td_site_of() gives a segment to the last site that has it, so the CPU's share can stay. */
td_placement td_while_streaming(const td_placement *placement)
{
    td_placement streaming = *placement;
    if (!placement->shape.stream_rows && !placement->shape.cache_rows)
        return streaming;
    td_share *gpu = &streaming.shares[TD_STREAM_SITE];
    gpu->first_layer = gpu->first_expert_layer = 0;
    gpu->end_expert_layer =
        TD_MAX(gpu->end_expert_layer, placement->shares[TD_CPU_SITE].end_expert_layer);
    return streaming;
}

uint64_t td_max_attended(const td_placement *placement)
{
    const td_spec *spec = &placement->model->spec;
    uint64_t pair_macs = 1, most = UINT64_MAX;
    for (const td_layer_spec *layer = spec->layers; layer < spec->layers + spec->layer_count;
         layer++) {
        td_heads heads = layer->attention.heads;
        if (td_attends(layer))
            pair_macs = TD_MAX(pair_macs, 2 * (uint64_t)heads.count * heads.dim);
    }
    for (uint32_t site = 0; site < placement->site_count; site++) {
        uint64_t macs = placement->devices[site].max_submission_macs;
        if (macs)
            most = TD_MIN(most, macs / pair_macs);
    }
    return most;
}

uint32_t td_main_site(const td_placement *placement)
{
    uint32_t most = 0;
    for (uint32_t site = 1; site < placement->site_count; site++) {
        if (td_share_layers(&placement->shares[site]) >= td_share_layers(&placement->shares[most]))
            most = site;
    }
    return most;
}
