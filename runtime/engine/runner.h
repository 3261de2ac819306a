/* A model on its devices, with the scheduler and executor that drive it. It has no thread of its
 * own and knows nothing of text; the engine and the benchmark are built on it. */
#ifndef TD_ENGINE_RUNNER_H
#define TD_ENGINE_RUNNER_H

#include "exec/exec.h"
#include "tandem/engine.h"

typedef struct td_runner {
    td_device_id device_id;
    td_device *device;
    td_device *cpu; /* for host pages; NULL if there are none */
    td_weights *weights, *host_weights;
    td_exec_memory *memory;
    td_exec *exec;
    td_sched sched; /* callers apply their requests' events to it */
    td_plan plans[TD_MAX_STEPS_IN_FLIGHT];
    uint32_t oldest_plan;
} td_runner;

/* `params` is complete: of this version's size. `device` overrides params->device unless NULL. */
tandem_status td_runner_create(const td_model *model, const tandem_engine_params *params,
                               const td_device_info *device, td_runner **out, tandem_error *err);

/* Waits for the devices, and touches no request. */
void td_runner_destroy(td_runner *runner);

/* Queues what can be queued, then completes the oldest step; *out is NULL if there was none.
 * Before the next call, the caller stores a token for each entry that samples. A failure is final.
 */
tandem_status td_runner_advance(td_runner *runner, const td_plan **out, tandem_error *err);

/* Fills the fields that come from steps, pages and memory. */
void td_runner_stats(const td_runner *runner, tandem_stats *stats);

#endif
