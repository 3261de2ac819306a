/* Copying KV pages. Between tiers they pass through staging, a whole step's worth in one
 * submission on the device's transfer queue, beside the step's kernels. */
#ifndef TD_EXEC_MOVER_H
#define TD_EXEC_MOVER_H

#include "exec/exec.h"

/* Set the first two fields; free `copies` at the end. */
typedef struct td_mover {
    const td_exec_memory *memory;
    td_device *devices[TD_TIERS];
    td_bytes copies; /* td_copy */
} td_mover;

/* Queues the step's copies on write, ahead of its programs, and starts its migrations. */
tandem_status td_mover_begin(td_mover *mover, const td_plan *step, tandem_error *err);

/* Returns once the migrated pages are in their new pools. */
tandem_status td_mover_finish(td_mover *mover, const td_plan *step, tandem_error *err);

#endif
