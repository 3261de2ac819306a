/* The batch table of one stage. The main rows, if it has them, come first, and stay in place from
 * stage to stage. Visitors follow; between stages their residuals are parked in their slots. After
 * the last stage, every row that gives a token waits in its slot for the head. */
#ifndef TD_EXEC_STAGE_H
#define TD_EXEC_STAGE_H

#include "exec/step.h"
#include "sched/order.h"

/* `visitors` has the rows of the batch's visitors, by slot. */
void td_stage_write(const td_stage_batch *batch, const td_step *step, const td_row *visitors,
                    td_table *table);

#endif
