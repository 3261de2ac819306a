/* A backend that takes every program and does nothing, for the real executor to run on while the
 * timed device keeps the time. What the host reads back from it is zeros. */
#ifndef TD_DIAGNOSTICS_SIMULATE_HOLLOW_H
#define TD_DIAGNOSTICS_SIMULATE_HOLLOW_H

#include "device/backend.h"

td_device_info sim_hollow_device(void);

#endif
