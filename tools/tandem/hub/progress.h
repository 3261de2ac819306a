/* Progress on stderr: a bar on a terminal, and elsewhere a line for each file. */
#ifndef TD_HUB_PROGRESS_H
#define TD_HUB_PROGRESS_H

#include "hub/message.h"

typedef struct hub_progress {
    const char *verb, *name;
    uint64_t first, total; /* bytes */
    double started_s, drawn_s;
    bool is_drawn;
} hub_progress;

hub_progress hub_progress_start(const char *verb, const char *name, uint64_t first, uint64_t total);
void hub_progress_update(hub_progress *progress, uint64_t done);

/* Wipes the bar. */
void hub_progress_end(hub_progress *progress);

/* A line of its own, in place of any bar. */
HUB_PRINTF(1) void hub_progress_say(const char *format, ...);

#endif
