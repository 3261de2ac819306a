/* The scheduler: which tokens each step computes, and where their KV pages are. It is pure: it has
 * no clock, thread, device or text, so the engine and the simulator run the same code.
 *
 * Its owner goes round three calls:
 *
 *   td_sched_plan()    decides the next step, and changes nothing
 *   td_sched_commit()  takes the plan's pages and slots; the plan is now a step in flight
 *   td_sched_apply()   is told what happened: an arrival, an end, or work that is done
 *
 * A step can be planned while the one before it runs, so each request counts its positions four
 * ways:
 *
 *   0 ............ computed ............ issued ............ known + promised
 *     KV is complete        in a step in flight     ready for the next plan
 *
 * `known` tokens are on the host. `promised` ones are being drawn by a step in flight, and the next
 * step reads them on the device.
 *
 * Under LongRoPE the KV of every position depends on whether the whole text is *long*, which is
 * longer than the model's original context. A request that has *outgrown* its short pages gives
 * them up, and is admitted again to compute long ones. The two kinds are never shared.
 *
 * The scheduler sees only attention layers: "layer" here means one of those, and a *stage* is all
 * the work between two of them. plan.c has the order of its decisions, policy/choose.c how `auto`
 * chooses a schedule, and order.h how a plan is run. Recurrent layers lie within stages, and show
 * only as the states that requests hold (states.h). docs/glossary.md has the terms.
 *
 * After every call, each page is free or held, and none that a step in flight uses is free. */
#ifndef TD_SCHED_SCHED_H
#define TD_SCHED_SCHED_H

#include "kv/prefix.h"
#include "sched/costs.h"
#include "sched/drafts.h"
#include "sched/schedule.h"

#define TD_NO_LAYER UINT32_MAX
#define TD_MAX_STEPS_IN_FLIGHT 2U

/* Whole requests that may be on their way to the other tier in one step. */
#define TD_MAX_MOVERS 32U

/* A request that has moved *settles* for this many tokens. One that came back to the device may not
 * leave again meanwhile, and one that went to the host takes no device room from a waiting request.
 * Without the wait, pages would go back and forth; without an end to it, a long request would keep
 * new ones out. */
#define TD_SETTLE_TOKENS 64U

typedef enum td_request_state {
    TD_REQUEST_WAITING,
    TD_REQUEST_RUNNING,
    TD_REQUEST_ENDING, /* ended, but a step in flight or the CPU still uses its pages */
    TD_REQUEST_GONE,   /* the owner may free it */
} td_request_state;

/* The places in a prompt where a later request is likely to branch off. A model that forgets can
 * resume only where a snapshot was taken, so these get one; reuse.c finds them. */
typedef enum td_branch {
    TD_BRANCH_TOLD,    /* its owner expects one there: td_sched_request.shared_start */
    TD_BRANCH_SEEN,    /* it parts from an earlier text there, as after a system prompt */
    TD_BRANCH_AWAITED, /* a later request parts from it there, and waits for the snapshot */
    TD_BRANCH_TURN,    /* shortly before its end, where the next turn of a conversation will */
    TD_BRANCHES,
} td_branch;

/* The snapshots that a request usually leaves: a shared start, its prompt's and its reply's. */
#define TD_SNAPSHOTS_PER_REQUEST 3U

/* The owner allocates it zeroed and sets the fields before `state`. If `kv` starts with pages, the
 * owner also sets `computed` to the tokens that they hold, and shares none that is not full. */
typedef struct td_sched_request {
    struct td_sequence *sequence; /* for the executor; the scheduler does not look at it */
    td_kv_sequence kv;
    uint32_t known;       /* tokens whose ids the host has */
    uint32_t limit;       /* the most positions to compute; the pools can hold them */
    bool samples_on_host; /* so its next step cannot be planned before this one ends */

    /* Its tokens are drawn with a mask or edits that the host makes from the token before. The
     * device does that in a step that `draws_late`; in any other, the host samples. */
    bool is_steered;

    /* Positions just before the prompt's last whose logits are wanted, to score the prompt. The
     * scheduler counts it down, so each is given once, even if the request is preempted. */
    uint32_t scores_left;

    /* The key for sharing a prefix with other requests, running or ended (kv/prefix.h). Without
     * `tokens` it neither takes nor gives. Both are read until TD_EVENT_ENDED has been applied. */
    const int32_t *tokens;
    const char *salt;

    uint64_t cohort; /* requests with the same one take their turns as one (queue.h); 0: none */
    uint32_t shared_start; /* tokens that later requests are expected to start with too, or 0 */
    uint32_t fetchable;    /* tokens of its prompt that the owner can fetch (fetch.h), or 0 */

    td_request_state state;
    uint32_t prompt;   /* `known` when it arrived */
    uint32_t promised; /* tokens that steps in flight will draw */
    uint32_t computed; /* positions whose KV is complete */
    uint32_t issued;   /* positions that are computed, or in a step in flight */
    uint32_t uses;     /* entries and page moves in flight that name it */
    uint32_t slot;     /* while it runs: where the device keeps its latest token and parked row */
    bool is_long;      /* the kind of its pages, and so of its rows' angles */

    td_request_drafts drafts;

    /* As a visitor (see td_entry). */
    uint32_t resume_layer; /* the layer at which its row is parked, or TD_NO_LAYER */
    float parked_tokens;   /* the tokens that this row attends to, in a mean layer */
    uint64_t host_job;     /* the serial of the CPU's latest job for it */

    td_tier home;      /* the pool that its pages are in, or are going to */
    uint32_t moved_at; /* `computed` when it began to settle there, or 0 */

    uint64_t token_at_ns; /* td_record.busy_ns when its latest token was drawn */

    uint32_t reused;      /* tokens that it has taken from other requests */
    bool has_restarted;   /* it lost its pages for lack of room, and takes no prefix again */
    bool defers_prefix;   /* it has one to take once there is room, and does not start before */
    uint64_t matched_at;  /* td_sched.prefix_version when it last looked for a prefix */
    uint64_t compared_at; /* the same for branches, while it is just behind those next in line */
    uint32_t branches[TD_BRANCHES]; /* page boundaries that it has yet to pass, or 0 */

    /* Its latest rows start from the state `origin`, and leave theirs in `kv.state`. */
    td_state origin;
    td_state rolling; /* a snapshot from its latest page boundary, for when it ends */

    uint64_t place;       /* in the queue's rounds */
    uint32_t passed_rows; /* that shorter prompts have had before it, less its own since */

    /* The owner may set this to `known`, and so take back the rows from there on (rewind.h). */
    uint32_t rewinds_to;
    td_state bookmark; /* the snapshot from that position, once it has been passed */

    struct td_sched_request *older, *newer;
} td_sched_request;

/* A request's share of a step: `count` rows, for consecutive positions, of which the last
 * `output_count` give an *output*, a row of logits. The last `new_tokens` outputs each draw a token
 * that extends the text. Outputs before those score tokens that are known already.
 *
 *                                 rows   outputs   new tokens
 *   a decode                       1        1          1
 *   a decode with d drafts       1 + d    1 + d      1 + d, of which it keeps 1 or more
 *   a prompt's last chunk          n        1          1
 *   an earlier chunk               n        0          0
 *   a chunk that is scored         n        n          0, or 1 for the last
 *
 * *Main* rows go through every stage of the step together. A decode whose pages are all on the host
 * can be a *visitor* instead. It goes through some stages, and may then *park* at a layer: the CPU
 * attends for it, and a later step takes it up from there.
 *
 * The plan says where a visitor should park. Whoever runs the plan corrects that with
 * td_entry_park(), since under `overlap` a visitor whose CPU was late stays where it was.
 *
 * A long chunk can go through the stages in *legs*, each of which is alone in a whole step
 * (pause.c). A leg takes the stages after `resume_layer`, up to and with `park_layer`'s
 * attention. */
typedef struct td_entry {
    td_sched_request *request;
    uint32_t position, count;
    uint32_t output_count, new_tokens;
    bool is_decode;
    bool streams;                 /* prefill on the device, which reads host pages through a ring */
    uint8_t tiers[TD_MAX_GROUPS]; /* the td_tier of its new pages in each group */

    uint32_t draft_count; /* its last rows are for drafts (verify.h) */
    float streamed_share; /* of its host pages, those that the device reads (policy/share.c) */
    bool orders_drafts;   /* the drafter is to write those, before the step begins */

    bool takes_state; /* it writes a fresh one, and leaves the one that it starts from as it is */
    td_state origin;  /* commit fills in these two, from the request */
    uint32_t state_number;

    bool is_visitor, is_leg;
    uint32_t resume_layer, park_layer; /* TD_NO_LAYER: from the embedding; to the end */
    uint64_t host_job;                 /* that it waits for once it is parked */
    float tokens;                      /* that it attends to, in a mean layer */
} td_entry;

/* A row that parks has given no output yet. */
static inline void td_entry_park(td_entry *entry, uint32_t layer)
{
    entry->park_layer = layer;
    entry->output_count = entry->new_tokens = 0;
}

/* An entry's part in the search for the best number of drafts (policy/drafts.c). */
typedef struct td_draft_search {
    uint32_t count, most;
    bool is_ordered;
    double chance; /* of each draft that is ordered */
    double reach;  /* of its latest draft */
} td_draft_search;

/* One page that changes tier, or a snapshot: at most one of those each way in a step. */
typedef struct td_migration {
    td_sched_request *request; /* whose page it is; NULL if it is `prefix`'s */
    td_prefix *prefix;
    td_page_move move; /* commit fills in the page numbers */
    bool is_whole;     /* all the request's pages follow, and it has no entry meanwhile */
} td_migration;

/* An amount of attention, in a mean layer. */
typedef struct td_load {
    double rows;   /* decodes */
    double tokens; /* that those decodes attend to, summed */
    double pairs;  /* of a prefill row and a token that it attends to */
    double reread; /* on the host: of a decode's later row and a token that its first reads */
} td_load;

/* What the main rows give each stage to do. */
typedef struct td_work {
    uint32_t rows;
    uint32_t outputs; /* of the whole step, the visitors' included */
    td_load attention[TD_TIERS];
    double streamed_pages; /* host pages that the device reads, in a mean layer */
} td_work;

/* A way to run a step. */
typedef struct td_choice {
    td_schedule schedule; /* neither AUTO nor APEX */
    uint32_t stride;      /* the K of STRIDE, at most the layers; 1 for the other schedules */
} td_choice;

/* The steady state that admission and migration steer towards. */
typedef struct td_goal {
    td_choice choice;
    double host_tokens;  /* to have on the host, in a mean layer */
    double prefill_rows; /* in a mean step */
    double step_ns;      /* 0 without costs */
} td_goal;

/* The time that the device alone, with a full pool, would need for a piece of work. */
typedef struct td_worth {
    double context_token_ns; /* a generated token takes this for each token that it attends to */
    double prefill_row_ns;   /* less its attention */
} td_worth;

/* What one plan leaves for the next to know. */
typedef struct td_policy_state {
    td_goal goal;
    td_choice challenger;     /* the latest candidate that the goal was held against */
    uint32_t steps_to_review; /* of the goal */
    td_choice choice;         /* for the rows that are on the host now */
    uint32_t side_stage;      /* under STRIDE, the stage that the visitors go through next */
    uint32_t chunk_rows;      /* the latest allowance of rows for prefill */
    bool is_inviting; /* requests have left the device to make room for one that still waits */

    /* What AUTO holds the step to once it is done (policy/record.h). */
    bool uses_host;
    double gap_ns; /* 0: any */
    td_worth worth;
} td_policy_state;

/* What was measured while a plan ran. */
typedef struct td_step_result {
    uint64_t started_ns, duration_ns;
    uint64_t idle_ns, drafting_ns; /* between the end of the step before and its start */
    double kv_reads[TD_TIERS];     /* by decode attention; a read is one token's KV in one layer */
} td_step_result;

typedef struct td_plan {
    td_schedule schedule; /* neither AUTO nor APEX */
    uint32_t stride;      /* as in td_choice */
    bool is_whole;        /* the CPU attends to none of its rows, so it need not be cut up */

    /* Commit sets this. The tokens of its steered requests are drawn only once the owner has those
     * of the step before, and before the next step begins. So steps are queued ahead all the same.
     */
    bool draws_late;

    /* Visitors that *ride* each join the main rows for one stage. Otherwise they go together, as a
     * *side* batch, through the stages [side_first, side_end), each from where it was parked. */
    bool visitors_ride;
    uint32_t side_first, side_end;

    td_entry *entries;
    uint32_t entry_count;
    td_work main;
    td_step_drafts drafts;
    td_draft_search *searches; /* working memory, by entry */

    /* Pages that change tier beside the step. Either their request has no entry, or they are full
     * and the step reads them in their old place. */
    td_migration *migrations;
    uint32_t migration_count;

    /* Host requests that get no entry from now on, until there is time to move them to
     * the device. */
    td_sched_request *recalled[TD_MAX_MOVERS];
    uint32_t recalled_count;

    /* The exceptions to the queue's order (policy/turns.c). Each may be NULL. */
    td_sched_request *favoured; /* it goes to the front of those that wait */
    td_sched_request *yielder;  /* it stops running, and waits again */
    td_sched_request *passed;   /* shorter prompts go before it, which counts as `passed_rows` */
    uint32_t passed_rows;

    uint32_t preemptions;   /* so many of the newest running requests lose their pages, and wait */
    bool drops_prefixes;    /* waiting requests give up the shared pages that they have taken */
    bool restarts_outgrown; /* requests that have outgrown their pages lose them, and wait */
    uint32_t takes[TD_POOL_GROUPS][TD_TIERS]; /* new pages; commit frees idle ones to have them */

    td_policy_state policy;
    td_estimate predicted; /* zero without costs */
    uint64_t predicted_ns;
    double size;           /* as policy/pace.h counts it; 0 unless the gap had a say in it */
    td_step_result result; /* filled by whoever runs it */
} td_plan;

/* `schedule`, `stride` and `max_gap_ns` may change between any two calls. */
typedef struct td_sched_limits {
    td_schedule schedule;
    uint32_t max_running;
    uint32_t max_rows;       /* in a stage, visitors included; a step may have max_running more */
    uint64_t max_attended;   /* rows x context that a layer's prefill may have on the device */
    uint32_t max_migrations; /* pages in a step */

    uint32_t stride;        /* the K of TD_SCHEDULE_STRIDE */
    uint64_t max_gap_ns;    /* between a request's tokens; 0: any */
    uint32_t layer_count;   /* attention layers */
    uint32_t short_context; /* a text of more tokens is long; 0: none is */
    bool streams_prefill;   /* the machine has a ring for td_entry.streams */
    bool never_plans_ahead; /* the machine cannot queue a step behind another */

    uint64_t max_index_bytes; /* for the tokens and tables of kept prefixes; 0: nothing is reused */

    /* Attending to this many tokens takes a row as many multiply-adds as its matrices do. */
    double tokens_per_row;

    uint32_t max_outputs; /* of a step with drafts; 0: no step has any */
    bool verifies_all;    /* for tests: every draft that there is room for, whatever it costs */

    /* For chunks that pause: the most rows that a step may have between two legs, which is 0 if the
     * machine cannot run legs; and the stages that rows without an output go through. */
    uint32_t pause_rows, pause_stages;
    uint32_t stream_rows; /* a step of so many brings weights over the bus; 0: none does */

    /* For recurrent layers. The host's states are only for snapshots. */
    uint32_t states[TD_TIERS];
    uint64_t state_bytes; /* of one, over all the layers */

    /* Copied; may be NULL. Without costs a named schedule puts all overflow on the host, AUTO only
     * what it would otherwise preempt or refuse, and APEX is OVERLAP. */
    const td_costs *costs;
} td_sched_limits;

/* Sums over the requests that have ended, in which older ones fade. */
typedef struct td_history {
    double requests, prompt_tokens, output_tokens;
} td_history;

/* The time of recent steps with prefill over their size (policy/pace.h); zero before the first. */
typedef struct td_pace {
    double mean, deviation;
    uint64_t latest_ns; /* that any step took */
    double reading_ns;  /* that a drafter takes for each row of a prompt, after the step */
} td_pace;

/* The chunk that is between two of its legs, if `entry` has a request. */
typedef struct td_pause {
    td_entry entry; /* for the next leg, but for where that ends */
    td_work work;   /* of the whole chunk */
    bool had_turn;  /* the latest step was a leg, of this chunk or of the one before */
} td_pause;

/* How steps have turned out (policy/record.h). */
typedef struct td_record {
    uint64_t busy_ns;   /* the time of all steps so far */
    double late_credit; /* tokens that may still be late; negative if too many were */
    double saved_ns;    /* by using the host; negative if it has cost time */
    bool is_losing;     /* that debt has passed the stake, and is not paid off yet */
    double late_joins;  /* the share of recent moves to the host that interrupted a reply */
} td_record;

typedef struct td_sched {
    td_sched_limits limits;
    td_kv kv;
    td_cost_model costs;
    bool has_costs;
    td_pace pace;

    /* Each group's share of a token's KV bytes. A *mean layer* weighs the groups by these. That of
     * TD_STATE_GROUP is a state's size on the same scale. */
    double group_shares[TD_POOL_GROUPS];

    /* The running requests, and then those that wait, in the order of queue.h. */
    td_sched_request *oldest, *newest;
    uint64_t round;             /* the latest that has been admitted */
    td_sched_request *draining; /* a list of ENDING requests that only the CPU still uses */
    uint32_t waiting_count;
    uint32_t *free_slots, free_slot_count;
    uint32_t steps_in_flight;
    uint64_t host_done; /* the serial of the latest CPU job known to be complete */
    bool must_drain;    /* the next plan depends on how the step in flight ends */
    td_policy_state policy;
    td_history history;
    td_pause pause;
    td_sched_drafts drafts;
    td_record record;

    td_prefix_index prefixes;
    uint64_t prefix_version; /* rises when there may be more to share */
    uint64_t reused_tokens;  /* by all requests admitted so far */

    td_sched_request *fetching; /* NULL, or the waiting request whose fetch has begun (fetch.h) */
} td_sched;

typedef enum td_event_kind {
    TD_EVENT_ARRIVED,
    TD_EVENT_ENDED,     /* finished or cancelled */
    TD_EVENT_STEP_DONE, /* the oldest in flight; the owner then stores the entries' new tokens */
    TD_EVENT_HOST_DONE, /* the CPU's jobs, up to the serial `host_job` */

    /* So many of an entry's drafts were `accepted`. It is due for each entry with drafts whose
     * request is still running: after TD_EVENT_STEP_DONE, and before the next plan. */
    TD_EVENT_VERIFIED,
} td_event_kind;

typedef struct td_event {
    td_event_kind kind;
    td_sched_request *request;
    const td_plan *step;
    uint64_t host_job;
    const td_entry *entry;
    uint32_t accepted;
} td_event;

/* The init functions return false if memory runs out; destroy the object all the same. */
bool td_sched_init(td_sched *sched, const td_sched_limits *limits, const td_kv_group *groups,
                   uint32_t group_count);
void td_sched_destroy(td_sched *sched);
bool td_plan_init(td_plan *plan, const td_sched *sched);
void td_plan_destroy(td_plan *plan);

/* False if there is nothing to do until the next event. */
bool td_sched_plan(const td_sched *sched, td_plan *plan);

/* The plan becomes a step in flight, and must stay where it is until TD_EVENT_STEP_DONE. */
void td_sched_commit(td_sched *sched, td_plan *plan);
void td_sched_apply(td_sched *sched, td_event event);

/* The requests that have a slot, which one that is ending still does. */
static inline uint32_t td_sched_running(const td_sched *sched)
{
    return sched->limits.max_running - sched->free_slot_count;
}

/* The stage that a row parked at this layer enters next. Stage s ends with layer s's QKV. */
static inline uint32_t td_stage_after(uint32_t resume_layer)
{
    return resume_layer == TD_NO_LAYER ? 0 : resume_layer + 1;
}

/* The step's one entry if that is a leg, or NULL. */
static inline const td_entry *td_leg_of(const td_plan *plan)
{
    return plan->entry_count > 0 && plan->entries->is_leg ? plan->entries : NULL;
}

/* Whether it is a leg that another follows. */
static inline bool td_pauses(const td_plan *plan)
{
    return td_leg_of(plan) && plan->entries->park_layer != TD_NO_LAYER;
}

/* A whole step takes the stages [first, end), each with the attention that follows it. */
typedef struct td_stages {
    uint32_t first, end;
} td_stages;

static inline td_stages td_stages_of(const td_plan *plan, uint32_t layer_count)
{
    const td_entry *leg = td_leg_of(plan);
    td_stages stages = {leg ? td_stage_after(leg->resume_layer) : 0, layer_count + 1};
    if (leg && td_pauses(plan))
        stages.end = leg->park_layer + 1;
    return stages;
}

static inline bool td_is_paused(const td_sched *sched, const td_sched_request *request)
{
    return request == sched->pause.entry.request;
}

/* A waiting request is not admitted while this holds. */
static inline bool td_awaits_fetch(const td_sched_request *request)
{
    return request->fetchable > request->computed;
}

/* The positions that the request could compute now. */
static inline uint32_t td_request_ready(const td_sched_request *request)
{
    return TD_MIN(request->known + request->promised, request->limit) - request->issued;
}

/* Whether its pages are short, though the text that it would compute next is long. */
static inline bool td_is_outgrown(const td_sched *sched, const td_sched_request *request)
{
    uint32_t length = TD_MIN(request->known + request->promised, request->limit);
    return sched->limits.short_context && length > sched->limits.short_context && !request->is_long;
}

#endif
