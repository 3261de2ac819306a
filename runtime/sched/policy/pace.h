/* How long steps with prefill really take, so that their chunks can keep the token gap on any
 * device, with or without a profile. pace.c has the method. */
#ifndef TD_SCHED_POLICY_PACE_H
#define TD_SCHED_POLICY_PACE_H

#include "sched/policy/forecast.h"

/* A step's size: its forecast in nanoseconds, or without costs a count of rows. */
double td_step_size(const td_sched *sched, const td_step_shape *shape);

/* The time that a step of that size will seldom exceed; 0 while nothing is known. */
double td_pace_bound_ns(const td_sched *sched, double size);

/* For a step that is done. */
void td_pace_observe(td_pace *pace, const td_plan *step);

/* A drafter has taken `ns` to follow that step. The next token waits for this too. */
void td_pace_observe_reading(td_pace *pace, const td_plan *step, uint64_t ns);

#endif
