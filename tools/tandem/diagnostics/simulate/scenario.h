/* A model on an imagined machine: what its work truly costs, and what the scheduler is told. */
#ifndef TD_DIAGNOSTICS_SIMULATE_SCENARIO_H
#define TD_DIAGNOSTICS_SIMULATE_SCENARIO_H

#include "diagnostics/simulate/sizes.h"
#include "engine/setup.h"

/* The machine has one GPU, after TD_CPU_SITE. */
#define SIM_GPU_SITE 1U
#define SIM_SITES 2U

typedef struct sim_scenario {
    sim_sizes sizes;
    sim_card card;    /* from a profile file it has no name, and only sizes of memory */
    double hit_power; /* the router's locality; see td_expected_hits() */

    /* As faultless profiles would have them. A file gives only the GPU's. */
    td_costs costs[SIM_SITES];
} sim_scenario;

/* `profile` is the name of a card, or a file that `tandem profile` wrote. The setup, fresh from
 * td_setup_init(), gets that machine's devices and memory, and its costs with each kind off by the
 * cost error, up or down by the seed. The scenario borrows the setup's model. */
tandem_status sim_scenario_create(td_setup *setup, const char *profile,
                                  const sim_device_options *options, uint64_t seed,
                                  sim_scenario *out, tandem_error *err);

#endif
