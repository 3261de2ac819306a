/* The exceptions to the order of the queue (queue.h), which keep a short request from waiting
 * for a long one.
 *
 * A short prompt *passes* the first prompt in line, the shortest first. That one counts the rows by
 * which it was passed, less those that it has had since. Once they are as many as it has left, the
 * two kinds take turns, so it loses at most half its speed.
 *
 * A cohort that holds many of the slots *yields* one to a request that has no room. The request
 * that yields waits again, and its pages stay in the prefix index for when it goes on. And if a
 * step with all its decodes would break the others' token gap, only its oldest get a row. */
#include "sched/planner.h"
#include "sched/policy/pace.h"

/* A cohort yields only if it has more than one in this many of the running requests. */
#define LARGE_COHORT_SHARE 4U

/* A cohort has this many decodes in a step, whatever becomes of the others' gap. */
#define SURE_DECODES 4U

static td_sched_request *next_prompt(td_sched_request *request)
{
    while (request && (td_is_decode(request) || td_request_ready(request) == 0))
        request = request->newer;
    return request;
}

/* An insertion sort, which drops the longest if there are too many. */
static void add_passer(td_passers *passers, td_sched_request *request)
{
    uint32_t at = passers->count;
    if (passers->count < TD_COUNT(passers->of))
        passers->count++;
    for (; at > 0 && td_request_ready(passers->of[at - 1]) > td_request_ready(request); at--) {
        if (at < passers->count)
            passers->of[at] = passers->of[at - 1];
    }
    if (at < passers->count)
        passers->of[at] = request;
}

void td_find_passers(const td_planner *planner, td_passers *out)
{
    const td_batch_summary *summary = &planner->summary;
    out->count = 0;
    out->passed = summary->first_waiting;
    if (summary->prefill_rows)
        out->passed = next_prompt(planner->sched->oldest);
    if (!out->passed)
        return;

    /* Room that others have left the device to make is for the first in line. */
    uint32_t waiting_left = planner->plan->policy.is_inviting ? 0 : TD_LOOK_AHEAD;
    for (td_sched_request *r = next_prompt(out->passed->newer); r; r = next_prompt(r->newer)) {
        if (r->state == TD_REQUEST_WAITING && waiting_left-- == 0)
            break;
        if (td_may_pass(r, out->passed))
            add_passer(out, r);
    }
}

/* Of the running requests from `newest` back. A request without a cohort is alone. */
static uint32_t count_cohort(const td_sched_request *newest, uint64_t cohort)
{
    uint32_t count = 0;
    for (const td_sched_request *r = newest; cohort && r; r = r->older) {
        if (r->cohort == cohort)
            count++;
    }
    return count;
}

/* The newest running request of the largest cohort, if that is large. *count is its size. */
static td_sched_request *newest_of_largest(const td_planner *planner, uint32_t *count)
{
    td_sched_request *found = NULL;
    *count = TD_MAX(planner->running / LARGE_COHORT_SHARE, 1);
    for (td_sched_request *r = planner->newest_running; r; r = r->older) {
        bool is_counted = r != planner->newest_running && r->newer->cohort == r->cohort;
        uint32_t size = is_counted ? 0 : count_cohort(r, r->cohort);
        if (size > *count) {
            found = r;
            *count = size;
        }
    }
    return found;
}

/* Where the goal is to move requests to the host, that makes the room for pages. */
static bool is_kept_out(const td_planner *planner, const td_sched_request *request)
{
    bool invites = planner->plan->policy.goal.choice.schedule != TD_SCHEDULE_DEVICE_ONLY;
    return planner->slots_left == 0 || (!invites && !td_has_pages_for(planner, request));
}

bool td_plan_yield(td_planner *planner)
{
    td_sched_request *waiting = planner->summary.first_waiting;
    if (!waiting || !is_kept_out(planner, waiting))
        return false;
    uint32_t size;
    td_sched_request *yielder = newest_of_largest(planner, &size);
    if (!yielder || yielder->host_job > planner->sched->host_done)
        return false;

    /* The cohort must stay at least as large as the one that it yields to. */
    for (uint32_t others = 0; waiting && others < TD_LOOK_AHEAD; waiting = waiting->newer) {
        if (waiting->cohort == yielder->cohort)
            continue;
        others++;
        if (count_cohort(planner->newest_running, waiting->cohort) + 2 > size)
            continue;
        planner->plan->favoured = waiting;
        if (is_kept_out(planner, waiting))
            planner->plan->yielder = yielder;
        return true;
    }
    return false;
}

/* The time that a step will seldom exceed, with so many of the decodes that are ready. */
static double decodes_ns(const td_planner *planner, uint32_t rows)
{
    td_load all = planner->summary.device;
    td_step_shape shape = {.choice = {TD_SCHEDULE_DEVICE_ONLY, 1},
                           .main = {.rows = rows, .outputs = rows}};
    shape.main.attention[TD_TIER_DEVICE] =
        (td_load){.rows = rows, .tokens = all.tokens * rows / all.rows};
    return td_pace_bound_ns(planner->sched, td_step_size(planner->sched, &shape));
}

void td_ration_cohort(td_planner *planner)
{
    const td_batch_summary *summary = &planner->summary;
    const td_sched_request *waiting = summary->first_waiting;
    uint32_t all = (uint32_t)summary->device.rows, size;
    double gap_ns = (double)planner->sched->limits.max_gap_ns;
    if (gap_ns <= 0 || all <= SURE_DECODES || summary->host.rows > 0 ||
        decodes_ns(planner, all) <= gap_ns)
        return;
    const td_sched_request *newest = newest_of_largest(planner, &size);
    if (!newest)
        return;
    uint32_t others = planner->running - size;
    bool another_starts =
        waiting && waiting->cohort != newest->cohort && !is_kept_out(planner, waiting);
    if (others == 0 && !another_starts)
        return;

    /* It keeps at least as many rows as the others have. Prompts need some of the gap too. */
    double longest_ns = another_starts || summary->prefill_rows ? gap_ns / 2 : gap_ns;
    uint32_t rows = size, least = TD_MAX(others, SURE_DECODES);
    while (rows > least && decodes_ns(planner, others + rows) > longest_ns)
        rows = td_fewer_rows(rows);
    planner->rationed = newest->cohort;
    planner->ration = TD_MAX(rows, least);
}
