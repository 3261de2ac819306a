/* `tandem conform`, for tests that bring a device of their own. */
#ifndef TD_DIAGNOSTICS_CONFORM_COMMAND_H
#define TD_DIAGNOSTICS_CONFORM_COMMAND_H

#include "device/backend.h"

/* `device` stands in for --device unless it is NULL. Gives the exit status. */
int conform_command(int argc, char **argv, const td_device_info *device);

#endif
