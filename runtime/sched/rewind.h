/* Going on from a text for a few tokens, and then taking those back, as a drafter does.
 *
 * The owner sets the request's `rewinds_to` to its `known`, and lets it draw. Meanwhile the request
 * keeps the window of that position, and leaves its recurrent state there as a `bookmark`. */
#ifndef TD_SCHED_REWIND_H
#define TD_SCHED_REWIND_H

#include "sched/sched.h"

/* For a request that is in no step. Returns whether it now has just `rewinds_to` positions; it then
 * computes no more until the owner raises its `limit`. If it has not, the owner must end it. */
bool td_sched_rewind(td_sched *sched, td_sched_request *request);

#endif
