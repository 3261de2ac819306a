/* A backend that takes every program and does nothing, for the real executor to run on while the
 * timed device keeps the time. Rows that cross to the CPU are noise, so that a router picks its
 * experts at random. All else that the host reads back is zeros. */
#ifndef TD_DIAGNOSTICS_SIMULATE_HOLLOW_H
#define TD_DIAGNOSTICS_SIMULATE_HOLLOW_H

#include "device/backend.h"

td_device_info sim_hollow_device(void);

#endif
