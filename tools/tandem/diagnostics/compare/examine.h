/* Running a range of ops on the device under test as an engine would, and still judging each. */
#ifndef TD_DIAGNOSTICS_COMPARE_EXAMINE_H
#define TD_DIAGNOSTICS_COMPARE_EXAMINE_H

#include <stdatomic.h>

#include "diagnostics/compare/bench.h"

typedef struct compare_finding {
    /* Wrong if the op diverges, and an error if the device under test failed to run it. */
    td_outcome outcome;

    double error;      /* between the devices, as compare_error() gives it; negative: no result */
    uint32_t variants; /* a TD_VARIANT_BIT of each that its program used */
    bool is_made;
} compare_finding;

static inline bool compare_diverges(const compare_finding *finding)
{
    return finding->outcome.verdict != TD_VERDICT_RIGHT;
}

/* The program that the device under test is in, or was lost in, for another process to watch. */
typedef struct compare_running {
    compare_range range;
    _Atomic uint64_t since_ns; /* 0: none */
} compare_running;

typedef struct compare_pair {
    compare_side tested, against;
    compare_running *running;
} compare_pair;

/* Makes findings[number - range.first] for the range's ops in turn, from the state before the
 * first. It stops after one that diverges, since what follows may be beyond judging, and sets
 * *culprit to that op's number; or else to range.last + 1.
 *
 * Fails if the second device does, or the device under test is lost. */
tandem_status compare_examine(const compare_pair *pair, compare_range range,
                              const compare_state *start, compare_finding *findings,
                              uint32_t *culprit, tandem_error *err);

/* The second device's run of one op. */
tandem_status compare_follow(const compare_pair *pair, compare_range op, compare_state *state,
                             tandem_error *err);

#endif
