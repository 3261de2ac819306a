/* The device that a test's argument names. */
#ifndef TD_TESTS_RIG_H
#define TD_TESTS_RIG_H

#include "device/arena.h"
#include "support/test.h"

/* The argument is anything that --device takes. Skips all if there is no such device. */
td_device_info rig_find(int argc, char **argv);

#endif
