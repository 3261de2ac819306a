#include "exec/trace.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "os/file.h"
#include "os/thread.h"

#define OPENING "{\"traceEvents\":["

struct td_trace {
    FILE *file;
    uint64_t origin_ns;
    char path[];
};

static bool holds_something_else(const char *path)
{
    td_file *file;
    if (td_file_open(path, &file, NULL)) {
        /* A file that cannot be read may hold anything, and so may a disk. */
        struct stat info;
        return stat(path, &info) == 0 && (S_ISREG(info.st_mode) || S_ISBLK(info.st_mode));
    }
    char start[sizeof(OPENING)] = {0};
    bool is_other = file->size > 0 && (td_file_read(file, 0, start, sizeof(start) - 1, NULL) ||
                                       strcmp(start, OPENING) != 0);
    td_file_close(file);
    return is_other;
}

static tandem_status cannot_write(const char *path, tandem_error *err)
{
    return td_fail(err, TANDEM_E_IO,
                   "cannot write %s: %s; give " TD_PARAM(trace_path) " another path", path,
                   strerror(errno));
}

tandem_status td_trace_open(const char *path, td_trace **out, tandem_error *err)
{
    *out = NULL;
    if (holds_something_else(path))
        return td_fail(
            err, TANDEM_E_IO,
            TD_PARAM(trace_path) " would overwrite %s, which is not a trace; name another file",
            path);
    td_trace *trace = td_zalloc(sizeof(*trace) + strlen(path) + 1);
    if (!trace)
        return td_fail_no_memory(err);
    memcpy(trace->path, path, strlen(path) + 1);
    trace->origin_ns = td_now_ns();
    trace->file = fopen(path, "we");
    if (trace->file)
        fputs(OPENING "\n{\"ph\":\"M\",\"pid\":1,\"tid\":0,\"name\":\"process_name\","
                      "\"args\":{\"name\":\"tandem\"}}",
              trace->file);
    tandem_status status = trace->file ? td_trace_flush(trace, err) : cannot_write(path, err);
    if (status) {
        td_trace_close(trace);
        return status;
    }
    *out = trace;
    return TANDEM_OK;
}

void td_trace_close(td_trace *trace)
{
    if (trace && trace->file) {
        fputs("\n]}\n", trace->file);
        fclose(trace->file);
    }
    td_free(trace);
}

uint64_t td_trace_origin_ns(const td_trace *trace)
{
    return trace->origin_ns;
}

void td_trace_name_track(td_trace *trace, uint32_t track, const char *device, const char *name)
{
    fprintf(trace->file,
            ",\n{\"ph\":\"M\",\"pid\":1,\"tid\":%u,\"name\":\"thread_name\","
            "\"args\":{\"name\":\"%s%s%s\"}}"
            ",\n{\"ph\":\"M\",\"pid\":1,\"tid\":%u,\"name\":\"thread_sort_index\","
            "\"args\":{\"sort_index\":%u}}",
            track, name, *device ? " " : "", device, track, track);
}

/* By hand, since the embedding program's locale may write a decimal comma. */
static void put_microseconds(FILE *file, const char *key, uint64_t ns)
{
    fprintf(file, "\"%s\":%" PRIu64 ".%03u", key, ns / 1000, (unsigned)(ns % 1000));
}

void td_trace_add(td_trace *trace, const td_slice *slice)
{
    FILE *file = trace->file;
    fprintf(file, ",\n{\"ph\":\"X\",\"pid\":1,\"tid\":%u,\"name\":\"%s\",", slice->track,
            slice->name);
    put_microseconds(file, "ts", TD_SUB_OR_ZERO(slice->start_ns, trace->origin_ns));
    fputc(',', file);
    put_microseconds(file, "dur", TD_SUB_OR_ZERO(slice->end_ns, slice->start_ns));
    fputs(",\"args\":{", file);
    for (size_t i = 0; i < TD_COUNT(slice->args) && slice->args[i].name; i++)
        fprintf(file, "%s\"%s\":%" PRIu64, i ? "," : "", slice->args[i].name, slice->args[i].value);
    fputs("}}", file);
}

tandem_status td_trace_flush(td_trace *trace, tandem_error *err)
{
    if (trace && (fflush(trace->file) != 0 || ferror(trace->file)))
        return cannot_write(trace->path, err);
    return TANDEM_OK;
}
