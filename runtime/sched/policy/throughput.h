/* The throughput and the token gap that a schedule would give in a steady state. throughput.c has
 * the equations. */
#ifndef TD_SCHED_POLICY_THROUGHPUT_H
#define TD_SCHED_POLICY_THROUGHPUT_H

#include "sched/policy/forecast.h"

/* A side batch may fill this share of a stage's rows, since it joins the main rows in the first
 * stage and the last. */
#define TD_SIDE_BATCH_SHARE 0.8

/* The work to predict for: the decodes of a step, and the requests that come after them. */
typedef struct td_workload {
    td_load device;           /* the decodes on the device */
    td_load pinned;           /* as in td_batch_summary */
    double request_tokens;    /* the context of a mean host request */
    double prefill_per_token; /* prompt rows that must be computed for each token generated */
    double pairs_per_row;     /* the tokens that a mean prefill row attends to */
    double rows_at_once;      /* of prefill, that there are when there are any */
    double output_tokens;     /* that a request generates; 0: no request comes or goes */
    double most_host_rows;    /* that the host pool and the supply of requests allow */
    double gap_ns;            /* that chunks of prefill shrink to keep; 0: any */
} td_workload;

typedef struct td_prediction {
    td_goal goal;

    /* Tokens a nanosecond, each weighted by its context. Counted plainly, short requests on the
     * host would look like a reason to leave the device waiting. */
    double rate;
    double gap_ns;  /* between the slowest requests' tokens, but for the rarest gaps */
    td_worth worth; /* of use only for `device-only` */
} td_prediction;

/* A step with the mean need of prefill, and `host_rows` requests on the host. */
td_step_shape td_steady_shape(const td_sched *sched, const td_workload *work, td_choice choice,
                              double host_rows);
td_prediction td_predict(const td_sched *sched, const td_workload *work, td_choice choice,
                         double host_rows);

/* With as many host requests as the schedule hides, and at least one. */
td_prediction td_predict_full(const td_sched *sched, const td_workload *work, td_choice choice);

/* With the number of host requests that gives the most within the gap. If none keeps to it, the
 * result's gap is too long. */
td_prediction td_predict_within(const td_sched *sched, const td_workload *work, td_choice choice,
                                double gap_ns);

/* The most visitors that the schedule has rows for. */
double td_most_visitors(const td_sched *sched, td_choice choice);

#endif
