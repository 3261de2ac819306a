/* The scheduler: which tokens each step computes, and where their pages are. It is pure: no clock,
 * thread, device or text. td_sched_plan() changes nothing; td_sched_commit() takes the plan's
 * pages; td_sched_apply() is told what happened.
 *
 * After every call, each page is free or held, and none that a step in flight uses is free. */
#ifndef TD_SCHED_SCHED_H
#define TD_SCHED_SCHED_H

#include "kv/prefix.h"
#include "sched/costs.h"
#include "sched/schedule.h"

#define TD_NO_LAYER UINT32_MAX
#define TD_MAX_STEPS_IN_FLIGHT 2U

/* Whole requests that may be on their way to the other tier in one step. */
#define TD_MAX_MOVERS 32U

/* Tokens that a request computes after pages came back from the host, before any may go there
 * again; and on the host, before it takes device room from a request that waits. Without a wait,
 * pages would go back and forth; without an end to it, a long request would keep new ones out. */
#define TD_SETTLE_TOKENS 64U

typedef enum td_request_state {
    TD_REQUEST_WAITING,
    TD_REQUEST_RUNNING,
    TD_REQUEST_ENDING, /* ended, but a step in flight or the CPU still uses its pages */
    TD_REQUEST_GONE,   /* the owner may free it */
} td_request_state;

/* The owner allocates it zeroed and sets the fields before `state`. If it starts with shared pages,
 * the owner also sets `computed` to the tokens that they hold. */
typedef struct td_sched_request {
    td_kv_sequence kv;
    uint32_t known;       /* tokens whose ids the host has */
    uint32_t limit;       /* positions to compute, which the pools can hold; then it idles */
    bool samples_on_host; /* so its next step cannot be planned before this one ends */

    /* For sharing a prefix with other requests, running or ended. NULL: it neither takes nor gives.
     * The ids are read until TD_EVENT_ENDED has been applied. */
    const int32_t *tokens;
    uint32_t
        reuse_limit;  /* the most tokens to take; the scheduler clears it once that is settled */
    uint32_t variant; /* see td_text */

    td_request_state state;
    uint32_t promised; /* tokens that steps in flight will sample */
    uint32_t computed; /* positions whose KV is complete */
    uint32_t issued;   /* those, and the ones in flight */
    uint32_t uses;     /* by entries and moves in flight */
    uint32_t slot;     /* while running: the place of its sampled token and its parked residual */
    uint32_t resume_layer; /* where its next token is parked, or TD_NO_LAYER */
    float parked_tokens;   /* that it attends to, in a mean layer */
    uint64_t host_job;     /* the serial of its latest host attention as a visitor */

    td_tier home;        /* where its pages are, or are going */
    uint32_t moved_at;   /* `computed` when pages last moved there, or 0 */
    uint32_t prompt;     /* `known` when it arrived */
    uint32_t reused;     /* tokens that it has taken from others while it waits */
    uint64_t matched_at; /* `prefix_version` when it last looked */
    struct td_sched_request *older, *newer;
} td_sched_request;

/* A request's rows in a step. They enter at the embedding and leave at the end, except that a
 * visitor, one row whose pages are all on the host, may stop at a layer's attention and resume
 * there.
 *
 * The plan says where a visitor should park. Whoever runs it writes down where it did, and the host
 * attention that it then waits for: under `overlap`, one whose CPU was late stays where it was. */
typedef struct td_entry {
    td_sched_request *request;
    uint32_t position, count;
    uint32_t resume_layer, park_layer;
    uint64_t host_job;
    float tokens; /* that a visitor attends to, in a mean layer */
    bool is_decode, is_visitor;
    bool streams;                 /* prefill on the device, which reads host pages through a ring */
    bool reaches_end;             /* of the tokens there are, so its last row gives the next one */
    uint8_t tiers[TD_MAX_GROUPS]; /* td_tier of its new pages */
} td_entry;

static inline bool td_entry_samples(const td_entry *entry)
{
    return entry->reaches_end && entry->park_layer == TD_NO_LAYER;
}

typedef struct td_migration {
    td_sched_request *request; /* whose page it is; or NULL, and it is this prefix's */
    td_prefix *prefix;
    td_page_move move; /* the page numbers are filled by commit */
    bool is_whole;     /* all the request's pages follow, and it rests meanwhile */
} td_migration;

/* Attention in a mean layer. */
typedef struct td_load {
    double rows, tokens; /* of decodes */
    double pairs;        /* of a prefill row and a token that it sees */
} td_load;

/* What the main rows, those that are not visitors, give each stage to do. */
typedef struct td_work {
    uint32_t rows, samples;
    td_load attention[TD_TIERS];
    double streamed_pages;
} td_work;

/* A way to run a step. */
typedef struct td_choice {
    td_schedule schedule; /* neither AUTO nor APEX */
    uint32_t stride;      /* the K of STRIDE, at most the layers; else 1 */
} td_choice;

/* The steady state that admission steers towards. */
typedef struct td_goal {
    td_choice choice;
    double host_tokens;  /* to have on the host, in a mean layer */
    double prefill_rows; /* in a mean step */
    double step_ns;      /* 0 without costs */
} td_goal;

/* What one plan leaves for the next to know. */
typedef struct td_policy_state {
    td_goal goal;
    td_choice choice;    /* the latest for host rows */
    uint32_t side_stage; /* where the visitors' own cursor is */
    uint32_t chunk_rows; /* the latest allowance for prefill */
    bool is_inviting;    /* requests have left the device for one that still waits */
} td_policy_state;

typedef struct td_plan {
    td_schedule schedule; /* neither AUTO nor APEX */
    bool is_whole;        /* the host attends to none of its rows */
    uint32_t stride;      /* under STRIDE, the K that it stands for; else 1 */

    /* Unless each visitor rides with the main rows for one stage, all go together through the
     * stages [side_first, side_end), each from where it was parked. */
    bool visitors_ride;
    uint32_t side_first, side_end;

    td_policy_state policy;
    td_work main;
    td_estimate predicted; /* zero without costs */
    uint64_t predicted_ns;
    uint64_t started_ns, actual_ns; /* filled by whoever runs it */
    double decode_reads[TD_TIERS];  /* so is this: KV of one token in one layer */

    uint32_t preemptions; /* the newest running requests give up their pages and wait again */
    bool drops_prefixes;  /* waiting requests give up the shared pages that they arrived with */
    uint32_t takes[TD_MAX_GROUPS][TD_TIERS]; /* pages, for which idle ones may be given up */
    td_entry *entries;
    uint32_t entry_count;

    /* Pages that change tier beside the step. Either their request has no entry, or they are full
     * and the step reads them in their old place. */
    td_migration *migrations;
    uint32_t migration_count;

    /* Host requests that rest from now on, until there is time to move them to the device. */
    td_sched_request *called[TD_MAX_MOVERS];
    uint32_t called_count;

    /* Filled by commit: shared pages to copy, within their tier, before the step writes to them. */
    td_page_move *copies;
    uint32_t copy_count;
} td_plan;

/* `schedule`, `stride` and `max_gap_ns` may change between any two calls. A stage has at most
 * max_rows rows, visitors included, but a step may have max_running more. */
typedef struct td_sched_limits {
    td_schedule schedule;
    uint32_t max_running;
    uint32_t max_rows;       /* in a stage */
    uint64_t max_attended;   /* rows x context of a step's prefill, which bounds its duration */
    uint32_t max_migrations; /* in a step */

    uint32_t stride;     /* the K of TD_SCHEDULE_STRIDE */
    uint64_t max_gap_ns; /* between a request's tokens, for TD_SCHEDULE_AUTO; 0: any */
    uint32_t layer_count;
    uint32_t group_layers[TD_MAX_GROUPS]; /* how many each group has; all 0: the same */
    bool streams_prefill;                 /* the machine has a ring for td_entry.streams */
    bool never_plans_ahead;               /* the machine cannot queue a step behind another */
    uint32_t max_kept; /* ended requests whose pages stay for reuse, while there is room */

    /* Copied. Without them a named schedule puts all overflow on the host, AUTO only what outgrows
     * the device, and APEX is OVERLAP. */
    const td_costs *costs;
} td_sched_limits;

/* Sums over the requests that have ended, in which older ones fade. */
typedef struct td_history {
    double requests, prompt_tokens, output_tokens;
} td_history;

typedef struct td_sched {
    td_sched_limits limits;
    td_kv kv;
    td_cost_model costs;
    bool has_costs;
    double group_shares[TD_MAX_GROUPS]; /* of the layers */

    td_sched_request *oldest, *newest; /* the running ones come first */
    td_sched_request *draining;        /* ENDING, and only the CPU still uses them */
    uint32_t waiting_count;
    uint32_t *free_slots, free_slot_count;
    uint32_t steps_in_flight;
    uint64_t host_done; /* the serial of the latest host attention known to be complete */
    bool must_drain;    /* the next plan depends on how the step in flight ends */
    td_policy_state policy;
    td_history history;

    td_prefix_index prefixes;
    uint64_t prefix_version; /* rises when there may be more to share */
    uint64_t reused_tokens;  /* by all requests admitted so far */
} td_sched;

typedef enum td_event_kind {
    TD_EVENT_ARRIVED,
    TD_EVENT_ENDED,     /* finished or cancelled */
    TD_EVENT_STEP_DONE, /* the oldest in flight; the owner then stores the sampled tokens */
    TD_EVENT_HOST_DONE, /* host attention, up to the serial `host_job` */
} td_event_kind;

typedef struct td_event {
    td_event_kind kind;
    td_sched_request *request;
    const td_plan *step;
    uint64_t host_job;
} td_event;

/* The init functions return false if memory runs out; destroy the object all the same. */
bool td_sched_init(td_sched *sched, const td_sched_limits *limits, const td_kv_group *groups,
                   uint32_t group_count);
void td_sched_destroy(td_sched *sched);
bool td_plan_init(td_plan *plan, const td_sched *sched);
void td_plan_destroy(td_plan *plan);

/* False if there is nothing to do until the next event. */
bool td_sched_plan(const td_sched *sched, td_plan *plan);

/* The plan becomes a step in flight, and must stay as it is until TD_EVENT_STEP_DONE. */
void td_sched_commit(td_sched *sched, td_plan *plan);
void td_sched_apply(td_sched *sched, td_event event);

/* The stage that a row parked at this layer enters next. Stage s ends with layer s's QKV. */
static inline uint32_t td_stage_after(uint32_t resume_layer)
{
    return resume_layer == TD_NO_LAYER ? 0 : resume_layer + 1;
}

/* Tokens that it could compute now. */
static inline uint32_t td_request_ready(const td_sched_request *request)
{
    return TD_MIN(request->known + request->promised, request->limit) - request->issued;
}

#endif
