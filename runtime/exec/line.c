#include "exec/line.h"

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
    else
        copies->failed |= !td_bytes_append(list, &copy, sizeof(copy));
}

static uint64_t traced_now_ns(const td_line *line)
{
    return line->trace ? td_now_ns() : 0;
}

static void trace_engine(const td_line *line, const char *name, uint64_t start_ns, uint64_t end_ns)
{
    if (line->trace)
        td_trace_add(line->trace, &(td_slice){name, TD_TRACE_ENGINE, start_ns, end_ns, {{0}}});
}

static tandem_status make_room(td_line *line, tandem_error *err)
{
    TD_TRY(td_line_wait(line, TD_SUB_OR_ZERO(line->issued + 1, TD_LINE_LENGTH), true, err));
    return line->issued - line->traced < TD_TIMED_RUNS - 1 ? TANDEM_OK : td_line_trace(line, err);
}

static void append(td_line *line, td_submission work)
{
    work.launch_ns = work.device ? traced_now_ns(line) - work.launched_ns : 0;
    if (work.device)
        trace_engine(line, "launch", work.launched_ns, work.launched_ns + work.launch_ns);
    line->ring[++line->issued % TD_LINE_LENGTH] = work;
}

tandem_status td_line_run(td_line *line, td_device *device, td_program *program, td_ticket after,
                          td_label label, tandem_error *err)
{
    TD_TRY(make_room(line, err));
    td_submission work = {device, .label = label, .launched_ns = traced_now_ns(line)};
    TD_TRY(td_device_run(device, program, after, &work.ticket, err));
    append(line, work);
    return TANDEM_OK;
}

tandem_status td_line_copy(td_line *line, td_device *device, td_copies *copies, td_ticket after,
                           td_label label, tandem_error *err)
{
    size_t count = copies->list.size / sizeof(td_copy);
    copies->list.size = 0;
    if (copies->failed)
        return td_fail_no_memory(err);
    if (count == 0)
        return TANDEM_OK;
    TD_TRY(make_room(line, err));
    td_submission work = {device, .label = label, .launched_ns = traced_now_ns(line)};
    TD_TRY(td_device_copy(device, line->queue, (const td_copy *)copies->list.data, count, after,
                          &work.ticket, err));
    append(line, work);
    return TANDEM_OK;
}

tandem_status td_line_skip(td_line *line, tandem_error *err)
{
    TD_TRY(make_room(line, err));
    append(line, (td_submission){0});
    return TANDEM_OK;
}

/* A device tells how long work took, but not when, so a slice starts as early as it can have. One
 * without a time is given none, unless it is on the bus: that ends when it was seen to be done. */
static void trace_work(td_line *line, const td_submission *work)
{
    uint64_t seen_ns = work->seen_ns;
    uint64_t *idle_ns = &line->idle_ns[work->label.track];
    uint64_t queued_ns = work->launched_ns + work->launch_ns;
    uint64_t start_ns = TD_MAX(*idle_ns, TD_MIN(queued_ns, TD_SUB_OR_ZERO(seen_ns, work->busy_ns)));
    bool is_open_ended = !work->busy_ns && line->queue == TD_QUEUE_TRANSFER;
    *idle_ns = is_open_ended ? seen_ns : start_ns + work->busy_ns;
    td_trace_add(line->trace, &(td_slice){work->label.name,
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

tandem_status td_line_trace(td_line *line, tandem_error *err)
{
    for (; line->trace && line->traced < line->done; line->traced++) {
        td_submission *work = &line->ring[(line->traced + 1) % TD_LINE_LENGTH];
        if (work->device && !line->is_timed)
            TD_TRY(ask_time(work, err));
        if (work->device)
            trace_work(line, work);
    }
    return TANDEM_OK;
}

static tandem_status retire(td_line *line, uint64_t serial, tandem_error *err)
{
    uint64_t seen_ns = traced_now_ns(line);
    for (; line->done < serial; line->done++) {
        td_submission *work = &line->ring[(line->done + 1) % TD_LINE_LENGTH];
        work->seen_ns = seen_ns;
        if (work->device && line->is_timed)
            TD_TRY(ask_time(work, err));
    }
    return TANDEM_OK;
}

/* Each device's queue runs in order, so only its latest work needs waiting for. */
tandem_status td_line_wait(td_line *line, uint64_t serial, bool blocks, tandem_error *err)
{
    const td_device *asked[TD_MAX_SITES];
    size_t count = 0;
    uint64_t start_ns = traced_now_ns(line);
    for (uint64_t at = serial; at > line->done; at--) {
        const td_submission *work = &line->ring[at % TD_LINE_LENGTH];
        size_t i = 0;
        while (i < count && asked[i] != work->device)
            i++;
        if (i < count || !work->device)
            continue;
        asked[count++] = work->device;
        TD_TRY(td_device_wait(work->device, work->ticket, blocks ? TD_FOREVER : 0, err));
    }
    if (blocks && count)
        trace_engine(line, "wait", start_ns, traced_now_ns(line));
    return retire(line, serial, err);
}

void td_line_poll(td_line *line)
{
    while (line->done < line->issued && !td_line_wait(line, line->done + 1, false, NULL))
        ;
}

uint64_t td_line_busy_ns(const td_line *line, uint64_t serial)
{
    return line->issued - serial < TD_LINE_LENGTH ? line->ring[serial % TD_LINE_LENGTH].busy_ns : 0;
}
