/* Making one function of a driver fail, by replacing it in an open device's table. */
#ifndef TD_TESTS_FAILURES_H
#define TD_TESTS_FAILURES_H

#include "device/device.h"
#include "os/library.h"

typedef struct driver_failure {
    size_t offset; /* of the function's pointer in the backend's device */
    td_symbol replacement;
    tandem_status status;
    const char *message; /* a part of it */
} driver_failure;

/* With each failure in turn, allocates, builds a program, runs it and waits. That must give the
 * status, and a message that starts with the device. The device must then close; and unless it was
 * lost, it must first work again. */
void expect_failures(const char *device, const driver_failure *failures, size_t count);

#endif
