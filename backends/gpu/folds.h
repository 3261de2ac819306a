/* *Folding*: a GEMV does the work of the small ops beside it, so that they take no dispatch.
 *
 * In decode each of those would run on one work-group while the rest of the card waits. A folded
 * op's outputs are all still written, so nothing above the lowering can tell. Each function here is
 * called by the later of the two ops, and does nothing where a fold would not be right. */
#ifndef TD_GPU_FOLDS_H
#define TD_GPU_FOLDS_H

#include "gpu/lower.h"

/* If the last dispatch is a NORM into the input of `gemv`, which is not yet emitted, withdraws it
 * and gives its work to `gemv`. */
void td_fold_norm(td_lowering *l, td_dispatch *gemv);

/* Has the GEMV that made `delta` also add it to `residual`. Says whether it could. */
bool td_fold_addition(td_lowering *l, td_rows residual, td_rows delta, uint32_t width);

/* Has the GEMV before the COMBINE that is being lowered do it. Says whether it could. */
bool td_fold_combine(td_lowering *l);

/* Splits the router's GEMV along its columns, if it is the last dispatch and has too few
 * work-groups, and has `route` add up the parts. */
void td_split_router(td_lowering *l, td_dispatch *route);

/* gemv.c. Sets a GEMV's grid, and the constants and arguments that go with it. The op being lowered
 * has as many rows as the GEMV's. */
void td_gemv_shape(const td_lowering *l, td_dispatch *gemv, uint32_t most_splits);

#endif
