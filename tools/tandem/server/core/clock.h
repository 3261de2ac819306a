#ifndef TD_SERVER_CORE_CLOCK_H
#define TD_SERVER_CORE_CLOCK_H

#include <time.h>

/* Monotonic. */
static inline double srv_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

#endif
