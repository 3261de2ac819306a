/* The CPU as a device: it runs programs on worker threads while the caller goes on. */
#ifndef TD_CPU_BACKEND_H
#define TD_CPU_BACKEND_H

#include "cpu/team.h"
#include "device/backend.h"

extern const td_backend td_cpu_backend;

/* As td_device_open(), but on a team that other devices use too, and that outlives them. */
tandem_status td_cpu_open_with(const td_device_info *info, td_team *team, td_device **out,
                               tandem_error *err);

#endif
