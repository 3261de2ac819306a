/* A plan being made, shared by plan.c (rows) and migrate.c (pages that change tier). */
#ifndef TD_SCHED_PLANNER_H
#define TD_SCHED_PLANNER_H

#include "sched/sched.h"

typedef struct td_planner {
    const td_sched *sched;
    td_plan *plan;
    uint32_t free[TD_MAX_GROUPS][TD_TIERS]; /* pages that the plan has left */
    uint32_t rows_left, slots_left;
    uint64_t attended_left;
    uint32_t running;                 /* requests, after the plan's preemptions and admissions */
    td_sched_request *newest_running; /* that is not preempted */
} td_planner;

bool td_outgrows_device(const td_sched *sched, const td_sched_request *request);
bool td_may_use_host(const td_sched *sched, const td_sched_request *request);

/* A request that is on the host anyway leaves device pages to those that are not. */
bool td_grows_on_host(const td_sched *sched, const td_sched_request *request);

/* Sends pages to the host, so that the next step has room for the prefill of `blocked`, of which
 * `position` tokens are computed or planned. */
void td_plan_evictions(td_planner *planner, td_sched_request *blocked, uint32_t position);

/* Brings host pages back into spare room, oldest request first. */
void td_plan_promotions(td_planner *planner);

#endif
