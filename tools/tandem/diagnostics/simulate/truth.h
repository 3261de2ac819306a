/* What each stage of a step truly takes, where a placement has put its weights. The scheduler's
 * tables have one smooth curve for a mean layer on one device. This also knows of row tiles, of
 * stages that differ, of weights on the CPU, and of the states of requests that visit. */
#ifndef TD_DIAGNOSTICS_SIMULATE_TRUTH_H
#define TD_DIAGNOSTICS_SIMULATE_TRUTH_H

#include "diagnostics/simulate/scenario.h"
#include "sched/sched.h"

/* Work of which the GPU does one part and the CPU the other, in turn. */
typedef struct sim_time {
    double ns[SIM_SITES];
} sim_time;

typedef struct sim_stage {
    sim_part parts[SIM_SITES];
    uint32_t crossings;      /* times that its rows go to the other site */
    uint32_t attention_site; /* of the layer that follows it */
} sim_stage;

typedef struct sim_truth {
    const sim_scenario *scenario;
    sim_processor processors[SIM_SITES];
    uint32_t head_site;
    sim_stage stages[TD_MAX_LAYERS + 1];
} sim_truth;

/* Borrows the scenario. */
void sim_truth_init(sim_truth *truth, const sim_scenario *scenario, const td_placement *placement);

/* Each adds to `time`. The `rows` belong to so many `requests`. */
void sim_add_stage(const sim_truth *truth, uint32_t stage, uint32_t rows, uint32_t requests,
                   sim_time *time);
void sim_add_attention(const sim_truth *truth, uint32_t layer, const td_work *work, sim_time *time);
void sim_add_head(const sim_truth *truth, uint32_t outputs, sim_time *time);

#endif
