/* Submitting and waiting. A ticket is an event in one of two streams. */
#include "cuda/internal.h"
#include "os/thread.h"

/* Non-blocking, so that the embedding program's work on the default stream does not hold ours. */
static tandem_status create_stream(td_cu_device *gpu, CUstream *out, tandem_error *err)
{
    CUstream stream;
    TD_TRY(TD_CU_CALL(&gpu->cu, err, StreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    *out = stream;
    return TANDEM_OK;
}

tandem_status td_cu_queues_init(td_cu_device *gpu, tandem_error *err)
{
    TD_TRY(create_stream(gpu, &gpu->queues[TD_QUEUE_COMPUTE].stream, err));
    return create_stream(gpu, &gpu->queues[TD_QUEUE_TRANSFER].stream, err);
}

void td_cu_queues_destroy(td_cu_device *gpu)
{
    for (td_cu_queue *queue = gpu->queues; queue < gpu->queues + 2 && queue->stream; queue++) {
        gpu->cu.StreamSynchronize(queue->stream);
        for (td_cu_events *events = queue->recent; events < queue->recent + TD_TIMED_RUNS;
             events++) {
            if (events->first)
                gpu->cu.EventDestroy(events->first);
            if (events->last)
                gpu->cu.EventDestroy(events->last);
        }
        gpu->cu.StreamDestroy(queue->stream);
    }
}

static td_cu_events *slot_of(td_cu_device *gpu, td_ticket ticket)
{
    return &gpu->queues[ticket.queue].recent[ticket.serial % TD_TIMED_RUNS];
}

/* NULL if the ticket is complete and forgotten. */
static CUevent event_of(td_cu_device *gpu, td_ticket ticket)
{
    const td_cu_events *events = slot_of(gpu, ticket);
    return ticket.serial && events->serial == ticket.serial ? events->last : NULL;
}

static tandem_status mark(td_cu_device *gpu, td_queue queue, CUevent *event, tandem_error *err)
{
    if (!*event) {
        CUevent made;
        TD_TRY(TD_CU_CALL(&gpu->cu, err, EventCreate, &made,
                          queue == TD_QUEUE_COMPUTE ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING));
        *event = made;
    }
    return TD_CU_CALL(&gpu->cu, err, EventRecord, *event, gpu->queues[queue].stream);
}

static tandem_status enqueue(td_cu_device *gpu, const td_program *program, const td_copy *copies,
                             size_t count, td_ticket after, td_ticket ticket, tandem_error *err)
{
    CUstream stream = gpu->queues[ticket.queue].stream;
    td_cu_events *events = slot_of(gpu, ticket);
    if (events->serial)
        TD_TRY(TD_CU_CALL(&gpu->cu, err, EventSynchronize, events->last));
    events->serial = 0;
    if (after.queue != ticket.queue && event_of(gpu, after))
        TD_TRY(TD_CU_CALL(&gpu->cu, err, StreamWaitEvent, stream, event_of(gpu, after), 0));

    if (program) {
        TD_TRY(mark(gpu, ticket.queue, &events->first, err));
        TD_TRY(td_cu_enqueue_program(gpu, program, err));
    }
    for (size_t i = 0; i < count; i++)
        TD_TRY(td_cu_enqueue_copy(gpu, stream, &copies[i], err));
    TD_TRY(mark(gpu, ticket.queue, &events->last, err));
    events->serial = ticket.serial;
    events->is_timed = program != NULL;
    return TANDEM_OK;
}

tandem_status td_cu_submit(td_cu_device *gpu, const td_program *program, const td_copy *copies,
                           size_t count, td_ticket after, td_ticket ticket, tandem_error *err)
{
    tandem_status status = enqueue(gpu, program, copies, count, after, ticket, err);
    if (status) /* No ticket names what was queued, so nobody else would wait for it. */
        gpu->cu.StreamSynchronize(gpu->queues[ticket.queue].stream);
    return status;
}

/* cuEventSynchronize() has no time limit, and would spin on a core that attention needs. */
tandem_status td_cu_wait(td_cu_device *gpu, td_ticket ticket, uint64_t timeout_ns,
                         uint64_t *busy_ns, tandem_error *err)
{
    CUevent event = event_of(gpu, ticket);
    if (!event)
        return TANDEM_OK;
    CUresult state;
    for (uint64_t began_ns = td_now_ns();
         (state = gpu->cu.EventQuery(event)) == CUDA_ERROR_NOT_READY;) {
        if (!td_gpu_pause(began_ns, timeout_ns))
            return td_fail(err, TANDEM_E_TIMEOUT, "cuEventQuery: the work is not complete");
    }
    TD_TRY(td_cu_check(&gpu->cu, state, "cuEventQuery", err));

    const td_cu_events *events = slot_of(gpu, ticket);
    float ms;
    if (busy_ns && events->is_timed &&
        gpu->cu.EventElapsedTime(&ms, events->first, event) == CUDA_SUCCESS)
        *busy_ns = (uint64_t)((double)ms * 1e6);
    return TANDEM_OK;
}
