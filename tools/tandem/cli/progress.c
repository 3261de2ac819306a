#include "cli/progress.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "server/core/clock.h"

#define WIPE "\r\033[K"
#define REDRAW_SECONDS 0.2

cli_progress cli_progress_start(size_t total, size_t done_before)
{
    const char *kind = getenv("TERM");
    return (cli_progress){
        .noun = "requests",
        .total = total,
        .done = done_before,
        .done_before = done_before,
        .started = srv_seconds(),
        .is_shown = total > 0 && isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0),
    };
}

/* At the mean rate of this run. */
static void write_rates(const cli_progress *p, char *text, size_t capacity)
{
    double seconds = p->drawn - p->started, rate = (double)(p->done - p->done_before) / seconds;
    if (p->done == p->done_before) {
        snprintf(text, capacity, "%.0f tokens/s", (double)p->tokens / seconds);
        return;
    }
    long left = lround(ceil((double)(p->total - p->done) / rate));
    snprintf(text, capacity, "%.*f %s/s, %.0f tokens/s, %ld:%02ld:%02ld left", rate < 10 ? 2 : 0,
             rate, p->noun, (double)p->tokens / seconds, left / 3600, left / 60 % 60, left % 60);
}

void cli_progress_draw(cli_progress *progress)
{
    if (!progress->is_shown ||
        srv_seconds() < fmax(progress->drawn, progress->started) + REDRAW_SECONDS)
        return;
    progress->drawn = srv_seconds();
    char rates[128], line[200];
    write_rates(progress, rates, sizeof(rates));
    snprintf(line, sizeof(line), "%zu of %zu done (%zu%%), %s", progress->done, progress->total,
             100 * progress->done / progress->total, rates);

    /* A line that wraps cannot be wiped. */
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    fprintf(stderr, WIPE "%.*s", (size.ws_col ? size.ws_col : 80) - 1, line);
    progress->is_drawn = true;
}

void cli_progress_wipe(cli_progress *progress)
{
    if (progress->is_drawn)
        fputs(WIPE, stderr);
    progress->is_drawn = false;
}
