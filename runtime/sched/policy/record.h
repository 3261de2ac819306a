/* What `auto` has really delivered, held against its two promises: that hardly any token comes
 * later than the gap limit, and that the host makes nothing slower. record.c has the method. */
#ifndef TD_SCHED_POLICY_RECORD_H
#define TD_SCHED_POLICY_RECORD_H

#include "sched/sched.h"

/* The share of gaps that may exceed the limit: a little under the 1% that p99 allows. */
#define TD_RARE_GAPS 0.009

/* For a step that is done, before its requests are advanced. */
void td_record_step(td_sched *sched, const td_plan *step);

/* For a request that is about to make the host its home. */
void td_record_join(td_record *record, const td_sched_request *request);

/* The share of the gap limit to plan for. It is below 1 after too many late tokens. */
double td_record_gap_share(const td_record *record);

/* Whether so many more tokens can be late, and still be rare. */
bool td_record_affords_late(const td_record *record, double tokens);

#endif
