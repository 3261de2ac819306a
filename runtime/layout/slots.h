/* Room on a GPU for the weights that stream to it (exec/weights.c).
 *
 * There are two *slots*, one for the even layers and one for the odd, so that one can be filled
 * while the other is read. A slot has a span for each of a layer's weights, as large as the largest
 * that will lie there. So a layer's weights always arrive in the same place, and its programs never
 * change. For a whole layer the slot also has room for its device pool, with the same page numbers
 * as on the CPU, so that the step's table holds for both. */
#ifndef TD_LAYOUT_SLOTS_H
#define TD_LAYOUT_SLOTS_H

#include "layout/placement.h"

#define TD_WEIGHT_SLOTS 2U

typedef struct td_weight_slot {
    td_weight of[TD_ROLES]; /* only the spans are set */
    td_pages pool;          /* only the banks are set */
} td_weight_slot;

typedef struct td_weight_slots {
    td_share share;      /* that streams */
    td_weights *weights; /* that share as the GPU reads it, with its spans in the slots */
    td_pages *pools;     /* by layer, likewise */
    td_weight_slot of[TD_WEIGHT_SLOTS];
} td_weight_slots;

/* Reserves them in the GPU's arena, for a placement with `stream_rows`. Destroy *out even if this
 * fails. */
tandem_status td_weight_slots_plan(const td_placement *placement, td_arena *arena,
                                   td_weight_slots **out, tandem_error *err);

/* Points `weights` and `pools` into the slots, once the arenas are committed. */
void td_weight_slots_bind(td_weight_slots *slots);
void td_weight_slots_destroy(td_weight_slots *slots);

/* A layer streams the roles below this. Those of the model go with the first layer. */
static inline td_role td_streamed_roles(uint32_t layer)
{
    return layer == 0 ? TD_ROLES : TD_LAYER_ROLES;
}

#endif
