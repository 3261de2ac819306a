/* How long a step takes under each schedule: the order of order.c, in closed form. */
#ifndef TD_SCHED_POLICY_FORECAST_H
#define TD_SCHED_POLICY_FORECAST_H

#include "sched/sched.h"

typedef struct td_step_shape {
    td_choice choice;
    td_work main;
    td_load visitors;
    double side_stages; /* that visitors go through at their own pace, or beside a split step */
} td_step_shape;

/* STRIDE with every layer is OVERLAP. */
static inline bool td_choice_rides(td_choice choice, uint32_t layers)
{
    return choice.schedule == TD_SCHEDULE_OVERLAP ||
           (choice.schedule == TD_SCHEDULE_STRIDE && choice.stride >= layers);
}

static inline bool td_choice_has_visitors(td_choice choice)
{
    return choice.schedule != TD_SCHEDULE_DEVICE_ONLY && choice.schedule != TD_SCHEDULE_SPLIT;
}

/* Of a host request, while the CPU keeps up. */
static inline uint32_t td_steps_per_token(td_choice choice, uint32_t layers)
{
    return td_choice_rides(choice, layers) ? layers + 1 : choice.stride;
}

/* These give corrected times for one layer. */
double td_dense_ns(const td_sched *sched, double rows);
double td_decode_attention_ns(const td_sched *sched, td_tier tier, td_load load);
double td_page_move_ns(const td_sched *sched);

/* Without migrations, which run beside it. */
td_estimate td_forecast_step(const td_sched *sched, const td_step_shape *shape);

/* The CPU time that the schedule hides, for one layer's attention of all host rows. */
double td_forecast_window_ns(const td_sched *sched, const td_step_shape *shape);

/* Under PIPELINE, the part of the host rows' attention that belongs in the second sub-batch. */
double td_forecast_side_share(const td_sched *sched, const td_step_shape *shape);

#endif
