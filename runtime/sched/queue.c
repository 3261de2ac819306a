#include "sched/queue.h"

/* A cohort's places in a round. A few replies stay together, and so share their prompt's pages. */
#define PLACES_PER_ROUND 4U

/* A prompt with fewer rows left than this is nearly done, and is not passed. */
#define LEAST_PASSED_ROWS 64U

/* One that passes is at most this part of the other. */
#define SHORTER_BY 4U

static uint64_t round_of(const td_sched_request *request)
{
    return request->place / PLACES_PER_ROUND;
}

static bool is_waiting(const td_sched_request *request)
{
    return request && request->state == TD_REQUEST_WAITING;
}

/* With no `older`, the request goes first. */
static void link_after(td_sched *sched, td_sched_request *request, td_sched_request *older)
{
    request->older = older;
    request->newer = older ? older->newer : sched->oldest;
    if (request->newer)
        request->newer->older = request;
    else
        sched->newest = request;
    if (older)
        older->newer = request;
    else
        sched->oldest = request;
}

void td_queue_leave(td_sched *sched, const td_sched_request *request)
{
    if (request->older)
        request->older->newer = request->newer;
    else
        sched->oldest = request->newer;
    if (request->newer)
        request->newer->older = request->older;
    else
        sched->newest = request->older;
}

td_sched_request *td_queue_first_waiting(const td_sched *sched)
{
    td_sched_request *request = sched->oldest;
    while (request && request->state == TD_REQUEST_RUNNING)
        request = request->newer;
    return request;
}

static const td_sched_request *last_waiting_of(const td_sched *sched, uint64_t cohort)
{
    for (const td_sched_request *r = sched->newest; cohort && is_waiting(r); r = r->older) {
        if (r->cohort == cohort)
            return r;
    }
    return NULL;
}

void td_queue_join(td_sched *sched, td_sched_request *request)
{
    const td_sched_request *sibling = last_waiting_of(sched, request->cohort);
    request->place = (sched->round + 1) * PLACES_PER_ROUND;
    if (sibling)
        request->place = TD_MAX(request->place, sibling->place + 1);
    td_sched_request *older = sched->newest;
    while (is_waiting(older) && round_of(older) > round_of(request))
        older = older->older;
    link_after(sched, request, older);
}

void td_queue_move_to_front(td_sched *sched, td_sched_request *request)
{
    td_sched_request *older = request->older;
    td_queue_leave(sched, request);
    while (is_waiting(older))
        older = older->older;
    for (td_sched_request *r = older ? older->newer : sched->oldest; r && !is_waiting(r);
         r = r->newer)
        older = r;
    link_after(sched, request, older);
}

void td_queue_admit(td_sched *sched, td_sched_request *request)
{
    sched->round = TD_MAX(sched->round, round_of(request));
    td_queue_move_to_front(sched, request);
}

bool td_may_pass(const td_sched_request *request, const td_sched_request *earlier)
{
    uint32_t left = td_request_ready(earlier);
    if (earlier->known > earlier->prompt)
        return false;
    return left >= LEAST_PASSED_ROWS && earlier->passed_rows < left &&
           td_request_ready(request) <= left / SHORTER_BY;
}
