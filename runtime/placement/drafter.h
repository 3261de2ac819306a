/* Where a *drafter* goes, and how large its steps and pools are. A drafter is a draft model or an
 * MTP head. All of this follows from the placement of the model that it drafts for, so the search
 * for that placement can count the drafter at every try.
 *
 * The drafter has the model's sites, under the same numbers. If a draft model is on a GPU that the
 * model does not use, that is one more site at the end. */
#ifndef TD_PLACEMENT_DRAFTER_H
#define TD_PLACEMENT_DRAFTER_H

#include "layout/memory.h"

/* For each request, an MTP head keeps so many hidden rows on the host before it computes them. */
#define TD_WAITING_HIDDEN_ROWS 64U

typedef struct td_drafter_choice {
    td_model *model;           /* with the KV type */
    const td_format *quantize; /* may be NULL */
    td_device_info device;     /* of a draft model; a head goes where the model's output is */
} td_drafter_choice;

/* As td_exec_memory_plan(). */
tandem_status td_drafter_memory_plan(const td_drafter_choice *drafter, const td_placement *beside,
                                     td_exec_memory **out, tandem_error *err);

/* What it adds to a site. A head's waiting rows count as staging. */
td_site_bytes td_drafter_bytes(const td_exec_memory *drafter, const td_placement *beside,
                               uint32_t site);

typedef struct td_drafter_total {
    td_site_bytes parts;       /* over all its sites */
    uint64_t on_gpus, on_host; /* the first is only for the GPUs that the model uses */
} td_drafter_total;

td_drafter_total td_drafter_total_of(const td_exec_memory *drafter, const td_placement *beside);

#endif
