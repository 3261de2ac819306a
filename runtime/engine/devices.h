/* Devices as the public API describes them. */
#ifndef TD_ENGINE_DEVICES_H
#define TD_ENGINE_DEVICES_H

#include "device/device.h"
#include "tandem/plan.h"

/* `shown` points into the rest, so it must not be copied. */
typedef struct td_shown_device {
    tandem_device shown;
    td_device_id id;
    td_device_info info;
} td_shown_device;

const tandem_device *td_show_device(const td_device_info *info, td_shown_device *storage);

#endif
