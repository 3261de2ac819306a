/* `tandem bench --workload`: a workload through the real engine, on a real device or a
 * paced one. */
#ifndef TD_DIAGNOSTICS_BENCH_WORKLOAD_H
#define TD_DIAGNOSTICS_BENCH_WORKLOAD_H

#include "diagnostics/simulate/card.h"
#include "diagnostics/simulate/workload.h"
#include "tandem/engine.h"

typedef struct bench_workload_options {
    sim_workload_options workload;
    sim_device_options device;
    const char *paced; /* the profile; NULL for a real device */
    const char *stats;
} bench_workload_options;

/* Gives the exit status. */
int bench_workload(const char *model, tandem_engine_params params,
                   const bench_workload_options *options, bool json);

#endif
