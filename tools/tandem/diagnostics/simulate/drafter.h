/* The drafter of `simulate --draft-acceptance`: a small model on the GPU, each of whose tokens is
 * accepted with a given probability. Its weights take memory and time; its own KV takes neither. */
#ifndef TD_DIAGNOSTICS_SIMULATE_DRAFTER_H
#define TD_DIAGNOSTICS_SIMULATE_DRAFTER_H

#include "diagnostics/simulate/timed.h"

#define SIM_DRAFTER_BYTES 0.4e9

typedef struct sim_drafter {
    double acceptance;
    uint64_t random;
    sim_timed *timed; /* NULL: there is no drafter */
} sim_drafter;

/* Has the order call it for drafts. */
void sim_drafter_attach(sim_drafter *drafter, td_order *order);

/* How many of the entry's drafts are accepted, up to `most`. */
uint32_t sim_drafter_accepted(sim_drafter *drafter, const td_entry *entry, uint32_t most);

#endif
