/* Where the expert cache keeps its experts (layout/experts.h).
 *
 * A cached layer's seats are matrices like its own, with fewer experts, so an ordinary MATMUL whose
 * map names seats runs them. Their memory is in many *extents*: one for each layer's pool, and the
 * cache's own. A matrix that no extent holds is cut into slices, as for a small binding. */
#ifndef TD_LAYOUT_SEATS_H
#define TD_LAYOUT_SEATS_H

#include "layout/experts.h"
#include "layout/memory.h"

/* Reserves `memory->experts`, and the GPU's `missed_up`. */
void td_expert_buffers_plan(td_exec_memory *memory);

/* The most picks that a layer has at once; 0 without a cache. */
uint32_t td_most_picks(const td_placement *placement);

/* The cached layers' weights, for td_seats_lay_out(). They own no memory on the device. */
tandem_status td_seats_create(const td_placement *placement, td_weights **out, tandem_error *err);

/* Gives the layers as many seats as fit, and all alike to within one. Returns their number in all.
 * If `memory` is not allocated, that number is all that it is good for. */
uint32_t td_seats_lay_out(td_weights *seats, const td_exec_memory *memory, const td_loan *loan);

static inline uint32_t td_seats_of(const td_weights *seats, uint32_t layer)
{
    return td_weights_find(seats, TD_ROLE_EXPERT_GATE, layer)->matrix.experts;
}

#endif
