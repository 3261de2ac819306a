/* A trace in Chrome's JSON format, which Perfetto and chrome://tracing read. */
#ifndef TD_EXEC_TRACE_H
#define TD_EXEC_TRACE_H

#include <stddef.h>

#include "base/error.h"

typedef struct td_trace td_trace;

typedef struct td_trace_arg {
    const char *name;
    uint64_t value;
} td_trace_arg;

/* Names need no escaping. Times are those of td_now_ns(). */
typedef struct td_slice {
    const char *name;
    uint32_t track;
    uint64_t start_ns, end_ns;
    td_trace_arg args[6]; /* up to the first without a name */
} td_slice;

/* Refuses to replace a file that holds anything but a trace. */
tandem_status td_trace_open(const char *path, td_trace **out, tandem_error *err);

/* Completes the file. Takes NULL. */
void td_trace_close(td_trace *trace);

/* The time that the trace shows as 0. */
uint64_t td_trace_origin_ns(const td_trace *trace);

/* Tracks are shown in the order of their numbers. */
void td_trace_name_track(td_trace *trace, uint32_t track, const char *device, const char *name);
void td_trace_add(td_trace *trace, const td_slice *slice);

/* Reports whether all that was added so far has been written. Takes NULL. */
tandem_status td_trace_flush(td_trace *trace, tandem_error *err);

#endif
