/* Argument checks, made once above the backends. The step table's contents are trusted. */
#ifndef TD_DEVICE_CHECK_H
#define TD_DEVICE_CHECK_H

#include "device/backend.h"

tandem_status td_check_op(const td_device *dev, const td_op *op, tandem_error *err);
tandem_status td_check_copy(const td_device *dev, const td_copy *copy, tandem_error *err);

#endif
