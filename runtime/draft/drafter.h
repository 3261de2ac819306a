/* The source of drafts that runs a *drafter*: a draft model, or the model's MTP head. Its requests
 * are shadows (shadows.h), and docs/drafters.md has its rules.
 *
 * A failure of its own is not the engine's: it offers nothing from then on. */
#ifndef TD_DRAFT_DRAFTER_H
#define TD_DRAFT_DRAFTER_H

#include "draft/source.h"
#include "exec/exec.h"

/* All are borrowed. */
typedef struct td_drafter_parts {
    const td_exec_memory *memory; /* the drafter's, allocated */
    td_sched *sched;              /* the drafter's, with no request */
    const td_placement *model;    /* that it drafts for */
    td_exec *model_exec;
} td_drafter_parts;

/* Destroy the source only once the devices are idle. */
tandem_status td_drafter_create(const td_drafter_parts *parts, td_draft_source *out,
                                tandem_error *err);

#endif
