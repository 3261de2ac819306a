/* Running plans: the order of a step's work, and what each part of it waits for. Like the scheduler
 * it has no clock, thread or device of its own. It drives a *machine*, which is the real executor
 * or the simulator's.
 *
 * A step that `is_whole` is one call. Any other is cut into stages, and each stage runs for a
 * *stage batch* of rows. For the main rows under `split`:
 *
 *   device   | stage l | attend to device pages |      | stage l + 1 | ...
 *                      \ Q, K and V                    / the CPU's partial, to be merged
 *   host               | attend to host pages      |
 *
 * The schedules differ in when visitors take their stages:
 *
 *   split      with the main rows, in every stage
 *   stride:K   as a side batch of their own, after every K-th stage of the main rows; but the first
 *              stage and the last with those. `pipeline` is stride:1
 *   overlap    each with the main rows, in the one stage that follows the layer where it is parked
 *
 * In a stage a visitor is unparked and merged (in stage 0, embedded), computed, handed off to the
 * CPU and parked again. Its page table stays as it is from stage 0 until its token ends or is given
 * up. */
#ifndef TD_SCHED_ORDER_H
#define TD_SCHED_ORDER_H

#include "sched/sched.h"

/* A machine has four timelines. Each works through what it is given in order, beside the others. */
typedef enum td_timeline_id {
    TD_TIMELINE_DEVICE,
    TD_TIMELINE_BUS,
    TD_TIMELINE_HOST,      /* the CPU's attention; giving it work never blocks */
    TD_TIMELINE_HOST_COPY, /* between staging and the host pool; never behind attention */
    TD_TIMELINES,
} td_timeline_id;

/* A point on a timeline. The machine chooses serials, rising and above 0; 0 is always done. */
typedef struct td_mark {
    td_timeline_id timeline;
    uint64_t serial;
} td_mark;

/* Rows that go through one stage together. Valid during the call that it is given to. */
typedef struct td_stage_batch {
    const td_plan *step;
    uint32_t stage;
    bool has_main; /* without them it is a side batch, and must leave their activations alone */
    td_sched_request *const *visitors;
    uint32_t visitor_count;
    double visitor_tokens; /* that the visitors attend to, in a mean layer */
} td_stage_batch;

/* Calls queue work and give its mark's serial; only `wait` has to block. A failure is final.
 *
 * A step is begin(); then whole(), or stages and head(), or neither if it has no entries; and later
 * end(). Calls of move() come in between. The next step may begin before that end(), if both are
 * whole. The CPU's attention for visitors may outlive its step. */
typedef struct td_machine {
    tandem_status (*begin)(void *self, const td_plan *step, tandem_error *err);

    /* All of a step that `is_whole`. Rows that stream host pages count as the device's. The machine
     * may cut it up as it needs. A leg takes only its own stages (td_stages_of()), and the machine
     * keeps its rows for the next leg, through any other steps; there may be no next. */
    tandem_status (*whole)(void *self, const td_plan *step, uint64_t *serial, tandem_error *err);

    /* One stage. The CPU's attention that its rows need is done. A step has at most one batch in
     * stage 0 and one in the last stage, and no other batch comes after that one. */
    tandem_status (*dense)(void *self, const td_stage_batch *batch, uint64_t *serial,
                           tandem_error *err);

    /* The device's attention for the main rows; it follows their stage at once. */
    tandem_status (*attend)(void *self, const td_plan *step, uint32_t layer, tandem_error *err);

    /* The CPU's *job* for a batch whose stage is done: for its visitors and, if has_main, for the
     * main rows that have host pages and do not stream. In a layer whose group has none, that may
     * be no row at all. Jobs come in the order of their stages, of which up to TD_MAX_HAND_OFFS may
     * be waiting for theirs. */
    tandem_status (*host_attend)(void *self, const td_stage_batch *batch, uint64_t *serial,
                                 tandem_error *err);

    /* The entries' outputs, whose counts are final by now; there may be none. */
    tandem_status (*head)(void *self, const td_plan *step, uint64_t *serial, tandem_error *err);

    /* A migration has two halves: from its pool to staging, and from there to the other pool. This
     * is the half at `side`'s pool, for all the step's pages that go to tier `to`. The device's
     * half is on the BUS timeline, and the host's on HOST_COPY. The second comes when the first is
     * done. */
    tandem_status (*move)(void *self, const td_plan *step, td_tier side, td_tier to,
                          uint64_t *serial, tandem_error *err);

    /* All of the step is done, and its result is filled in: read its outputs. */
    tandem_status (*end)(void *self, const td_plan *step, tandem_error *err);

    /* Unless it `blocks` it only looks, and gives TANDEM_E_TIMEOUT if the work is not done.
     * `busy_ns` is NULL, or asks how long the CPU worked on that job (0: not known). That is asked
     * in order, until it has been answered once for each job. */
    tandem_status (*wait)(void *self, td_mark mark, bool blocks, uint64_t *busy_ns,
                          tandem_error *err);
    uint64_t (*now_ns)(void *self);

    /* The rest of a step that `draws_late`, which is the only one in flight by now. */
    tandem_status (*draw)(void *self, const td_plan *step, uint64_t *serial, tandem_error *err);
} td_machine;

#define TD_MAX_HAND_OFFS 4U

typedef struct td_order td_order;

/* Borrows its arguments; sched->limits.layer_count must be set. NULL if memory runs out. */
td_order *td_order_create(td_sched *sched, const td_machine *machine, void *self);
void td_order_destroy(td_order *order);

/* Writes the drafts that a step's entries order, and returns when they are there. */
typedef tandem_status td_drafter_fn(void *self, const td_plan *step, tandem_error *err);

/* Due before any request is offered drafts `on_order`. `cost_share` is a first guess at
 * td_draft_costs.round_share. */
void td_order_set_drafter(td_order *order, td_drafter_fn *drafter, void *self, double cost_share);

/* Plans, commits and queues what it can, then completes the oldest step and tells the scheduler.
 * *out is that step, until the next call; before that, the caller stores each entry's new tokens.
 * It is NULL only if there is nothing to do or to wait for until a request arrives. Requests that
 * were ENDING may be GONE after any call. A failure is final. */
tandem_status td_order_advance(td_order *order, const td_plan **out, tandem_error *err);

#endif
