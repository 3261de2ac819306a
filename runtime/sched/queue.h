/* The order of the requests: those that run, by their admission, and then those that wait, by their
 * *round*. A request joins the round after the latest that has been admitted, so single ones wait
 * in order of arrival. A *cohort*, such as the replies to one prompt, gets only a few places in
 * each round, and whoever comes later need not wait for all of it. Rounds only advance, so nobody
 * starves.
 *
 * policy/turns.c decides the exceptions: a short prompt passes a long one, and a large cohort
 * yields to others. */
#ifndef TD_SCHED_QUEUE_H
#define TD_SCHED_QUEUE_H

#include "sched/sched.h"

/* The exceptions are made for this many requests at the front of those that wait. */
#define TD_LOOK_AHEAD 16U

/* NULL if none waits. */
td_sched_request *td_queue_first_waiting(const td_sched *sched);

/* For a waiting request that is not in the list. */
void td_queue_join(td_sched *sched, td_sched_request *request);

/* Puts a request of the list before all others that wait, and after all that run. */
void td_queue_move_to_front(td_sched *sched, td_sched_request *request);

/* For a waiting request that is about to run. */
void td_queue_admit(td_sched *sched, td_sched_request *request);
void td_queue_leave(td_sched *sched, const td_sched_request *request);

/* Whether a prompt is so much shorter than what is left of an earlier one that it may go first.
 * Nobody passes a reply that was preempted: as the newest, it would be preempted again and again.
 */
bool td_may_pass(const td_sched_request *request, const td_sched_request *earlier);

#endif
