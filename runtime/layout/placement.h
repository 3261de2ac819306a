/* Where a model's weights go, and how large its steps and pools are: all that is decided before
 * anything is allocated.
 *
 * A *site* is a device with a share of the weights. Each segment of the model (model/segments.h)
 * runs on the site that holds its weights, and a layer's device pool is on the site of its
 * attention or its recurrence. In a step of many rows the CPU's layers and experts may *stream*:
 * their weights are copied to a GPU, which runs them in its place (layout/slots.h). */
#ifndef TD_LAYOUT_PLACEMENT_H
#define TD_LAYOUT_PLACEMENT_H

#include "kv/cache.h"
#include "weights/weights.h"

#define TD_MAX_RUNNING 1024U
#define TD_MAX_GPUS 8U
#define TD_MAX_SITES (1 + TD_MAX_GPUS)

/* The first site is the CPU, even where it holds nothing. */
#define TD_CPU_SITE 0U

/* The GPU that the CPU's weights stream to: the one whose layers follow the CPU's. */
#define TD_STREAM_SITE 1U

/* The rows of a step, unless memory is short or more of them save traffic on the bus. */
#define TD_USUAL_ROWS 512U

/* A chunk that pauses lends one in this many of a step's rows to the steps in between. */
#define TD_PAUSE_ROW_SHARE 8U

typedef struct td_exec_shape {
    uint32_t max_rows;      /* in a stage */
    uint32_t max_running;   /* requests, each with a slot; at most max_rows */
    uint32_t context;       /* tokens of one request */
    uint32_t extra_outputs; /* that the head takes beyond max_running, for drafts */

    /* The expert cache (layout/experts.h): the most rows that use it at once, which is 0 if there
     * is none; and its memory beside what the pools lend it. */
    uint32_t cache_rows;
    uint64_t cache_bytes;

    /* Either every group has a host pool, or none has. TD_STATE_GROUP counts states, and may have
     * none on the host even so. */
    uint32_t pages[TD_POOL_GROUPS][TD_TIERS];
    uint32_t max_migrations; /* pages that may change tier in a step */
    uint32_t ring_pages;     /* of one layer, that stream to the device at a time */
    uint32_t stream_rows;    /* the fewest in a step for which weights stream; 0: they never do */
} td_exec_shape;

typedef struct td_placement {
    const td_model *model;
    uint32_t site_count;
    td_device_info devices[TD_MAX_SITES];
    td_share shares[TD_MAX_SITES];
    td_exec_shape shape;
} td_placement;

/* The most logits of one row that SAMPLE edits. The host samples for a request that needs more. */
#define TD_MAX_LOGIT_EDITS 4096U

/* The rows that the head takes at once; at most max_rows. */
static inline uint32_t td_max_outputs(const td_exec_shape *shape)
{
    return shape->max_running + shape->extra_outputs;
}

/* The most rows of a step that runs while a chunk has paused. */
static inline uint32_t td_pause_rows(const td_exec_shape *shape)
{
    uint32_t rows = shape->max_rows / TD_PAUSE_ROW_SHARE;
    return shape->stream_rows ? TD_MIN(rows, shape->stream_rows - 1) : rows;
}

/* Drafts take the outputs of requests that are not there, so only an engine for few needs more:
 * enough for the longest draft of one request, or for two of those. */
static inline uint32_t td_outputs_for_drafts(uint32_t max_running)
{
    return max_running == 1 ? 16 : 32;
}

static inline bool td_has_host_pool(const td_exec_shape *shape)
{
    return shape->pages[0][TD_TIER_HOST] > 0;
}

/* A layer's pools hold pages or states. This is the group that numbers them. */
static inline uint32_t td_pool_group(const td_spec *spec, uint32_t layer)
{
    return td_attends(&spec->layers[layer]) ? spec->layers[layer].group : TD_STATE_GROUP;
}

/* What one number takes in a layer's pools; 0 if the layer borrows its pages. */
static inline uint64_t td_pool_item_bytes(const td_spec *spec, uint32_t layer)
{
    return td_layer_page_bytes(spec, layer) + td_state_floats(spec, layer) * sizeof(float);
}

static inline uint32_t td_share_layers(const td_share *share)
{
    return share->end_layer - share->first_layer;
}

/* Whether a site with this share has a part in the model's arithmetic. One that only looks up
 * per-layer embeddings has not: its speed does not matter, and it has time for other work. */
static inline bool td_share_computes(const td_share *share)
{
    return td_share_layers(share) || share->end_expert_layer > share->first_expert_layer ||
           share->embedding || share->head;
}

/* Whether any segment runs on a site with this share. */
static inline bool td_share_runs(const td_share *share)
{
    return td_share_computes(share) || share->table;
}

/* The site that runs a segment of the model's graph. */
uint32_t td_site_of(const td_placement *placement, uint32_t segment);

/* Those of a segment's inputs that are on `site` when it is about to run. */
td_activation_set td_inputs_from(const td_placement *placement, uint32_t segment, uint32_t site);

/* Those that are on any other site than its own. */
td_activation_set td_crossing_inputs(const td_placement *placement, uint32_t segment);

/* Whether the segments run on more than one site. */
bool td_is_multi_device(const td_placement *placement);

/* Whether the CPU's weights stream for a step's main rows. Its whole layers do only in a step that
 * is not cut into stages, since visitors stay parked on the site of their layer. */
bool td_streams_weights(const td_placement *placement, uint32_t main_rows, bool is_whole);

/* The part of the CPU's share that streams: its layers and experts, in [0, end_expert_layer). */
td_share td_streamed_share(const td_placement *placement);
uint64_t td_streamed_bytes(const td_placement *placement);

/* The placement as a step that streams sees it, for asking which site runs a segment. One that uses
 * the expert cache sees the same, since the GPU combines all the experts' results. */
td_placement td_while_streaming(const td_placement *placement);

/* The pairs of a row and a token in the device pool that one layer's attention may have, if it is
 * to end before any device's watchdog. UINT64_MAX if none has one. */
uint64_t td_max_attended(const td_placement *placement);

/* The site with the most layers; the last such. */
uint32_t td_main_site(const td_placement *placement);

#endif
