/* How long one step takes under each schedule: the order of order.h, in closed form. forecast.c has
 * the equations. Times are in nanoseconds, with the corrections learnt so far. */
#ifndef TD_SCHED_POLICY_FORECAST_H
#define TD_SCHED_POLICY_FORECAST_H

#include "sched/sched.h"

/* All that a step's time depends on. */
typedef struct td_step_shape {
    td_choice choice;
    td_work main;
    td_load visitors;
    double side_stages; /* that the visitors go through as a batch of their own */
} td_step_shape;

static inline bool td_choice_is(td_choice a, td_choice b)
{
    return a.schedule == b.schedule && a.stride == b.stride;
}

/* Whether each visitor joins the main rows for one stage a step. STRIDE with every layer does. */
static inline bool td_choice_rides(td_choice choice, uint32_t layers)
{
    return choice.schedule == TD_SCHEDULE_OVERLAP ||
           (choice.schedule == TD_SCHEDULE_STRIDE && choice.stride >= layers);
}

/* Whether host requests start their tokens as visitors. */
static inline bool td_choice_has_visitors(td_choice choice)
{
    return choice.schedule != TD_SCHEDULE_DEVICE_ONLY && choice.schedule != TD_SCHEDULE_SPLIT;
}

/* The steps that a host request takes for a token, while the CPU keeps up. */
static inline uint32_t td_steps_per_token(td_choice choice, uint32_t layers)
{
    return td_choice_rides(choice, layers) ? layers + 1 : choice.stride;
}

/* These are for one mean layer. */
double td_dense_ns(const td_sched *sched, double rows);
double td_prefill_attention_ns(const td_sched *sched, double pairs);
double td_decode_attention_ns(const td_sched *sched, td_tier tier, td_load load);
double td_page_move_ns(const td_sched *sched);

/* The whole step, without its migrations, which run beside it. */
td_estimate td_forecast_step(const td_sched *sched, const td_step_shape *shape);

/* How long the CPU may take over one layer's attention for all host rows, before the device has to
 * wait for it. */
double td_forecast_hidden_ns(const td_sched *sched, const td_step_shape *shape);

/* Under PIPELINE, the share of the host rows' attention that belongs in the side batch. */
double td_forecast_side_share(const td_sched *sched, const td_step_shape *shape);

#endif
