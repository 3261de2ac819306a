/* Taking a whole model through two devices, a part at a time, so that it need fit neither. */
#ifndef TD_DIAGNOSTICS_COMPARE_COMPARISON_H
#define TD_DIAGNOSTICS_COMPARE_COMPARISON_H

#include "diagnostics/compare/examine.h"

/* The first op that diverges: by number, and then by step. */
typedef struct compare_divergence {
    uint32_t number;
    compare_finding finding;

    /* The fewest ops with which it was seen to diverge. More than one means that they are fused. */
    compare_range range;
} compare_divergence;

/* In memory that child processes share. */
typedef struct compare_results {
    compare_running running;
    tandem_error failure;
    _Atomic uint32_t final_ops; /* the findings of the ops below this will not change */
    bool has_divergence;
    compare_divergence first;
    uint32_t op_count;
    compare_finding findings[]; /* by step, and then by op */
} compare_results;

compare_results *compare_results_make(const compare_script *script);
void compare_results_free(compare_results *results);

static inline compare_finding *compare_finding_of(compare_results *results, size_t step,
                                                  uint32_t number)
{
    return &results->findings[step * results->op_count + number];
}

/* Whether that op or an earlier one is known to diverge. */
static inline bool compare_diverges_by(const compare_results *results, uint32_t number)
{
    return results->has_divergence && results->first.number <= number;
}

typedef struct compare_comparison {
    const compare_script *script;
    const td_format *quantize;
    td_device_info tested, against;
    bool narrows; /* the first divergence is tried with fewer ops */

    compare_range only; /* unless its step is NULL, all that the device under test runs */
    bool grows; /* `only` starts as its first op, and gains one at a time until one diverges */

    compare_results *results;
} compare_comparison;

/* Whether `only` may be that range: it must lie within one of those that are run together. */
bool compare_can_run_alone(compare_range range);

tandem_status compare_comparison_run(const compare_comparison *c, tandem_error *err);

#endif
