/* The states of recurrent layers, as requests take them, go on from them and leave them behind.
 *
 * A running request has a state of its own on the device, wherever its pages are, and most entries
 * update it in place. It cannot be rewound, and a step may be queued before anyone knows that the
 * request has ended. So a snapshot is planned: an entry that starts at a page boundary *takes* a
 * fresh state to write, and the one that it reads stays as it is. Nothing is copied.
 *
 *   rows     0 ......... P | P ........ Q | Q ...
 *   state    none -> A     | A -> B       | B -> C
 *   left                     A              B
 *
 * What is left becomes the request's *rolling* snapshot, in place of the one before, and goes into
 * the prefix index if the request ends. One that is left at a branch (reuse.h) goes there at once.
 * Both kinds are idle, and give way to running requests. */
#ifndef TD_SCHED_STATES_H
#define TD_SCHED_STATES_H

#include "sched/sched.h"

/* Whether `spare` states, free or idle, are enough for the running requests to have rolling
 * snapshots. Those of their prompts come first. */
static inline bool td_states_suffice_to_roll(const td_sched *sched, uint32_t spare)
{
    return spare >= 2 * td_sched_running(sched);
}

void td_drop_rolling(td_sched *sched, td_sched_request *request);

/* Makes a state the request's rolling snapshot. Nothing may write to it from now on. */
void td_roll_to(td_sched *sched, td_sched_request *request, td_state state);

/* For rows that start: sets the request's states. One that it takes must be free, and its rolling
 * snapshot gone. The origin is held until the rows are complete, or are given up while parked. */
void td_commit_state(td_sched *sched, const td_entry *entry);

/* Gives up what is only kept for later requests, until a pool of pages or states has `count` free.
 * It must have that many free or idle. */
void td_reclaim(td_sched *sched, uint32_t group, td_tier tier, uint32_t count);

#endif
