/* A workload through the scheduler and the ordering code, on the timed device's virtual clock. */
#ifndef TD_DIAGNOSTICS_SIMULATE_REPLAY_H
#define TD_DIAGNOSTICS_SIMULATE_REPLAY_H

#include "diagnostics/simulate/drafter.h"
#include "diagnostics/simulate/workload.h"
#include "tandem/engine.h"

typedef struct sim_replay {
    td_sched sched;
    sim_timed timed;
    sim_drafter drafter;
    const sim_workload *workload; /* every request fits `context` */
    uint32_t context;
    uint32_t max_tokens; /* that a request asks for, unless it generates more; may be 0 */

    /* Planning is timed on the real clock in steps with this many requests running; 0: in none. */
    uint32_t timed_from;

    tandem_stats stats; /* but for the device and the bytes */
    uint32_t most_running;
    uint64_t timed_plans;
    tandem_percentiles planning_ms;
} sim_replay;

/* Fills the fields from `stats` on. */
tandem_status sim_replay_run(sim_replay *replay, tandem_error *err);

#endif
