/* One of the CPU's two in-order queues, with the thread that works through it. Submitting never
 * waits, however far behind that thread is: a late CPU must not hold up whoever also feeds
 * a GPU. */
#ifndef TD_CPU_QUEUE_H
#define TD_CPU_QUEUE_H

#include "base/alloc.h"
#include "device/backend.h"
#include "os/thread.h"

typedef struct td_cpu_work {
    td_ticket ticket, after;
    const td_program *program; /* NULL: the copies */
    size_t copy_count;
} td_cpu_work;

typedef void td_cpu_work_fn(void *context, const td_cpu_work *work, const td_copy *copies);

typedef struct td_cpu_queue {
    td_cpu_work_fn *run;
    void *context;
    struct td_cpu_queue *other;
    td_thread thread; /* started by the first submission */
    td_bytes taken;   /* the thread's own */

    td_monitor monitor; /* guards the rest */
    td_bytes waiting;   /* each td_cpu_work, followed by its copies */
    uint64_t completed;
    uint64_t busy_ns[TD_TIMED_RUNS]; /* by serial */
    bool stopping;
} td_cpu_queue;

void td_cpu_queue_init(td_cpu_queue *queue, td_cpu_queue *other, td_cpu_work_fn *run,
                       void *context);

/* Both queues must be idle. */
void td_cpu_queue_destroy(td_cpu_queue *queue);

tandem_status td_cpu_queue_submit(td_cpu_queue *queue, td_cpu_work work, const td_copy *copies,
                                  tandem_error *err);

/* False if the work is not complete in time. `busy_ns` may be NULL. */
bool td_cpu_queue_wait(td_cpu_queue *queue, uint64_t serial, uint64_t timeout_ns,
                       uint64_t *busy_ns);

#endif
