/* A line on the terminal that shows how far a batch has come. */
#ifndef TD_CLI_PROGRESS_H
#define TD_CLI_PROGRESS_H

#include <stdbool.h>
#include <stddef.h>

/* Zero shows nothing. The owner keeps the counts up. */
typedef struct cli_progress {
    const char *noun;   /* what is counted; at first "requests" */
    size_t total, done; /* with those of earlier runs */
    size_t tokens;      /* that this run has generated or embedded */

    size_t done_before;
    double started, drawn; /* in seconds */
    bool is_shown, is_drawn;
} cli_progress;

/* It shows only if stderr is a terminal. */
cli_progress cli_progress_start(size_t total, size_t done_before);

/* Draws the line, a few times a second however often it is called. */
void cli_progress_draw(cli_progress *progress);

/* Call it before anything else is written to the terminal. */
void cli_progress_wipe(cli_progress *progress);

#endif
