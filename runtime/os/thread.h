/* Threads, a lock with its condition, and the clock. */
#ifndef TD_OS_THREAD_H
#define TD_OS_THREAD_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define TD_FOREVER UINT64_MAX
#define TD_THREAD_STACK_BYTES ((size_t)2 << 20)

/* Monotonic. */
uint64_t td_now_ns(void);

/* The time `timeout_ns` from now; TD_FOREVER stays TD_FOREVER. */
uint64_t td_deadline_ns(uint64_t timeout_ns);

typedef struct td_thread {
    pthread_t handle;
    bool started;
} td_thread;

/* The thread blocks all signals, so that they reach the embedding program's own threads. */
tandem_status td_thread_start(td_thread *thread, void *(*run)(void *), void *argument,
                              tandem_error *err);

/* Does nothing if the thread never started. */
void td_thread_join(td_thread *thread);
void td_thread_yield(void);

/* A mutex and the one condition that goes with it. */
typedef struct td_monitor {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} td_monitor;

void td_monitor_init(td_monitor *monitor);
void td_monitor_destroy(td_monitor *monitor);
void td_monitor_lock(td_monitor *monitor);
void td_monitor_unlock(td_monitor *monitor);
void td_monitor_wake_all(td_monitor *monitor);

/* Call it locked. It may wake for no reason; false means that the deadline has passed. */
bool td_monitor_wait(td_monitor *monitor, uint64_t deadline_ns);

#endif
