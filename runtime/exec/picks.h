/* The ops of an EXPERTS segment whose picks are shared between the expert cache and the CPU
 * (exec/experts.c). Each function takes a list that is set up for the segment's rows, on the device
 * that runs its part. */
#ifndef TD_EXEC_PICKS_H
#define TD_EXEC_PICKS_H

#include "exec/ops.h"
#include "layout/memory.h"

/* A device's *pick table* counts its picks in TD_LIST_ROWS, and has their inputs in TD_LIST_GATHER.
 * The GPU's also has this list, which takes every result to the place of its pick. */
#define TD_LIST_RESULTS TD_LIST_NARROW

/* On the CPU. */
void td_add_route(td_op_list *list, const td_exec_memory *memory, const td_segment *segment);

/* The hits for TD_TIER_DEVICE, and the misses for TD_TIER_HOST. */
void td_add_picks(td_op_list *list, const td_exec_memory *memory, const td_segment *segment,
                  td_tier tier);

/* On the GPU: the rest of the segment. It leaves the list as it was, for those that follow. */
void td_add_combine(td_op_list *list, const td_exec_memory *memory, const td_segment *segment);

#endif
