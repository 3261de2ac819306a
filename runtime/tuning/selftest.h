/* The known-answer test that a GPU's kernels pass before an engine trusts them. */
#ifndef TD_TUNING_SELFTEST_H
#define TD_TUNING_SELFTEST_H

#include "tandem/engine.h"
#include "tuning/needs.h"

/* Clears each variant that fails, and any tuning that names it, with a warning to params->log.
 * If the portable kernels fail or any kernel hangs, so does this fail. Findings are kept for the
 * device, driver, build of Tandem and needs; without `may_run` only those are applied, and no
 * device is opened. */
tandem_status td_selftest(td_device_info *info, const td_needs *needs, bool may_run,
                          const tandem_engine_params *params, tandem_error *err);

#endif
