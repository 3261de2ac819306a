/* One set of cost tables for the scheduler, from those of the sites that a model is spread over. */
#ifndef TD_PLACEMENT_BLEND_H
#define TD_PLACEMENT_BLEND_H

#include "layout/placement.h"
#include "sched/costs.h"

/* For a placement whose CPU holds weights beside a GPU. Each set of tables is as if its device held
 * the whole model. The expert cache is left out, and shows in the correction of the dense time. */
td_costs td_blend_costs(const td_placement *placement, const td_costs *cpu, const td_costs *gpu);

#endif
