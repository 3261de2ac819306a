/* Settling which kernels a GPU will use for a model, before it is opened for an engine. */
#ifndef TD_TUNING_SELECT_H
#define TD_TUNING_SELECT_H

#include "tandem/engine.h"
#include "tuning/needs.h"

typedef enum td_effort {
    TD_EFFORT_STORED, /* only what the cache holds; no device is opened */
    TD_EFFORT_QUICK,  /* what it lacks: the self-test, and on real hardware the quick tuning */
    TD_EFFORT_FULL,   /* the self-test if it lacks that, and the full tuning afresh */
} td_effort;

/* Sets the variants and the tuning, for the memory that `info` calls free. Fails only if the
 * portable kernels do (selftest.h). */
tandem_status td_select_kernels(td_device_info *info, const td_needs *needs, td_effort effort,
                                const tandem_engine_params *params, tandem_error *err);

#endif
