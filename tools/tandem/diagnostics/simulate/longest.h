/* The longest request that a placement allows, simulated alone and without drafts. */
#ifndef TD_DIAGNOSTICS_SIMULATE_LONGEST_H
#define TD_DIAGNOSTICS_SIMULATE_LONGEST_H

#include "diagnostics/simulate/scenario.h"

typedef struct sim_longest {
    uint32_t prompt; /* tokens; 0 if the context is too short for a prompt and a reply */
    double first_token_s, decode_tokens_per_s;
} sim_longest;

tandem_status sim_longest_request(const td_setup *setup, const sim_scenario *scenario,
                                  const td_placement *placement, sim_longest *out,
                                  tandem_error *err);

#endif
