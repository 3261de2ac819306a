#include "layout/placement.h"

static bool runs(const td_spec *spec, const td_share *share, uint32_t part)
{
    if (part == TD_PART_EMBED)
        return share->embedding;
    uint32_t layer = td_part_layer(part);
    if (layer == spec->layer_count)
        return share->head;
    if (td_part_kind_of(part) == TD_PART_EXPERTS && spec->layers[layer].has_experts)
        return layer >= share->first_expert_layer && layer < share->end_expert_layer;
    return layer >= share->first_layer && layer < share->end_layer;
}

uint32_t td_site_of(const td_placement *placement, uint32_t part)
{
    uint32_t site = placement->site_count - 1;
    while (site > 0 && !runs(&placement->model->spec, &placement->shares[site], part))
        site--;
    return site;
}

bool td_is_multi_device(const td_placement *placement)
{
    uint32_t running = 0;
    for (uint32_t site = 0; site < placement->site_count; site++)
        running += td_share_runs(&placement->shares[site]);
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
