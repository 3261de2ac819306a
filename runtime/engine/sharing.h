/* Fitting an engine into hardware that it shares; engine/hardware.h has the terms. */
#ifndef TD_ENGINE_SHARING_H
#define TD_ENGINE_SHARING_H

#include "engine/hardware.h"
#include "engine/setup.h"

/* td_budget_fit(), within the model's allotment. */
tandem_status td_sharing_fit(const td_setup *setup, td_fit *out, tandem_error *err);

/* Is granted what `fit` uses, unless the setup has no hardware. If others will not make room for
 * that, `fit` is made again from what they leave. */
tandem_status td_sharing_grant(const td_setup *setup, td_fit *fit, td_grant *out,
                               tandem_error *err);

#endif
