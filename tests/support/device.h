/* The device that a test's argument names. */
#ifndef TD_TESTS_DEVICE_H
#define TD_TESTS_DEVICE_H

#include "device/arena.h"
#include "support/test.h"

/* The argument is anything that --device takes. Skips all if there is no such device. */
td_device_info test_device(int argc, char **argv);

#endif
