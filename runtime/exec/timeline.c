#include "exec/timeline.h"

#include "os/thread.h"

void td_copies_add(td_copies *copies, td_span from, td_span to)
{
    td_copy copy = {from.buffer, to.buffer, from.offset, to.offset, from.size};
    td_bytes *list = &copies->list;
    td_copy *last = list->size ? (td_copy *)(list->data + list->size) - 1 : NULL;
    if (last && last->from == copy.from && last->to == copy.to &&
        last->from_offset + last->size == copy.from_offset &&
        last->to_offset + last->size == copy.to_offset)
        last->size += copy.size;
    else if (!td_bytes_append(list, &copy, sizeof(copy)))
        copies->failed = true;
}

static uint64_t traced_now_ns(const td_timeline *timeline)
{
    return timeline->trace ? td_now_ns() : 0;
}

static void trace_engine(const td_timeline *timeline, const char *name, uint64_t start_ns,
                         uint64_t end_ns)
{
    if (timeline->trace)
        td_trace_add(timeline->trace, &(td_slice){name, TD_TRACE_ENGINE, start_ns, end_ns, {{0}}});
}

/* For one more submission: in the ring, and among the runs whose times a device remembers. */
static tandem_status make_room(td_timeline *timeline, tandem_error *err)
{
    TD_TRY(td_timeline_wait(timeline, TD_SUB_OR_ZERO(timeline->issued + 1, TD_TIMELINE_LENGTH),
                            true, err));
    return timeline->issued - timeline->traced < TD_TIMED_RUNS - 1
               ? TANDEM_OK
               : td_timeline_trace(timeline, err);
}

static void append(td_timeline *timeline, td_submission work)
{
    if (work.device) {
        work.launch_ns = traced_now_ns(timeline) - work.launched_ns;
        trace_engine(timeline, "launch", work.launched_ns, work.launched_ns + work.launch_ns);
    }
    timeline->ring[++timeline->issued % TD_TIMELINE_LENGTH] = work;
}

tandem_status td_timeline_run(td_timeline *timeline, td_device *device, td_program *program,
                              td_ticket after, td_label label, tandem_error *err)
{
    TD_TRY(make_room(timeline, err));
    td_submission work = {device, .label = label, .launched_ns = traced_now_ns(timeline)};
    TD_TRY(td_device_run(device, program, after, &work.ticket, err));
    append(timeline, work);
    return TANDEM_OK;
}

tandem_status td_timeline_copy(td_timeline *timeline, td_device *device, td_copies *copies,
                               td_ticket after, td_label label, tandem_error *err)
{
    size_t count = copies->list.size / sizeof(td_copy);
    copies->list.size = 0;
    if (copies->failed)
        return td_fail_no_memory(err);
    if (count == 0)
        return TANDEM_OK;
    TD_TRY(make_room(timeline, err));
    td_submission work = {device, .label = label, .launched_ns = traced_now_ns(timeline)};
    TD_TRY(td_device_copy(device, timeline->queue, (const td_copy *)copies->list.data, count, after,
                          &work.ticket, err));
    append(timeline, work);
    return TANDEM_OK;
}

tandem_status td_timeline_skip(td_timeline *timeline, tandem_error *err)
{
    TD_TRY(make_room(timeline, err));
    append(timeline, (td_submission){0});
    return TANDEM_OK;
}

/* A device tells how long work took, but not when, so a slice starts as early as it can have. One
 * without a time is given none, unless it is on the bus: that ends when it was seen to be done. */
static void trace_work(td_timeline *timeline, const td_submission *work)
{
    uint64_t seen_ns = work->seen_ns;
    uint64_t *idle_ns = &timeline->idle_ns[work->label.track];
    uint64_t queued_ns = work->launched_ns + work->launch_ns;
    uint64_t start_ns = TD_MAX(*idle_ns, TD_MIN(queued_ns, TD_SUB_OR_ZERO(seen_ns, work->busy_ns)));
    bool is_open_ended = !work->busy_ns && timeline->queue == TD_QUEUE_TRANSFER;
    *idle_ns = is_open_ended ? seen_ns : start_ns + work->busy_ns;
    td_trace_add(timeline->trace, &(td_slice){work->label.name,
                                              work->label.track,
                                              start_ns,
                                              *idle_ns,
                                              {{"stage", work->label.stage},
                                               {"rows", work->label.rows},
                                               {"launch_ns", work->launch_ns},
                                               {"queue_ns", TD_SUB_OR_ZERO(start_ns, queued_ns)}}});
}

static tandem_status ask_time(td_submission *work, tandem_error *err)
{
    return td_device_wait_timed(work->device, work->ticket, 0, &work->busy_ns, err);
}

tandem_status td_timeline_trace(td_timeline *timeline, tandem_error *err)
{
    for (; timeline->trace && timeline->traced < timeline->done; timeline->traced++) {
        td_submission *work = &timeline->ring[(timeline->traced + 1) % TD_TIMELINE_LENGTH];
        if (work->device && !timeline->is_timed)
            TD_TRY(ask_time(work, err));
        if (work->device)
            trace_work(timeline, work);
    }
    return TANDEM_OK;
}

static tandem_status retire(td_timeline *timeline, uint64_t serial, tandem_error *err)
{
    uint64_t seen_ns = traced_now_ns(timeline);
    for (; timeline->done < serial; timeline->done++) {
        td_submission *work = &timeline->ring[(timeline->done + 1) % TD_TIMELINE_LENGTH];
        work->seen_ns = seen_ns;
        if (work->device && timeline->is_timed)
            TD_TRY(ask_time(work, err));
    }
    return TANDEM_OK;
}

/* Each device's queue runs in order, so only its latest work needs waiting for. */
tandem_status td_timeline_wait(td_timeline *timeline, uint64_t serial, bool blocks,
                               tandem_error *err)
{
    const td_device *asked[TD_MAX_SITES];
    size_t count = 0;
    uint64_t start_ns = traced_now_ns(timeline);
    for (uint64_t at = serial; at > timeline->done; at--) {
        const td_submission *work = &timeline->ring[at % TD_TIMELINE_LENGTH];
        size_t i = 0;
        while (i < count && asked[i] != work->device)
            i++;
        if (i < count || !work->device)
            continue;
        asked[count++] = work->device;
        TD_TRY(td_device_wait(work->device, work->ticket, blocks ? TD_FOREVER : 0, err));
    }
    if (blocks && count)
        trace_engine(timeline, "wait", start_ns, traced_now_ns(timeline));
    return retire(timeline, serial, err);
}

void td_timeline_poll(td_timeline *timeline)
{
    while (timeline->done < timeline->issued &&
           !td_timeline_wait(timeline, timeline->done + 1, false, NULL))
        ;
}

uint64_t td_timeline_busy_ns(const td_timeline *timeline, uint64_t serial)
{
    return timeline->issued - serial < TD_TIMELINE_LENGTH
               ? timeline->ring[serial % TD_TIMELINE_LENGTH].busy_ns
               : 0;
}
