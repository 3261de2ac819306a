/* Where a model's weights go, and how large its steps and pools are: all that is decided before
 * anything is allocated.
 *
 * A forward pass is a chain of *parts*: the embedding; for each layer enter, attend, leave and
 * experts (model/graph.h); the final norm; and the head. Each runs on the *site*, a device with a
 * share of the weights, that holds what it needs. */
#ifndef TD_LAYOUT_PLACEMENT_H
#define TD_LAYOUT_PLACEMENT_H

#include "kv/cache.h"
#include "weights/weights.h"

#define TD_MAX_ROWS 1024U
#define TD_MAX_GPUS 8U
#define TD_MAX_SITES (1 + TD_MAX_GPUS)

/* The first site is the CPU, even where it holds nothing. */
#define TD_CPU_SITE 0U

typedef struct td_exec_shape {
    uint32_t max_rows, max_running;
    uint32_t context;

    /* A layer's device pool is on its site. Either every group has a host pool, or none has. */
    uint32_t pages[TD_MAX_GROUPS][TD_TIERS];
    uint32_t max_migrations;
    uint32_t ring_pages; /* of one layer, that stream to the device at a time */
} td_exec_shape;

typedef struct td_placement {
    const td_model *model;
    uint32_t site_count;
    td_device_info devices[TD_MAX_SITES];
    td_share shares[TD_MAX_SITES];
    td_exec_shape shape;
} td_placement;

static inline bool td_has_host_pool(const td_exec_shape *shape)
{
    return shape->pages[0][TD_TIER_HOST] > 0;
}

static inline uint32_t td_share_layers(const td_share *share)
{
    return share->end_layer - share->first_layer;
}

/* Whether any part runs on a site with this share. */
static inline bool td_share_runs(const td_share *share)
{
    return td_share_layers(share) || share->end_expert_layer > share->first_expert_layer ||
           share->embedding || share->head;
}

typedef enum td_part_kind {
    TD_PART_ENTER, /* of the layer after the last, it is the final norm */
    TD_PART_ATTEND,
    TD_PART_LEAVE,
    TD_PART_EXPERTS,
    TD_LAYER_PARTS,
} td_part_kind;

#define TD_PART_EMBED 0U

static inline uint32_t td_part(uint32_t layer, td_part_kind kind)
{
    return 1 + layer * TD_LAYER_PARTS + kind;
}

static inline uint32_t td_head_part(const td_spec *spec)
{
    return td_part(spec->layer_count, TD_PART_ENTER) + 1;
}

/* For all parts but the embedding and the head. */
static inline uint32_t td_part_layer(uint32_t part)
{
    return (part - 1) / TD_LAYER_PARTS;
}

static inline td_part_kind td_part_kind_of(uint32_t part)
{
    return (td_part_kind)((part - 1) % TD_LAYER_PARTS);
}

uint32_t td_site_of(const td_placement *placement, uint32_t part);

/* Whether the parts run on more than one site. */
bool td_is_multi_device(const td_placement *placement);

/* The site with the most layers; the last such. */
uint32_t td_main_site(const td_placement *placement);

#endif
