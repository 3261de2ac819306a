/* Deciding whether a device's result is wrong, or only rounded otherwise than the other's. */
#ifndef TD_DIAGNOSTICS_COMPARE_REFEREE_H
#define TD_DIAGNOSTICS_COMPARE_REFEREE_H

#include "diagnostics/compare/bench.h"

typedef struct compare_case {
    compare_range range;                       /* of one op */
    const compare_state *before, *got, *other; /* `other` is the second device's result */
    td_device_info info; /* of the device under test, with only the variants that it used */
} compare_case;

/* Holds `got` to the op's f64 reference and tolerance, as conformance does. `host` is the second
 * device, which lends its memory and the description of its weights. */
td_outcome compare_judge(const compare_side *host, const compare_case *c);

#endif
