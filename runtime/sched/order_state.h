/* What the three files that run plans share: order.c runs steps, order_stages.c queues the stages
 * of one that is cut, and order_host.c passes their rows to the CPU. */
#ifndef TD_SCHED_ORDER_STATE_H
#define TD_SCHED_ORDER_STATE_H

#include "sched/order.h"

/* A stage that is queued on the device, and whose rows go to the CPU once it is done. */
typedef struct td_hand_off {
    td_stage_batch batch;
    uint64_t serial; /* on the device's timeline */
} td_hand_off;

typedef struct td_host_job {
    uint64_t serial; /* on the host's timeline */
    double predicted_ns;
} td_host_job;

/* What the main rows, or the side batch, must wait for before their next stage. */
typedef struct td_host_wait {
    uint64_t hand_off; /* their latest; hand-offs are numbered from 1 */
    uint64_t job;      /* the serial of its job, once the CPU has that */
} td_host_wait;

/* A step's migrations in one direction. */
typedef struct td_transfer {
    td_mark mark;         /* of the half that is under way */
    uint32_t halves_left; /* that have not been seen to end */
} td_transfer;

struct td_order {
    td_sched *sched;
    const td_machine *machine;
    void *self;
    td_drafter_fn *drafter;
    void *drafter_self;

    /* The steps in flight, in a ring. */
    td_plan plans[TD_MAX_STEPS_IN_FLIGHT];
    uint64_t end_serials[TD_MAX_STEPS_IN_FLIGHT]; /* of each one's last work on the device */
    uint32_t oldest;
    uint64_t last_end_ns;

    td_plan *step;                   /* the latest to begin */
    td_transfer transfers[TD_TIERS]; /* its migrations, by where they go */
    bool owes_draw;                  /* it draws late, and has not yet done so */
    td_host_wait main, side;

    /* Its visitors, sorted by the stage that they enter: those of stage s start at stage_starts[s].
     * The two arrays are parallel. */
    td_entry **visitor_entries;
    td_sched_request **visitor_requests;
    uint32_t *stage_starts;
    double side_tokens; /* that the side batch attends to, with the visitors it has gathered */

    /* Two rings, each with counts of all that was ever put in and taken out. */
    td_hand_off hand_offs[TD_MAX_HAND_OFFS];
    uint64_t hand_offs_in, hand_offs_out;
    td_host_job *jobs;
    uint64_t jobs_in, jobs_out, job_capacity;

    /* Sums over the jobs that have ended since the costs were last corrected. */
    double host_predicted_ns, host_busy_ns;
};

static inline tandem_status td_order_wait(td_order *order, td_timeline_id timeline, uint64_t serial,
                                          bool blocks, tandem_error *err)
{
    if (serial == 0)
        return TANDEM_OK;
    return order->machine->wait(order->self, (td_mark){timeline, serial}, blocks, NULL, err);
}

/* order.c */

/* Starts the second half of any migration whose first has ended. It never waits. */
tandem_status td_poll_transfers(td_order *order, tandem_error *err);

/* order_stages.c */

/* Queues all of the latest step, which is cut. *end is the serial of its head. */
tandem_status td_queue_stages(td_order *order, uint64_t *end, tandem_error *err);

/* order_host.c */

/* Notes that a batch's rows need the CPU once the device has reached `serial`. There must be room:
 * fewer than TD_MAX_HAND_OFFS may be waiting. */
void td_add_hand_off(td_order *order, const td_stage_batch *batch, uint64_t serial);

/* Whether any of the batch's main rows needs the CPU. */
bool td_hands_off_main(const td_stage_batch *batch);

/* Gives the CPU the hand-offs up to number `last`, waiting for the device if need be, and any later
 * ones that are ready. */
tandem_status td_start_jobs(td_order *order, uint64_t last, tandem_error *err);

/* These tell the scheduler of jobs that are done. The first waits for those up to `serial`, and the
 * second only looks. */
tandem_status td_await_jobs(td_order *order, uint64_t serial, tandem_error *err);
tandem_status td_poll_jobs(td_order *order, tandem_error *err);

#endif
