/* The order of a step's batches, and what each waits for. Like the scheduler it has no clock,
 * thread or device of its own: it drives a *machine*, which is the real executor or the
 * simulator's.
 *
 * A step's *main* rows (entries that are not visitors) go through every stage together. A *visitor*
 * is one decode row with all its pages on the host. In a batch it is unparked and merged (in stage
 * 0, embedded), runs the stage, and is handed off and parked; after the last stage it waits for the
 * head. Its page table stays as it is from stage 0 until its token ends or is given up. */
#ifndef TD_SCHED_ORDER_H
#define TD_SCHED_ORDER_H

#include "sched/sched.h"

/* Each timeline works through what it is given in order. */
typedef enum td_timeline_id {
    TD_TIMELINE_DEVICE,
    TD_TIMELINE_BUS,
    TD_TIMELINE_HOST,      /* attention; giving it work never blocks */
    TD_TIMELINE_HOST_COPY, /* between staging and the host pool; never behind attention */
    TD_TIMELINES,
} td_timeline_id;

/* Names work on a timeline. The machine chooses serials, rising and above 0; 0 is always done. */
typedef struct td_mark {
    td_timeline_id timeline;
    uint64_t serial;
} td_mark;

/* Valid during the call. Stage s ends with layer s's QKV. */
typedef struct td_stage_batch {
    const td_plan *step;
    uint32_t stage;
    bool has_main; /* without them it is an extra batch, and must leave their activations alone */
    td_sched_request *const *visitors;
    uint32_t visitor_count;
    double visitor_tokens; /* that they attend to, in a mean layer */
} td_stage_batch;

/* Calls queue work and return its mark's serial; only `wait` blocks. A failure is final.
 *
 * A step is begin(), then either whole() or batches and head(), or neither if it has no entries;
 * with move() calls in between; and later end(). The next step may begin before that end(), if both
 * are whole. Host attention for visitors may outlive its step. */
typedef struct td_machine {
    /* Queues the step's copies on write, and if it is not whole, what its batches share. */
    tandem_status (*begin)(void *self, const td_plan *step, tandem_error *err);

    /* All of a step that `is_whole`: the host attends to none of its rows. Rows that stream host
     * pages count as the device's. The machine may cut it up as it needs. */
    tandem_status (*whole)(void *self, const td_plan *step, uint64_t *serial, tandem_error *err);

    /* The host attention that the batch's rows need is done. Stage 0 and the last come at most
     * once. */
    tandem_status (*dense)(void *self, const td_stage_batch *batch, uint64_t *serial,
                           tandem_error *err);

    /* The device's attention for the main rows; follows their dense batch at once. */
    tandem_status (*attend)(void *self, const td_plan *step, uint32_t layer, tandem_error *err);

    /* For a dense batch that is done: its visitors and, if has_main, the main rows that have host
     * pages and do not stream. In a layer whose group has none, that may be no row at all. Called
     * in the order of the dense batches, of which up to TD_MAX_HAND_OFFS may be waiting for it. */
    tandem_status (*host_attend)(void *self, const td_stage_batch *batch, uint64_t *serial,
                                 tandem_error *err);

    /* For the entries where td_entry_samples(), which is final by now; there may be none. */
    tandem_status (*head)(void *self, const td_plan *step, uint64_t *serial, tandem_error *err);

    /* One half of the step's migrations to tier `to`, between staging and `side`'s pool: on the BUS
     * timeline for the device's side, else on HOST_COPY. The second half comes when the first is
     * done.
     */
    tandem_status (*move)(void *self, const td_plan *step, td_tier side, td_tier to,
                          uint64_t *serial, tandem_error *err);

    /* All of the step is done, and its times are filled in: read its samples. */
    tandem_status (*end)(void *self, const td_plan *step, tandem_error *err);

    /* Unless `blocks`, only looks, and gives TANDEM_E_TIMEOUT if the work is not done. `busy_ns`
     * is NULL, or asks how long the CPU worked on that host attention (0: not known); that is asked
     * in order, until it is answered once for each. */
    tandem_status (*wait)(void *self, td_mark mark, bool blocks, uint64_t *busy_ns,
                          tandem_error *err);
    uint64_t (*now_ns)(void *self);
} td_machine;

#define TD_MAX_HAND_OFFS 4U

typedef struct td_order td_order;

/* Borrows its arguments; sched->limits.layer_count must be set. NULL if memory runs out. */
td_order *td_order_create(td_sched *sched, const td_machine *machine, void *self);
void td_order_destroy(td_order *order);

/* Plans, commits and queues what it can, then completes the oldest step and tells the scheduler.
 * *out is that step, until the next call; before that, the caller stores a token for each entry
 * that samples. It is NULL only if there is nothing to do or to wait for until a request arrives;
 * requests that were ENDING may be GONE after any call. A failure is final. */
tandem_status td_order_advance(td_order *order, const td_plan **out, tandem_error *err);

#endif
