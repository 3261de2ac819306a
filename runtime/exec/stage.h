/* The stage table of one stage batch. The main rows, if it has them, come first, and stay in place
 * from stage to stage unless the step narrows. Visitors follow, and between stages they are parked
 * in their slots. */
#ifndef TD_EXEC_STAGE_H
#define TD_EXEC_STAGE_H

#include "exec/step.h"
#include "sched/order.h"

/* `visitors` has the rows of the batch's visitors, by slot. In the last stage, each is told its
 * `last_index`. */
void td_stage_write(const td_stage_batch *batch, const td_step *step, td_row *visitors,
                    td_table *table);

#endif
