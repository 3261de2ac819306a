/* All the buffers of a placement: weights, activations, tables, staging and KV pools. They are laid
 * out without a device, so budgets and `tandem plan` count the very bytes to be allocated. */
#ifndef TD_LAYOUT_MEMORY_H
#define TD_LAYOUT_MEMORY_H

#include "layout/placement.h"
#include "model/activations.h"

typedef enum td_region {
    TD_REGION_SCRATCH,
    TD_REGION_KV,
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

/* Rows pass between sites at most this many kinds at a time. */
#define TD_MAILBOXES 2U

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
    td_span step_table, step_uploads[2]; /* one step is prepared while another runs */
    td_span stage_table, *stage_uploads; /* by td_stage_upload() */
    td_span inboxes[TD_MAILBOXES], outboxes[TD_MAILBOXES];

    /* With the head. */
    td_span sampled[2], spare_slots;
    td_rows host_logits; /* absent on the CPU, whose logits are read in place */

    /* With a host pool. */
    td_activations side; /* for an extra batch: what main rows keep between batches is separate */
    td_rows parked;      /* by slot */
    td_rows spare_partials;
    td_staging qkv_down, partials_up; /* max_rows for the main rows, then a row for each slot */
    td_staging pages_down, pages_up;
    td_staging ring_uploads[2]; /* a table, then ring_pages pages */
    td_span rings[2];
} td_site;

typedef struct td_exec_memory {
    td_placement placement;
    const td_spec *spec;
    td_site sites[TD_MAX_SITES];
    td_pages *pools[TD_TIERS]; /* by layer */

    /* The CPU's, for attention to host pages. */
    td_activations host;
    td_span job_table;
} td_exec_memory;

#define TD_HEAD_UPLOAD 0U

static inline uint32_t td_stage_upload(uint32_t stage, bool has_main)
{
    return 1 + 2 * stage + has_main;
}

static inline uint32_t td_stage_uploads(const td_placement *placement)
{
    uint32_t stages = placement->model->spec.layer_count + 1;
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
    uint64_t weights, kv, scratch; /* in the site's own memory */
    uint64_t backend;              /* there too: what its backend may take for itself */
    uint64_t staging, host_kv;     /* in the host's */
} td_site_bytes;

td_site_bytes td_site_bytes_of(const td_site *site);

static inline uint64_t td_own_bytes(td_site_bytes bytes)
{
    return bytes.weights + bytes.kv + bytes.scratch + bytes.backend;
}

#endif
