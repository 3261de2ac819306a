/* Steps with a chunk of prefill and steps without, predicted apart. phases.c has the equations. */
#ifndef TD_SCHED_POLICY_PHASES_H
#define TD_SCHED_POLICY_PHASES_H

#include "sched/policy/throughput.h"

typedef struct td_phases {
    double tokens, step_ns; /* generated in a mean step, and its time */
    double longest_ns;      /* of a step beside decodes */
    double row_ns;          /* that a prefill row adds to its step, less its attention */
} td_phases;

/* `decodes` is a step without prefill, which generates `tokens`. Chunks beside decodes keep a step
 * within `longest_ns` if any can. */
td_phases td_predict_phases(const td_sched *sched, const td_workload *work,
                            const td_step_shape *decodes, double tokens, double longest_ns);

#endif
