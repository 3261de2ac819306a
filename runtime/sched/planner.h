/* A plan being made. plan.c calls on the files named below in turn, and each decides one thing.
 * They read the scheduler, and write only to the planner and its plan. */
#ifndef TD_SCHED_PLANNER_H
#define TD_SCHED_PLANNER_H

#include "sched/policy/forecast.h"
#include "sched/queue.h"

/* Fewer ended requests than this say nothing about lengths. */
#define TD_ENOUGH_HISTORY 4

/* The running requests, summed once for all the decisions.
 *
 * A request's pages are normally all in one pool. A *resident* is one whose new pages go to the
 * device. An *oversized* request alone outgrows the device pool, and so straddles both, unless it
 * has moved to the host whole. */
typedef struct td_batch_summary {
    td_sched_request *first_waiting;
    td_sched_request *oldest_on_host; /* the oldest decode there that is not oversized */
    uint32_t residents;
    uint32_t on_host; /* requests whose new pages go to the host, oversized ones aside */
    uint32_t oversized;
    uint32_t in_transit;               /* requests with pages outside their home pool */
    uint32_t owed[TD_MAX_GROUPS];      /* device pages that the residents need to go on */
    uint32_t returning[TD_MAX_GROUPS]; /* the part of `owed` that is for pages now on the host */
    uint32_t least_oversized;          /* no request with fewer tokens issued is oversized */
    uint32_t prefill_rows;             /* that running requests have ready */
    uint32_t prefill_position;         /* of the first of those rows */
    bool awaits_snapshot; /* a waiting request needs one that a running one will leave */

    /* What the decodes that are ready attend to. */
    td_load device;
    td_load host;   /* of requests that are all on the host, and so can be visitors */
    td_load pinned; /* the host pages of oversized requests, which must be main rows */

    uint32_t parked; /* of the requests in `host`, those that are halfway through a token */
    uint64_t longest_wait_ns; /* of any of those in `host`, since its latest token */
    uint32_t side_stage; /* the next stage, from the policy's on, that some visitor waits for */

    /* For a mean request: sums over `count` requests, which are the running ones and the first that
     * waits, less any that is oversized. */
    double count, tokens, pages[TD_MAX_GROUPS], prompt_tokens, output_tokens;
} td_batch_summary;

typedef struct td_planner {
    const td_sched *sched;
    td_plan *plan;
    td_batch_summary summary;

    /* What the plan has not used yet. */
    uint32_t free[TD_POOL_GROUPS][TD_TIERS]; /* pages and states, idle ones included */
    uint32_t rows_left, slots_left, moves_left;
    uint64_t attended_left;

    uint32_t running;                 /* requests that were running, less those preempted */
    td_sched_request *newest_running; /* of those */

    /* Set by td_choose(). */
    double gap_ns;     /* the token gap that AUTO keeps to; 0: any */
    bool spills;       /* overflow goes to the host, and is not preempted */
    bool rests;        /* requests on the host start no token in this step */
    double side_share; /* see td_forecast_side_share() */

    /* Set by td_plan_moves(). */
    bool only_moves;       /* a reply has waited so long for its move that all else waits for it */
    bool sends_prompts_on; /* prompts that end now are likely to be sent to the host next */
    bool admits;           /* false while device room is kept for a running request */
    bool saves_idle;       /* idle pages or a snapshot go to the host, and none counts as free */
    uint32_t mover_count;
    const td_sched_request *movers[TD_MAX_MOVERS]; /* they move whole, and get no entry */

    td_load visitors;    /* of those that have an entry so far */
    bool has_prefill;    /* so far */
    bool holds_up_reply; /* a request that has begun its reply rests or moves */

    uint32_t ration;
    uint64_t rationed; /* a cohort that gets only `ration` more decodes; 0: none */

    /* A chunk that would start in legs, in place of this plan, and the prompt that it passes. Both
     * are without a request if there is none. */
    td_entry first_leg;
    td_sched_request *first_leg_passes;
} td_planner;

static inline void td_planner_take(td_planner *planner, uint32_t group, td_tier tier,
                                   uint32_t pages)
{
    planner->free[group][tier] -= pages;
    planner->plan->takes[group][tier] += pages;
}

static inline bool td_is_moving(const td_planner *planner, const td_sched_request *request)
{
    for (uint32_t i = 0; i < planner->mover_count; i++) {
        if (planner->movers[i] == request)
            return true;
    }
    return false;
}

/* The fetch holds most of its pages, so nobody need make room for them again. */
static inline bool td_is_fetching(const td_sched *sched, const td_sched_request *request)
{
    return request == sched->fetching && td_awaits_fetch(request);
}

/* It is running, and all of its text but the last token has been issued, or was and is rewound. */
static inline bool td_is_decode(const td_sched_request *request)
{
    return request->state == TD_REQUEST_RUNNING && td_request_ready(request) > 0 &&
           request->issued + request->drafts.rewound + 1 == request->known + request->promised;
}

/* policy/summary.c */

void td_summarise_batch(td_planner *planner);

/* The pages of a group that the request must hold at once, for the tokens that it has now. */
uint32_t td_pages_needed(const td_sched *sched, const td_sched_request *request, uint32_t group);
bool td_is_oversized(const td_sched *sched, const td_sched_request *request);
bool td_is_all_on_host(const td_sched *sched, const td_sched_request *request);
bool td_grows_on_host(const td_sched *sched, const td_sched_request *request);

/* The tokens that a row at `position` attends to, in a mean layer. */
double td_tokens_seen(const td_sched *sched, uint32_t position);

/* About how many of those that the request's next row attends to are on the host. */
double td_host_tokens_seen(const td_sched *sched, const td_sched_request *request);

/* policy/choose.c */

/* Sets the goal and the choice in the plan's policy state. */
void td_choose(td_planner *planner);

/* policy/growth.c */

/* The tokens by which the host's load will still rise, at its peak, if nobody else is admitted. */
double td_growth_ahead(const td_planner *planner);

/* policy/migrate.c */

/* Decides which requests change tier, and whether any may be admitted. */
void td_plan_moves(td_planner *planner);

/* The device pages of a group that a waiting request must find free. */
uint32_t td_pages_to_admit(const td_sched *sched, const td_sched_request *request, uint32_t group);

/* Sends an oversized request's full pages to the host, so that the next step has room for its
 * prefill from `position` on. */
void td_plan_spill(td_planner *planner, td_sched_request *oversized, uint32_t position);

/* Brings oversized requests' pages back, into the room that the plan leaves spare. */
void td_plan_refill(td_planner *planner);

/* policy/idle.c */

/* Moves idle pages, or a snapshot, to the host if the device is about to need their room. If it
 * does, the plan frees nothing idle, and `leaving` gets the device's idle pages in each group. */
void td_plan_idle_moves(td_planner *planner, uint32_t *leaving);

/* Admits a waiting request whose snapshot is on the host: this step copies that into its state. */
void td_plan_fetch(td_planner *planner, td_sched_request *request);

/* policy/turns.c */

/* The prompts that may go before the first in line, by rising length. */
typedef struct td_passers {
    td_sched_request *passed; /* the first in line; NULL if there is no prompt */
    td_sched_request *of[TD_LOOK_AHEAD];
    uint32_t count;
} td_passers;

void td_find_passers(const td_planner *planner, td_passers *out);

/* True if a cohort makes way for a waiting request. The plan then has no other work. */
bool td_plan_yield(td_planner *planner);

/* Sets the planner's `rationed` and `ration`, if a cohort's decodes would hold up others. */
void td_ration_cohort(td_planner *planner);

/* policy/chunk.c */

/* The prefill rows that the step should have, beside the decodes that are planned. */
uint32_t td_chunk_rows(const td_planner *planner);
/* The sizes that are tried for a chunk fall by a sixth. */
static inline uint32_t td_fewer_rows(uint32_t rows)
{
    return rows - TD_MAX(rows / 6, 1);
}

/* Whether the step so far has a token, or a short prompt, that further prefill would hold up. */
static inline bool td_is_awaited(const td_planner *planner)
{
    return planner->summary.device.rows + planner->summary.host.rows > 0 || planner->plan->passed ||
           planner->holds_up_reply;
}

/* Adds what the request's next `rows` would give a stage to do, on the device. */
void td_add_chunk_work(const td_sched *sched, const td_sched_request *request, uint32_t rows,
                       td_work *work);

/* As many of `rows` as the request's chunk can add to the step, and keep the others' token gap. */
uint32_t td_rows_within_gap(const td_planner *planner, const td_sched_request *request,
                            uint32_t rows);

/* policy/drafts.c */

/* Lengthens the decodes of a step that has nothing else, where drafts are predicted to pay. */
void td_plan_drafts(td_planner *planner);

/* policy/share.c */

/* Sets the `streamed_share` of the decodes that have drafts. */
void td_plan_shared_attention(td_planner *planner);

/* entry.c */

/* An entry for the request's next position, with no rows yet. */
static inline td_entry td_entry_for(td_sched_request *request)
{
    return (td_entry){.request = request,
                      .position = request->issued,
                      .resume_layer = request->resume_layer,
                      .park_layer = TD_NO_LAYER,
                      .host_job = request->host_job};
}

/* Whether one of the request's branches is at a position. */
static inline bool td_branches_at(const td_sched_request *request, uint32_t position)
{
    for (td_branch branch = 0; position > 0 && branch < TD_BRANCHES; branch++) {
        if (request->branches[branch] == position)
            return true;
    }
    return false;
}

/* Gives the entry `count` rows, and the outputs and new tokens that those positions have. */
void td_entry_set_rows(td_entry *entry, uint32_t count);

/* Picks each group's tier: `preferred`, or if that is full and `may_switch`, the other. Returns how
 * many rows then fit. */
uint32_t td_choose_tiers(const td_planner *planner, td_entry *entry, td_tier preferred,
                         bool may_switch);

/* Whether the CPU would have to attend for a chunk, whose tiers are chosen. */
bool td_chunk_needs_cpu(const td_sched *sched, const td_entry *entry);

/* Adds the work of one of a decode's rows after its first, which share that one's reading. */
void td_add_later_row(const td_sched *sched, const td_entry *entry, td_work *work);

/* Takes the entry's pages and any state, and adds it and its work to the plan. */
void td_add_entry(td_planner *planner, td_entry entry);

/* decode.c */

void td_plan_decodes(td_planner *planner);

/* prefill.c */

/* Whether the pools have the room that a waiting request needs to start. */
bool td_has_pages_for(const td_planner *planner, const td_sched_request *request);

/* Returns whether any prefill is left over that could use device pages. */
bool td_plan_prefills(td_planner *planner);

/* pause.c */

/* As many of `rows` as the request's chunk should take in legs; 0 if it should not run in legs. */
uint32_t td_rows_in_legs(const td_planner *planner, const td_sched_request *request, uint32_t rows);

/* These are for an ordinary plan: whether a leg comes before it, and how long that may take. */
bool td_leg_is_due(const td_planner *planner);
double td_leg_ns(const td_planner *planner);

/* Makes an empty plan the next leg, and returns its share of the chunk's work. */
double td_plan_leg(td_planner *planner, const td_planner *ordinary, double longest_ns);

/* plan.c */

td_step_shape td_shape_so_far(const td_planner *planner);

#endif
