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

uint32_t td_main_site(const td_placement *placement)
{
    uint32_t most = 0;
    for (uint32_t site = 1; site < placement->site_count; site++) {
        if (td_share_layers(&placement->shares[site]) >= td_share_layers(&placement->shares[most]))
            most = site;
    }
    return most;
}
