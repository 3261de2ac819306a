/* Running a comparison in a child process, so that a driver's crash, or a kernel that never ends,
 * is a finding like any other. The parent never touches a driver: few survive a fork. */
#ifndef TD_DIAGNOSTICS_COMPARE_SUPERVISE_H
#define TD_DIAGNOSTICS_COMPARE_SUPERVISE_H

#include "diagnostics/compare/comparison.h"

typedef struct compare_supervisor {
    double hang_seconds; /* for one program on the device under test */

    /* Called in the parent, as the findings of the ops below `end` become final. */
    void (*report)(void *user, uint32_t end);
    void *user;
} compare_supervisor;

/* Fails if the comparison ended early. What it had found by then is in its results. */
tandem_status compare_supervise(const compare_supervisor *supervisor, const compare_comparison *c,
                                tandem_error *err);

#endif
