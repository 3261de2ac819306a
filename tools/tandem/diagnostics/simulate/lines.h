/* Lines of a trace, gathered for a message. */
#ifndef TD_DIAGNOSTICS_SIMULATE_LINES_H
#define TD_DIAGNOSTICS_SIMULATE_LINES_H

#include <stddef.h>

#define SIM_LISTED_RUNS 20U

/* The first runs of consecutive lines. Starts as zeros. */
typedef struct sim_lines {
    struct {
        size_t first, last;
    } runs[SIM_LISTED_RUNS];
    size_t run_count, unlisted, latest;
} sim_lines;

/* Passes over a line that is not beyond the latest, as when a trace repeats, and line 0. */
void sim_lines_add(sim_lines *lines, size_t line);

typedef struct sim_lines_text {
    char text[SIM_LISTED_RUNS * 44 + 48];
} sim_lines_text;

/* Such as "line 3" or "lines 3, 7-9 and 12 more". */
sim_lines_text sim_lines_describe(const sim_lines *lines);

#endif
