/* A backend that passes every call on to a real one, counts the calls, and can make one fail. The
 * device says that it is a discrete card, so that even the CPU can stand in for a GPU. */
#ifndef TD_TESTS_SPY_H
#define TD_TESTS_SPY_H

#include "device/backend.h"

typedef struct spy_state {
    uint64_t calls; /* of the kinds that can fail */
    uint64_t submissions, creations, blocking_waits;
    uint64_t queued_behind_waits; /* waits that left a later submission running */
    uint64_t fail_at;             /* this call fails, counting from 1; 0: none */
    tandem_status failure;
    uint64_t held_bytes;        /* in buffers that are not borrowed */
    uint64_t transferred_bytes; /* on the transfer queue, either way */
} spy_state;

extern spy_state spy;

/* Also resets `spy`. A CPU is taken to be direct; clear that variant to make it like OpenCL. */
td_device_info spy_on(td_device_info info);

#endif
