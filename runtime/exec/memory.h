/* All that steps need beside the weights: activations, step tables, staging and the KV pools.
 * It is laid out without a device, so budgets are checked against the very bytes to be allocated.
 */
#ifndef TD_EXEC_MEMORY_H
#define TD_EXEC_MEMORY_H

#include "kv/cache.h"
#include "model/graph.h"

#define TD_MAX_ROWS 1024U

/* The step table reaches the device in rows of this many words. */
#define TD_TABLE_ROW_WORDS 1024U

typedef struct td_exec_shape {
    uint32_t max_rows, max_running;
    uint32_t context;
    uint32_t pages[TD_TIERS]; /* in each group's pools; without host pages, no CPU is involved */
    uint32_t max_migrations;
} td_exec_shape;

typedef enum td_region {
    TD_REGION_DEVICE_SCRATCH,
    TD_REGION_DEVICE_KV,
    TD_REGION_UPLOAD,
    TD_REGION_READBACK,
    TD_REGION_HOST_SCRATCH,
    TD_REGION_HOST_KV,
    TD_REGIONS,
} td_region;

/* Staging that both sides use: a span of the device's, and the CPU's view of the same bytes. */
typedef struct td_staging {
    td_span on[TD_TIERS];
} td_staging;

typedef struct td_exec_memory {
    const td_spec *spec;
    td_exec_shape shape;
    td_arena regions[TD_REGIONS];
    uint64_t largest_binding;

    td_activations at[TD_TIERS];
    td_pages *pools[TD_TIERS]; /* by layer */
    td_span tables[TD_TIERS];
    td_rows parked; /* residuals, by slot */

    /* Two of each, so that one step is prepared while the other runs. */
    td_span table_uploads[2], sampled[2];
    td_rows host_logits; /* absent on the CPU, whose logits are read in place */

    /* Hand-off rows: max_rows for a step's own use, then one for each slot's parked row. */
    td_staging qkv_down, parts_up;
    td_staging pages_down, pages_up;
} td_exec_memory;

tandem_status td_exec_memory_plan(const td_spec *spec, const td_exec_shape *shape,
                                  const td_device_info *device, const td_device_info *cpu,
                                  td_exec_memory **out, tandem_error *err);

/* `cpu` is NULL if the shape has no host pages. */
tandem_status td_exec_memory_allocate(td_exec_memory *memory, td_device *device, td_device *cpu,
                                      tandem_error *err);
void td_exec_memory_destroy(td_exec_memory *memory);

/* One page in every layer. */
static inline uint64_t td_model_page_bytes(const td_spec *spec)
{
    return td_page_bytes(spec->heads) * spec->layer_count;
}

#endif
