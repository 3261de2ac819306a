/* A seeded sequence, the same on every machine. */
#ifndef TD_DIAGNOSTICS_SIMULATE_RANDOM_H
#define TD_DIAGNOSTICS_SIMULATE_RANDOM_H

#include "base/arith.h"

/* From 0 to just under 1. */
static inline double sim_uniform(uint64_t *state)
{
    *state += 0x9e3779b97f4a7c15U;
    return (double)(td_mix_u64(*state) >> 11) * 0x1p-53;
}

#endif
