/* The schedules and their names; docs/scheduling.md explains each. */
#ifndef TD_SCHED_SCHEDULE_H
#define TD_SCHED_SCHEDULE_H

#include "base/error.h"

typedef enum td_schedule {
    TD_SCHEDULE_AUTO,
    TD_SCHEDULE_DEVICE_ONLY,
    TD_SCHEDULE_SPLIT,
    TD_SCHEDULE_PIPELINE,
    TD_SCHEDULE_STRIDE,
    TD_SCHEDULE_OVERLAP,
    TD_SCHEDULE_APEX, /* like AUTO, a way to choose: no step has this schedule */
    TD_SCHEDULES,
} td_schedule;

/* Without the ":K". */
const char *td_schedule_name(td_schedule schedule);

/* NULL is "auto". *stride is the K of "stride:K", else 0. */
tandem_status td_schedule_parse(const char *text, td_schedule *schedule, uint32_t *stride,
                                tandem_error *err);

#endif
