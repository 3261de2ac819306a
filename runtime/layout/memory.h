/* All the buffers of a placement: weights, activations, tables, staging and KV pools. They are laid
 * out without a device, so budgets and `tandem plan` count the very bytes to be allocated. */
#ifndef TD_LAYOUT_MEMORY_H
#define TD_LAYOUT_MEMORY_H

#include "layout/slots.h"
#include "model/activations.h"

typedef enum td_region {
    TD_REGION_SCRATCH,
    TD_REGION_KV,
    TD_REGION_STATES,
    TD_REGION_EXPERTS, /* what the expert cache has of its own */
    TD_REGION_UPLOAD,
    TD_REGION_READBACK,
    TD_REGION_SAMPLES, /* readback memory that ops name even on a device that is not direct */
    TD_REGION_HOST_KV, /* only the CPU has it */
    TD_REGIONS,
} td_region;

/* Staging that both sides use: a span of the site's, and the CPU's view of the same bytes. */
typedef struct td_staging {
    td_span on[TD_TIERS];
} td_staging;

typedef struct td_site {
    const td_device_info *info;
    const td_share *share;
    td_device *device; /* NULL until it is allocated, and for a CPU with nothing to do */
    td_weights *weights;
    td_arena regions[TD_REGIONS];
    bool fits_bindings;

    /* Kernels read tables and the CPU's results, and write its rows, in host memory. Otherwise all
     * of those are copied. */
    bool is_direct;

    td_activations at;
    td_span step_table, step_uploads[2]; /* by turn: one step is prepared while another runs */
    td_span stage_table, *stage_uploads; /* by td_stage_upload() */
    td_span inbox, outbox;               /* in host memory, for rows that cross between sites */

    /* For a chunk that pauses: those of `at` that are live then, and room for their first rows. */
    td_activation_set pausing;
    td_span aside;

    /* With the head. */
    td_span sampled[2];              /* by turn: each output's token */
    td_span draw_table, draw_upload; /* for steered draws; absent if the model spans devices */
    td_rows host_logits;             /* absent on the CPU, whose logits are read in place */

    /* With an MTP head's layer: `max_rows` hidden rows in host memory (exec/hidden.h). */
    td_rows given_up, hidden_down;

    /* With a host pool. */
    td_activations side; /* for a side batch: as `at`, but for what main rows keep between stages */
    td_activation_set bypassing; /* the rows that bypass any attention */
    td_span parked;              /* those rows, packed, for each slot */
    td_rows spare_partials;      /* on the device, for partials that are about to be merged */
    td_staging qkv_down;    /* for the CPU: max_rows for the main rows, then a row for each slot */
    td_staging partials_up; /* from the CPU, in the same places */
    td_staging pages_down, pages_up; /* a step's migrations to the host, and to the device */
    td_staging ring_uploads[2];      /* a table, then ring_pages pages */
    td_span rings[2];                /* on the device, for those uploads */

    /* With slots for streamed weights: all passes through these, a piece at a time. */
    td_staging slot_uploads[2], slot_readback;

    td_staging missed_up; /* with an expert cache: the CPU's results, a row for each miss */
} td_site;

#define TD_EXPERT_UPLOADS 8U
#define TD_MAX_CACHE_SPANS 64U

/* For an expert cache (exec/experts.c). All but the CPU's table are its GPU's. */
typedef struct td_expert_buffers {
    td_span tables[TD_TIERS]; /* of the GPU's picks, and of the CPU's */
    td_span table_up, map_up,
        weights_up;                     /* staging for the first, its seats, and all the weights */
    td_rows results;                    /* a row for each pick: the hits, and then the misses */
    td_span uploads[TD_EXPERT_UPLOADS]; /* staging for experts */
    td_span own[TD_MAX_CACHE_SPANS];    /* shape.cache_bytes */
} td_expert_buffers;

typedef struct td_exec_memory {
    td_placement placement;
    td_placement streaming; /* td_while_streaming() */
    td_weight_slots *slots; /* on TD_STREAM_SITE; NULL if weights never stream */
    const td_spec *spec;
    const td_graph *graph;
    td_site sites[TD_MAX_SITES];
    td_pages *pools[TD_TIERS]; /* by layer: its pages, its states, or nothing if it borrows */

    /* The CPU's, for attention to host pages. */
    td_activations host;
    td_span job_table;

    td_expert_buffers experts;
} td_exec_memory;

/* Says which site runs each segment, in a pass whose weights stream or in one whose do not. */
static inline const td_placement *td_route(const td_exec_memory *memory, bool streams_weights)
{
    return streams_weights ? &memory->streaming : &memory->placement;
}

/* Whether a segment's weights are in a slot, in such a pass. */
static inline bool td_is_in_slot(const td_exec_memory *memory, bool streams_weights,
                                 uint32_t segment)
{
    return td_site_of(td_route(memory, streams_weights), segment) !=
           td_site_of(&memory->placement, segment);
}

/* Each stage table has an upload of its own, since many may be queued: one for the head, and for
 * each stage one with the main rows and one without. */
#define TD_HEAD_UPLOAD 0U

static inline uint32_t td_stage_upload(uint32_t stage, bool has_main)
{
    return 1 + 2 * stage + (has_main ? 1 : 0);
}

static inline uint32_t td_stage_uploads(const td_placement *placement)
{
    uint32_t stages = placement->model->graph.attention_count + 1;
    return td_has_host_pool(&placement->shape) ? td_stage_upload(stages, false) : 1;
}

tandem_status td_exec_memory_plan(const td_placement *placement, td_exec_memory **out,
                                  tandem_error *err);

/* Whether the site has anything to do. Only the CPU may not. */
bool td_site_is_used(const td_placement *placement, uint32_t site);

/* Allocates it all and loads the weights. Borrows `devices`, which has one for each used site. */
tandem_status td_exec_memory_allocate(td_exec_memory *memory, td_device *const *devices,
                                      td_progress *progress, tandem_error *err);
void td_exec_memory_destroy(td_exec_memory *memory);

typedef struct td_site_bytes {
    uint64_t weights, kv, states, scratch; /* in the site's own memory */
    uint64_t backend;                      /* what its backend may take there for itself */
    uint64_t staging, host_kv;             /* in the host's memory; the second includes snapshots */
} td_site_bytes;

td_site_bytes td_site_bytes_of(const td_site *site);

static inline uint64_t td_own_bytes(td_site_bytes bytes)
{
    return bytes.weights + bytes.kv + bytes.states + bytes.scratch + bytes.backend;
}

#endif
