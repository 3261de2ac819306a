#include "os/thread.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <time.h>

#include "base/arith.h"

#define NS_PER_S 1000000000U

uint64_t td_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

uint64_t td_deadline_ns(uint64_t timeout_ns)
{
    uint64_t deadline;
    return td_add_u64(td_now_ns(), timeout_ns, &deadline) ? deadline : TD_FOREVER;
}

tandem_status td_thread_start(td_thread *thread, void *(*run)(void *), void *argument,
                              tandem_error *err)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, TD_THREAD_STACK_BYTES);

    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&thread->handle, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);

    thread->started = code == 0;
    if (code)
        return td_fail(err, TANDEM_E_NO_MEMORY, "cannot start a thread (%s); use fewer threads",
                       strerror(code));
    return TANDEM_OK;
}

void td_thread_join(td_thread *thread)
{
    if (thread->started)
        pthread_join(thread->handle, NULL);
    thread->started = false;
}

void td_thread_yield(void)
{
    sched_yield();
}

/* On Linux these initialisers allocate nothing and cannot fail. */
void td_monitor_init(td_monitor *monitor)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&monitor->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&monitor->mutex, NULL);
}

void td_monitor_destroy(td_monitor *monitor)
{
    pthread_cond_destroy(&monitor->changed);
    pthread_mutex_destroy(&monitor->mutex);
}

void td_monitor_lock(td_monitor *monitor)
{
    pthread_mutex_lock(&monitor->mutex);
}

void td_monitor_unlock(td_monitor *monitor)
{
    pthread_mutex_unlock(&monitor->mutex);
}

void td_monitor_wake_all(td_monitor *monitor)
{
    pthread_cond_broadcast(&monitor->changed);
}

bool td_monitor_wait(td_monitor *monitor, uint64_t deadline_ns)
{
    if (deadline_ns == TD_FOREVER)
        return pthread_cond_wait(&monitor->changed, &monitor->mutex) == 0;
    if (td_now_ns() >= deadline_ns)
        return false;
    struct timespec until = {(time_t)(deadline_ns / NS_PER_S), (long)(deadline_ns % NS_PER_S)};
    return pthread_cond_timedwait(&monitor->changed, &monitor->mutex, &until) == 0;
}
