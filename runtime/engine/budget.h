/* Fitting steps and KV pools into the memory that there is. Nothing is allocated on a device. */
#ifndef TD_ENGINE_BUDGET_H
#define TD_ENGINE_BUDGET_H

#include "exec/memory.h"
#include "os/host.h"
#include "sched/sched.h"
#include "tandem/engine.h"

typedef struct td_budget_input {
    const td_spec *spec;
    uint64_t weight_bytes;
    const td_device_info *device, *cpu;
    td_host_memory host;
    const tandem_engine_params *params;
    td_schedule schedule;
} td_budget_input;

/* The shape's context is less than was asked for if the pools cannot hold that much. */
tandem_status td_budget_fit(const td_budget_input *in, td_exec_shape *out, tandem_error *err);

/* What the device, and the host beside it, hold for `memory` apart from weights and KV. */
uint64_t td_scratch_bytes(const td_exec_memory *memory, td_tier side);

#endif
