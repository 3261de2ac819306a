/* A plan being made. plan.c calls on the other files, which each decide one thing. */
#ifndef TD_SCHED_PLANNER_H
#define TD_SCHED_PLANNER_H

#include "sched/policy/forecast.h"

/* Fewer ended requests than this say nothing about lengths. */
#define TD_ENOUGH_HISTORY 4

/* The running requests, summed. A *oversized* is one that alone outgrows the device pool. */
typedef struct td_batch_summary {
    td_sched_request *first_waiting;
    td_sched_request *oldest_on_host; /* that is no oversized */
    uint32_t residents;               /* that grow on the device */
    uint32_t on_host;                 /* that grow on the host, oversized aside */
    uint32_t oversized, in_transit;   /* a stray has pages away from its home */
    uint32_t owed[TD_MAX_GROUPS];     /* device pages that residents need to go on */
    uint32_t least_oversized;         /* no request with fewer tokens issued is one */
    uint32_t prefill_rows, prefill_position;

    /* Decodes that are ready: what they read on the device; on the host if they are free to be
     * visitors; and on the host otherwise. */
    td_load device, host, pinned;
    uint32_t side_stage; /* the first from the cursor on that a visitor waits for */

    /* Sums over all but the oversized, and the first that waits. */
    double count, tokens, pages[TD_MAX_GROUPS], prompt_tokens, output_tokens;
} td_batch_summary;

typedef struct td_planner {
    const td_sched *sched;
    td_plan *plan;
    td_batch_summary summary;
    uint32_t free[TD_MAX_GROUPS][TD_TIERS]; /* pages that the plan has left, idle ones included */
    uint32_t rows_left, slots_left, moves_left;
    uint64_t attended_left;
    uint32_t running;                 /* requests, after the plan's preemptions and admissions */
    td_sched_request *newest_running; /* that is not preempted */

    double gap_ns;     /* that AUTO keeps to; 0: any */
    bool spills;       /* overflow goes to the host, and is not preempted */
    bool admits;       /* false while device room is kept for a host request */
    double side_share; /* see td_forecast_side_share() */
    td_load visitors;
    const td_sched_request *movers[TD_MAX_MOVERS];
    uint32_t mover_count;
} td_planner;

/* summary.c */

void td_summarise_batch(td_planner *planner);

/* Pages that the request holds at once in a group, up to the tokens that it has now. */
uint32_t td_pages_needed(const td_sched *sched, const td_sched_request *request, uint32_t group);
bool td_is_oversized(const td_sched *sched, const td_sched_request *request);
bool td_is_all_on_host(const td_sched *sched, const td_sched_request *request);
bool td_grows_on_host(const td_sched *sched, const td_sched_request *request);

/* What a row at `position` sees in a mean layer; and of that, about how much is on the host. */
double td_tokens_seen(const td_sched *sched, uint32_t position);
double td_host_tokens_seen(const td_sched *sched, const td_sched_request *request);

static inline bool td_is_decode(const td_sched_request *request)
{
    return request->state == TD_REQUEST_RUNNING && td_request_ready(request) == 1 &&
           request->issued + 1 == request->known + request->promised;
}

/* choose.c: sets the plan's goal and choice, and gap_ns, spills and side_share. */

void td_choose(td_planner *planner);

/* growth.c: host tokens still to come, at the peak, if nobody else is admitted. */

double td_growth_ahead(const td_planner *planner);

/* migrate.c */

/* Decides which requests change tier, and whether any may be admitted. */
void td_plan_moves(td_planner *planner);

/* Device pages that a waiting request must find free in a group. */
uint32_t td_pages_to_admit(const td_sched *sched, const td_sched_request *request, uint32_t group);

/* Sends a oversized's full pages to the host, so that the next step has room for its prefill from
 * `position` on. */
void td_plan_spill(td_planner *planner, td_sched_request *oversized, uint32_t position);

/* Brings oversized' pages back into the room that the plan leaves spare. */
void td_plan_refill(td_planner *planner);

static inline void td_planner_take(td_planner *planner, uint32_t group, td_tier tier,
                                   uint32_t pages)
{
    planner->free[group][tier] -= pages;
    planner->plan->takes[group][tier] += pages;
}

/* idle.c: moves idle pages to the host if the device is about to need their room. If it does, the
 * plan gives up no idle page, and `coming` gets how many there are on the device. */

void td_plan_idle_moves(td_planner *planner, uint32_t *coming);

/* The request rests in this step. */
static inline bool td_is_moving(const td_planner *planner, const td_sched_request *request)
{
    for (uint32_t i = 0; i < planner->mover_count; i++) {
        if (planner->movers[i] == request)
            return true;
    }
    return false;
}

/* entry.c */

static inline td_entry td_entry_for(td_sched_request *request)
{
    return (td_entry){.request = request,
                      .position = request->issued,
                      .resume_layer = request->resume_layer,
                      .park_layer = TD_NO_LAYER,
                      .host_job = request->host_job};
}

/* Picks each group's tier: `preferred`, or if that is full and `may_switch`, the other. Returns how
 * many tokens then fit. */
uint32_t td_choose_tiers(const td_planner *planner, td_entry *entry, td_tier preferred,
                         bool may_switch);
void td_add_entry(td_planner *planner, td_entry entry);

/* decode.c and prefill.c. The second returns whether any is left that could use device pages. */

void td_plan_decodes(td_planner *planner);
bool td_plan_prefills(td_planner *planner);

/* chunk.c: the prefill rows that the step should have, beside the decodes already planned. */

uint32_t td_chunk_rows(const td_planner *planner);

/* plan.c: the step as planned so far. */

td_step_shape td_shape_so_far(const td_planner *planner);

#endif
