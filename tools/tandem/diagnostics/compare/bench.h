/* Setting a state out in a fixture, with the ops that work on it; and running them there. */
#ifndef TD_DIAGNOSTICS_COMPARE_BENCH_H
#define TD_DIAGNOSTICS_COMPARE_BENCH_H

#include "diagnostics/compare/state.h"
#include "reference/fixture.h"

/* One of the two devices. */
typedef struct compare_side {
    td_device *dev;
    td_weights *weights[2]; /* of the latest two parts, by their numbers' parity */
} compare_side;

/* The ops from `first` to `last` that a step has. They lie in two neighbouring parts at most, and
 * use the pool of the last. */
typedef struct compare_range {
    const compare_script *script;
    const compare_step *step;
    uint32_t first, last;
} compare_range;

/* Buffers in a fixture for the pieces that a range uses, side by side as an engine has them. */
typedef struct compare_bench {
    td_fixture *fixture;
    compare_range range;
    td_span spans[COMPARE_PIECES]; /* absent for the other pieces */
    td_activations at;
    td_pages pool;
    td_span table;
} compare_bench;

compare_bench *compare_bench_make(td_fixture *fixture, compare_range range);

/* Makes the fixture's image that state. */
void compare_bench_set(const compare_bench *bench, const compare_state *state);

/* The range's ops on those weights, which are by parity too. The fixture owns them. */
td_op *compare_bench_ops(const compare_bench *bench, td_weights *const weights[2], size_t *count);

/* Runs a range as one program, and has `state` follow it. The outcome is wrong if the device
 * changed memory that none of the ops may write. Unless it is right, `state` means nothing. */
td_outcome compare_run(const compare_side *side, compare_range range, compare_state *state);

#endif
