/* `--cubin FILE`: CUDA kernels that were compiled apart from the build. */
#ifndef TD_DIAGNOSTICS_REPORT_CUBIN_H
#define TD_DIAGNOSTICS_REPORT_CUBIN_H

#include "device/device.h"

#define REPORT_CUBIN_HELP "take the CUDA kernels that it has from this file"

/* Has the device take from `path` the entry points that it has, here and in child processes. Does
 * nothing if `path` is NULL. False after saying why. */
bool report_cubin_open(const char *path, td_device_info *info);

/* Call it once the devices are closed. Returns the command's `status`; but work that was done
 * without any of the file's kernels says nothing about them, and so becomes a failure. */
int report_cubin_close(const char *path, td_device_info *info, int status);

#endif
