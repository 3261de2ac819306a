/* Sharing prefixes between requests. Only those next in line take pages, so that a long queue pins
 * none, and so that a batch with a common start shares what its first request computes. */
#ifndef TD_SCHED_REUSE_H
#define TD_SCHED_REUSE_H

#include "sched/sched.h"

/* Gives the first waiting requests the longest prefix that is kept or that a running one has. */
void td_reuse_match(td_sched *sched);

/* For a request that is ending. */
void td_reuse_keep(td_sched *sched, const td_sched_request *request);

#endif
