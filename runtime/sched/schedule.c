#include "sched/schedule.h"

#include <stdlib.h>
#include <string.h>

#define MAX_STRIDE 1024UL

const char *td_schedule_name(td_schedule schedule)
{
    static const char *const names[TD_SCHEDULES] = {"auto",   "device-only", "split", "pipeline",
                                                    "stride", "overlap",     "apex"};
    return names[schedule];
}

static tandem_status parse_stride(const char *text, const char *rest, uint32_t *stride,
                                  tandem_error *err)
{
    size_t digits = *rest == ':' ? strspn(rest + 1, "0123456789") : 0;
    unsigned long layers = digits && !rest[1 + digits] ? strtoul(rest + 1, NULL, 10) : 0;
    if (layers < 1 || layers > MAX_STRIDE)
        return td_fail(err, TANDEM_E_INVALID,
                       "the schedule \"%s\" needs a number of layers from 1 to %lu, as in stride:8",
                       text, MAX_STRIDE);
    *stride = (uint32_t)layers;
    return TANDEM_OK;
}

tandem_status td_schedule_parse(const char *text, td_schedule *schedule, uint32_t *stride,
                                tandem_error *err)
{
    *stride = 0;
    for (*schedule = 0; *schedule < TD_SCHEDULES; ++*schedule) {
        const char *name = td_schedule_name(*schedule);
        if (text && *schedule == TD_SCHEDULE_STRIDE && strncmp(text, name, strlen(name)) == 0)
            return parse_stride(text, text + strlen(name), stride, err);
        if (!text || strcmp(text, name) == 0)
            return TANDEM_OK;
    }
    return td_fail(err, TANDEM_E_INVALID,
                   "the schedule \"%s\" is not available; use auto, device-only, split, pipeline, "
                   "stride:K, overlap or apex",
                   text);
}
