/* Which sources of drafts a runner has. */
#ifndef TD_ENGINE_SOURCES_H
#define TD_ENGINE_SOURCES_H

#include "engine/runner.h"

/* Fills the runner's `drafting`, once its model is loaded. `override` may be NULL. */
tandem_status td_open_sources(td_runner *runner, const td_override *override, tandem_error *err);

/* Once the devices are idle, and the sources destroyed. */
void td_unload_drafter(td_runner *runner);

#endif
