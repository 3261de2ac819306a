/* Submitting and waiting. A ticket is a marker's event in one of two in-order command queues. */
#include "opencl/internal.h"
#include "os/thread.h"

tandem_status td_cl_queues_init(td_cl_device *gpu, tandem_error *err)
{
    for (size_t i = 0; i < TD_COUNT(gpu->queues); i++) {
        cl_command_queue_properties timing = i == TD_QUEUE_COMPUTE ? CL_QUEUE_PROFILING_ENABLE : 0;
        cl_int code;
        gpu->queues[i].handle =
            gpu->cl.CreateCommandQueue(gpu->context, gpu->adapter.handle, timing, &code);
        TD_TRY(td_cl_check(code, "clCreateCommandQueue", err));
    }
    return TANDEM_OK;
}

static void forget(td_cl_device *gpu, td_cl_events *events)
{
    if (events->first)
        gpu->cl.ReleaseEvent(events->first);
    if (events->last)
        gpu->cl.ReleaseEvent(events->last);
    *events = (td_cl_events){0};
}

void td_cl_queues_destroy(td_cl_device *gpu)
{
    for (td_cl_queue *queue = gpu->queues; queue < gpu->queues + 2 && queue->handle; queue++) {
        gpu->cl.Finish(queue->handle);
        for (size_t i = 0; i < TD_TIMED_RUNS; i++)
            forget(gpu, &queue->recent[i]);
        gpu->cl.ReleaseCommandQueue(queue->handle);
    }
}

static td_cl_events *slot_of(td_cl_device *gpu, td_ticket ticket)
{
    return &gpu->queues[ticket.queue].recent[ticket.serial % TD_TIMED_RUNS];
}

/* NULL if the ticket is complete and forgotten. */
static cl_event event_of(td_cl_device *gpu, td_ticket ticket)
{
    const td_cl_events *events = slot_of(gpu, ticket);
    return events->serial == ticket.serial ? events->last : NULL;
}

/* OpenCL has no code for a lost device, and leaves a context undefined once a command
 * has failed. */
static tandem_status as_loss(tandem_status status, tandem_error *err)
{
    if (!status)
        return TANDEM_OK;
    if (err)
        err->status = TANDEM_E_DEVICE_LOST;
    return td_context(err, TANDEM_E_DEVICE_LOST, "the device was lost");
}

static tandem_status begin(td_cl_device *gpu, td_ticket after, td_ticket ticket, tandem_error *err)
{
    td_cl_events *events = slot_of(gpu, ticket);
    if (events->last)
        TD_TRY(TD_CL_CALL(&gpu->cl, err, WaitForEvents, 1, &events->last));
    forget(gpu, events);
    cl_event other = after.queue != ticket.queue ? event_of(gpu, after) : NULL;
    if (!other)
        return TANDEM_OK;
    return TD_CL_CALL(&gpu->cl, err, EnqueueBarrierWithWaitList, gpu->queues[ticket.queue].handle,
                      1, &other, NULL);
}

/* Without the flush a driver may hold the commands back, while the host or the other
 * queue waits. */
static tandem_status end(td_cl_device *gpu, td_ticket ticket, tandem_status status,
                         tandem_error *err)
{
    cl_command_queue queue = gpu->queues[ticket.queue].handle;
    td_cl_events *events = slot_of(gpu, ticket);
    events->serial = ticket.serial;
    if (!status)
        status =
            TD_CL_CALL(&gpu->cl, err, EnqueueMarkerWithWaitList, queue, 0, NULL, &events->last);
    if (!status)
        status = TD_CL_CALL(&gpu->cl, err, Flush, queue);
    if (status) /* No ticket names what was queued, so nobody else would wait for it. */
        gpu->cl.Finish(queue);
    return as_loss(status, err);
}

tandem_status td_cl_run(td_device *dev, td_program *program, td_ticket after, td_ticket ticket,
                        tandem_error *err)
{
    td_cl_device *gpu = (td_cl_device *)dev;
    tandem_status status = begin(gpu, after, ticket, err);
    if (!status)
        status = td_cl_enqueue_program(gpu, program, &slot_of(gpu, ticket)->first, err);
    return end(gpu, ticket, status, err);
}

tandem_status td_cl_copy(td_device *dev, const td_copy *copies, size_t count, td_ticket after,
                         td_ticket ticket, tandem_error *err)
{
    td_cl_device *gpu = (td_cl_device *)dev;
    tandem_status status = begin(gpu, after, ticket, err);
    for (size_t i = 0; !status && i < count; i++)
        status = td_cl_enqueue_copy(gpu, ticket.queue, &copies[i], err);
    return end(gpu, ticket, status, err);
}

static uint64_t time_of(td_cl_device *gpu, const td_cl_events *events)
{
    cl_ulong start, stop;
    if (!events->first ||
        gpu->cl.GetEventProfilingInfo(events->first, CL_PROFILING_COMMAND_START, sizeof(start),
                                      &start, NULL) ||
        gpu->cl.GetEventProfilingInfo(events->last, CL_PROFILING_COMMAND_END, sizeof(stop), &stop,
                                      NULL))
        return 0;
    return TD_SUB_OR_ZERO(stop, start);
}

tandem_status td_cl_wait(td_device *dev, td_ticket ticket, uint64_t timeout_ns, uint64_t *busy_ns,
                         tandem_error *err)
{
    td_cl_device *gpu = (td_cl_device *)dev;
    cl_event event = event_of(gpu, ticket);
    if (!event)
        return TANDEM_OK;
    for (uint64_t began_ns = td_now_ns(); timeout_ns != TD_FOREVER;) {
        cl_int state; /* negative if the command failed */
        TD_TRY(as_loss(TD_CL_CALL(&gpu->cl, err, GetEventInfo, event,
                                  CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(state), &state, NULL),
                       err));
        if (state <= CL_COMPLETE)
            break;
        if (!td_gpu_pause(began_ns, timeout_ns))
            return td_fail(err, TANDEM_E_TIMEOUT, "clGetEventInfo: the work is not complete");
    }

    /* Polling alone is no synchronisation point: only a wait makes the writes visible. */
    TD_TRY(as_loss(TD_CL_CALL(&gpu->cl, err, WaitForEvents, 1, &event), err));
    if (busy_ns)
        *busy_ns = time_of(gpu, slot_of(gpu, ticket));
    return TANDEM_OK;
}
