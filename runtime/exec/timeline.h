/* One of the machine's timelines (sched/order.h): submissions, to one device or several, numbered
 * from 1 and seen to end in order. It maps each serial to a device's ticket, and writes the slices
 * of the trace. */
#ifndef TD_EXEC_TIMELINE_H
#define TD_EXEC_TIMELINE_H

#include "exec/trace.h"
#include "layout/placement.h"

/* More than the CPU's attention can be behind, which is a job for each running request. */
#define TD_TIMELINE_LENGTH (2 * TD_MAX_RUNNING)

/* The trace's tracks. */
enum {
    TD_TRACE_STEPS = 1,
    TD_TRACE_ENGINE,
    TD_TRACE_SITES, /* for each in turn: its kernels, then its copies */
    TD_TRACE_HOST_ATTENTION = TD_TRACE_SITES + 2 * TD_MAX_SITES,
    TD_TRACE_HOST_COPIES,
    TD_TRACE_TRACKS,
};

/* What the trace says of a submission. */
typedef struct td_label {
    const char *name;
    uint32_t track, stage, rows;
} td_label;

typedef struct td_submission {
    td_device *device; /* NULL: there was nothing to do */
    td_ticket ticket;
    td_label label;
    uint64_t launched_ns; /* when this thread began to submit it */
    uint64_t launch_ns;   /* how long that took */
    uint64_t busy_ns;     /* how long the device worked on it */
    uint64_t seen_ns;     /* when this thread saw that it was done */
} td_submission;

/* Zero it, and set the first three fields. */
typedef struct td_timeline {
    td_queue queue;
    td_trace *trace;               /* may be NULL */
    bool is_timed;                 /* it keeps `busy_ns` even without a trace */
    uint64_t issued, done, traced; /* the latest serial to be submitted, seen to end, and traced */
    uint64_t idle_ns[TD_TRACE_TRACKS]; /* by track: when its latest slice ended */
    td_submission ring[TD_TIMELINE_LENGTH];
} td_timeline;

/* Copies for one submission. Zero is the empty list; free `list` at the end. */
typedef struct td_copies {
    td_bytes list; /* td_copy */
    bool failed;   /* memory ran out, which td_timeline_copy() reports */
} td_copies;

/* Copies all of `from`. Neighbours at both ends become one copy. */
void td_copies_add(td_copies *copies, td_span from, td_span to);

static inline td_span td_rows_range(td_rows rows, uint32_t first, uint32_t count)
{
    uint64_t bytes = rows.stride * sizeof(float);
    return td_subspan(rows.span, first * bytes, count * bytes);
}

/* After each of these three, `issued` is the work's number. Copying empties `copies`, and does
 * nothing if there are none. */
tandem_status td_timeline_run(td_timeline *timeline, td_device *device, td_program *program,
                              td_ticket after, td_label label, tandem_error *err);
tandem_status td_timeline_copy(td_timeline *timeline, td_device *device, td_copies *copies,
                               td_ticket after, td_label label, tandem_error *err);
tandem_status td_timeline_skip(td_timeline *timeline, tandem_error *err);

/* For all work up to `serial`. Unless it `blocks`, TANDEM_E_TIMEOUT says that some is not done. */
tandem_status td_timeline_wait(td_timeline *timeline, uint64_t serial, bool blocks,
                               tandem_error *err);

static inline tandem_status td_timeline_drain(td_timeline *timeline, tandem_error *err)
{
    return td_timeline_wait(timeline, timeline->issued, true, err);
}

/* Takes note of what has ended, so that the trace shows it ending no later than now. */
void td_timeline_poll(td_timeline *timeline);

/* Adds the work that is done to the trace, if there is one. Asking a GPU for its times may wait
 * until it is idle, as lavapipe does, so this is left until a step ends or they would be lost. */
tandem_status td_timeline_trace(td_timeline *timeline, tandem_error *err);

/* Of work that is done; 0 if that is not known. */
uint64_t td_timeline_busy_ns(const td_timeline *timeline, uint64_t serial);

#endif
