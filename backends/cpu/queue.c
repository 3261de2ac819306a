#include "cpu/queue.h"

void td_cpu_queue_init(td_cpu_queue *queue, td_cpu_queue *other, td_cpu_work_fn *run, void *context)
{
    *queue = (td_cpu_queue){.run = run, .context = context, .other = other};
    td_monitor_init(&queue->monitor);
}

void td_cpu_queue_destroy(td_cpu_queue *queue)
{
    td_monitor_lock(&queue->monitor);
    queue->stopping = true;
    td_monitor_wake_all(&queue->monitor);
    td_monitor_unlock(&queue->monitor);
    td_thread_join(&queue->thread);
    td_monitor_destroy(&queue->monitor);
    td_bytes_free(&queue->waiting);
    td_bytes_free(&queue->taken);
}

static void run_taken(td_cpu_queue *queue)
{
    for (size_t at = 0; at < queue->taken.size;) {
        const td_cpu_work *work = (const td_cpu_work *)(queue->taken.data + at);
        at += sizeof(*work) + work->copy_count * sizeof(td_copy);
        if (work->after.serial && work->after.queue != work->ticket.queue)
            td_cpu_queue_wait(queue->other, work->after.serial, TD_FOREVER, NULL);
        uint64_t start = td_now_ns();
        queue->run(queue->context, work, (const td_copy *)(work + 1));

        td_monitor_lock(&queue->monitor);
        queue->completed = work->ticket.serial;
        queue->busy_ns[queue->completed % TD_TIMED_RUNS] = td_now_ns() - start;
        td_monitor_unlock(&queue->monitor);
        td_monitor_wake_all(&queue->monitor);
    }
    queue->taken.size = 0;
}

static void *serve(void *argument)
{
    td_cpu_queue *queue = argument;
    td_monitor_lock(&queue->monitor);
    while (!queue->stopping) {
        if (queue->waiting.size == 0) {
            td_monitor_wait(&queue->monitor, TD_FOREVER);
            continue;
        }
        td_bytes emptied = queue->taken;
        queue->taken = queue->waiting;
        queue->waiting = emptied;
        td_monitor_unlock(&queue->monitor);
        run_taken(queue);
        td_monitor_lock(&queue->monitor);
    }
    td_monitor_unlock(&queue->monitor);
    return NULL;
}

tandem_status td_cpu_queue_submit(td_cpu_queue *queue, td_cpu_work work, const td_copy *copies,
                                  tandem_error *err)
{
    if (!queue->thread.started)
        TD_TRY(td_thread_start(&queue->thread, serve, queue, err));
    size_t copy_bytes = work.copy_count * sizeof(*copies);
    td_monitor_lock(&queue->monitor);
    bool stored = td_bytes_reserve(&queue->waiting, sizeof(work) + copy_bytes) &&
                  td_bytes_append(&queue->waiting, &work, sizeof(work)) &&
                  (!copy_bytes || td_bytes_append(&queue->waiting, copies, copy_bytes));
    td_monitor_unlock(&queue->monitor);
    td_monitor_wake_all(&queue->monitor);
    return stored ? TANDEM_OK : td_fail_no_memory(err);
}

bool td_cpu_queue_wait(td_cpu_queue *queue, uint64_t serial, uint64_t timeout_ns, uint64_t *busy_ns)
{
    uint64_t deadline = td_deadline_ns(timeout_ns);
    td_monitor_lock(&queue->monitor);
    for (bool in_time = timeout_ns > 0; in_time && queue->completed < serial;)
        in_time = td_monitor_wait(&queue->monitor, deadline);
    bool complete = queue->completed >= serial;
    if (complete && busy_ns && queue->completed - serial < TD_TIMED_RUNS)
        *busy_ns = queue->busy_ns[serial % TD_TIMED_RUNS];
    td_monitor_unlock(&queue->monitor);
    return complete;
}
