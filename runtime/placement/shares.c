/* Which weights each site holds.
 *
 * Weights leave the GPUs in the order of what that costs a token for each byte gained: the experts,
 * of which a row reads few, layer by layer; the embedding, of which it reads one row; then whole
 * layers. The CPU's layers come first, so that the head stays on a GPU. A table of per-layer
 * embeddings is always the CPU's: it is large, and a token reads one row. */
#include "placement/fitter.h"

static uint32_t gpu_count(const td_fitter *f)
{
    return f->in->devices->count - 1;
}

uint32_t td_expert_levels(const td_fitter *f)
{
    return td_spec_experts(f->spec).count ? f->spec->layer_count : 0;
}

uint32_t td_layer_parts(const td_spec *spec)
{
    uint32_t parts = spec->layer_count;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        if (td_attends(&spec->layers[layer]) && !td_has_pages(&spec->layers[layer]))
            parts = TD_MIN(parts, td_page_owner(spec, layer) + 1);
    }
    return parts;
}

/* Every GPU keeps a part. */
uint32_t td_last_level(const td_fitter *f)
{
    if (gpu_count(f) == 0 || f->in->stays_on_gpus)
        return 0;
    return td_expert_levels(f) + 1 + td_layer_parts(f->spec) - gpu_count(f);
}

static td_share cpu_share(const td_fitter *f, uint32_t level, bool has_head)
{
    uint32_t layers = TD_SUB_OR_ZERO(level, td_expert_levels(f) + 1);
    layers = TD_MAX(layers, (uint32_t)f->in->devices->names_cpu);
    bool frees_embedding = has_head || !td_model_is_tied(f->in->model);
    return (td_share){
        .end_layer = layers,
        .end_expert_layer = TD_MAX(TD_MIN(level, td_expert_levels(f)), layers),
        .embedding = layers > 0 || (level > td_expert_levels(f) && frees_embedding),
        .table = f->spec->table_width > 0,
        .head = has_head,
    };
}

static void set_layers(td_share *share, uint32_t first, uint32_t end, uint32_t first_expert_layer)
{
    share->first_layer = first;
    share->end_layer = share->end_expert_layer = end;
    share->first_expert_layer = TD_MIN(TD_MAX(first, first_expert_layer), end);
}

/* With the pool that it starts with. */
static double layer_bytes(const td_fitter *f, uint32_t layer)
{
    const td_placement *placement = &f->fit.placement;
    td_share share = {.quantize = f->in->quantize};
    set_layers(&share, layer, layer + 1, placement->shares[TD_CPU_SITE].end_expert_layer);
    uint32_t pages = placement->shape.pages[td_pool_group(f->spec, layer)][TD_TIER_DEVICE];
    return (double)(td_share_bytes(f->in->model, &share) +
                    pages * td_pool_item_bytes(f->spec, layer));
}

/* Each GPU's layers take the same share of what its other weights leave. Page numbers are common to
 * all layers of a group, so this also makes the pool as large as it can be. */
static void deal_layers(td_fitter *f)
{
    td_share *shares = f->fit.placement.shares;
    uint32_t gpus = gpu_count(f), layers = f->spec->layer_count;
    uint32_t next = shares[TD_CPU_SITE].end_layer;
    double rooms[TD_MAX_SITES], costs[TD_MAX_LAYERS], room_left = 0, cost_left = 0;
    for (uint32_t site = 1; site <= gpus; site++) {
        uint64_t others = td_share_bytes(f->in->model, &shares[site]);
        rooms[site] = 1 + (double)TD_SUB_OR_ZERO(f->fit.rooms[site].bytes, others);
        room_left += rooms[site];
    }
    for (uint32_t layer = next; layer < layers; layer++) {
        costs[layer] = gpus > 1 ? layer_bytes(f, layer) : 0;
        cost_left += costs[layer];
    }
    for (uint32_t site = 1; site <= gpus; site++) {
        uint32_t first = next,
                 last_end = site == gpus ? layers : td_layer_parts(f->spec) - (gpus - site);
        double due = cost_left * rooms[site] / room_left, taken = 0;
        while (next < last_end && (next == first || site == gpus || taken + costs[next] / 2 <= due))
            taken += costs[next++];
        set_layers(&shares[site], first, next, shares[TD_CPU_SITE].end_expert_layer);
        cost_left -= taken;
        room_left -= rooms[site];
    }
}

void td_set_shares(td_fitter *f, uint32_t level, bool head_on_cpu)
{
    td_share *shares = f->fit.placement.shares;
    uint32_t gpus = gpu_count(f);
    f->fit.is_short = level > 0 || head_on_cpu;
    shares[TD_CPU_SITE] = gpus ? cpu_share(f, level, head_on_cpu) : td_share_all(f->spec);
    shares[TD_CPU_SITE].quantize = f->in->quantize;
    for (uint32_t site = 1; site <= gpus; site++)
        shares[site] = (td_share){.embedding = site == 1 && !shares[TD_CPU_SITE].embedding,
                                  .head = site == gpus && !head_on_cpu,
                                  .quantize = f->in->quantize};
    deal_layers(f);
}
