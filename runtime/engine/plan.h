/* The halves of tandem_plan_create(), for a caller that settles the devices itself between them. */
#ifndef TD_ENGINE_PLAN_H
#define TD_ENGINE_PLAN_H

#include "engine/setup.h"
#include "tandem/plan.h"

/* `setup` must be zero. Destroy it whatever the outcome. */
tandem_status td_plan_begin(td_setup *setup, const tandem_model *model,
                            const tandem_engine_params *params, tandem_error *err);

/* Also gives the fit that the plan describes, which borrows from the setup. */
tandem_status td_plan_finish(td_setup *setup, td_fit *fit, tandem_plan **out, tandem_error *err);

#endif
