#ifndef TD_SERVER_CORE_CLOCK_H
#define TD_SERVER_CORE_CLOCK_H

#include <pthread.h>
#include <time.h>

/* Monotonic. */
static inline double srv_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* A condition whose timed waits take an srv_deadline(). */
static inline void srv_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

static inline struct timespec srv_deadline(double seconds_from_now)
{
    double end = srv_seconds() + seconds_from_now;
    time_t whole = (time_t)end;
    return (struct timespec){whole, (long)((end - (double)whole) * 1e9)};
}

#endif
