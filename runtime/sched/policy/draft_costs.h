/* Learning what drafts cost, from the durations of steps. */
#ifndef TD_SCHED_POLICY_DRAFT_COSTS_H
#define TD_SCHED_POLICY_DRAFT_COSTS_H

#include "sched/sched.h"

void td_draft_costs_init(td_draft_costs *costs);

/* The factor on the size (pace.h) of a step of so many rows. It leans low where little has been
 * measured, so that a length which might pay is tried. */
double td_row_correction(const td_draft_costs *costs, double rows);

/* Whether steps have had this many rows for a while, and the cost of fewer is in doubt. */
bool td_needs_comparison(const td_draft_costs *costs, double rows);

/* Takes the result of a step that is done. */
void td_draft_costs_observe(td_draft_costs *costs, const td_plan *step);

#endif
