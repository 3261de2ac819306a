/* The executor: the machine (sched/order.h) that runs steps on real devices, with the CPU's workers
 * attending to host pages. Every request in its plans is a td_sequence. */
#ifndef TD_EXEC_EXEC_H
#define TD_EXEC_EXEC_H

#include "exec/sequence.h"
#include "exec/trace.h"
#include "layout/memory.h"
#include "sched/order.h"

typedef struct td_exec td_exec;

/* Its `self` is a td_exec. On a spread placement it waits wherever rows cross to another site, and
 * it waits while rows stream or are scored. */
extern const td_machine td_exec_machine;

/* Borrows its arguments. `memory` is allocated; `trace` may be NULL. */
tandem_status td_exec_create(const td_exec_memory *memory, td_trace *trace, td_exec **out,
                             tandem_error *err);

/* The devices must be idle. */
void td_exec_destroy(td_exec *exec);

typedef struct td_exec_counters {
    uint64_t pages_moved_to[TD_TIERS];
    uint64_t pages_streamed; /* of one layer */
    uint64_t host_jobs;
    uint64_t overlapped_jobs; /* of those: the device had work left when the CPU got its rows */
} td_exec_counters;

const td_exec_counters *td_exec_counters_of(const td_exec *exec);

#endif
