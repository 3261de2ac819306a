/* Progress for the caller of tandem_engine_create(), who may cancel. Only that thread uses it. */
#ifndef TD_BASE_PROGRESS_H
#define TD_BASE_PROGRESS_H

#include "base/error.h"
#include "tandem/engine.h"

typedef struct td_progress {
    tandem_progress_fn *report; /* may be NULL */
    void *user;
    uint64_t done_bytes, total_bytes;
    bool is_cancelled; /* final */
} td_progress;

/* Says that `bytes` beyond `done_bytes` are loaded. Takes NULL. TANDEM_E_CANCELLED ever after the
 * caller has once refused. */
tandem_status td_progress_report(td_progress *progress, uint64_t bytes, tandem_error *err);

#endif
