#include "hub/progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define WIPE "\r\033[K"
#define BAR_CELLS 20
#define REDRAW_S 0.1

static double now_s(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* 0 if stderr cannot show a bar. */
static int columns(void)
{
    const char *kind = getenv("TERM");
    struct winsize size;
    if ((kind && strcmp(kind, "dumb") == 0) || ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0)
        return 0;
    return size.ws_col ? size.ws_col : 80;
}

hub_progress hub_progress_start(const char *verb, const char *name, uint64_t first, uint64_t total)
{
    return (hub_progress){
        .verb = verb, .name = name, .first = first, .total = total, .started_s = now_s()};
}

static hub_text speed_and_time_left(const hub_progress *progress, uint64_t done)
{
    double elapsed_s = progress->drawn_s - progress->started_s;
    if (done <= progress->first || elapsed_s < REDRAW_S)
        return (hub_text){0};
    double rate = (double)(done - progress->first) / elapsed_s;
    double left_s = (double)(progress->total - done) / rate;
    return hub_format(", %s/s, %.0f %s left", hub_size((uint64_t)rate).text,
                      left_s < 100 ? left_s : left_s / 60, left_s < 100 ? "s" : "min");
}

void hub_progress_update(hub_progress *progress, uint64_t done)
{
    double now = now_s();
    if (now - progress->drawn_s < REDRAW_S || !progress->total)
        return;
    progress->drawn_s = now;
    int width = columns();
    if (!width)
        return;
    double share = (double)done / (double)progress->total;
    char bar[BAR_CELLS + 1] = {0};
    for (int cell = 0; cell < BAR_CELLS; cell++)
        bar[cell] = cell + 1 <= share * BAR_CELLS ? '#' : '.';
    hub_text line = hub_format("%s [%s] %3d%% of %s%s  %s", progress->verb, bar, (int)(100 * share),
                               hub_size(progress->total).text,
                               speed_and_time_left(progress, done).text, progress->name);
    fprintf(stderr, WIPE "%.*s", width - 1, line.text); /* a line that wraps cannot be wiped */
    progress->is_drawn = true;
}

void hub_progress_end(hub_progress *progress)
{
    if (progress->is_drawn)
        fputs(WIPE, stderr);
    progress->is_drawn = false;
}

void hub_progress_say(const char *format, ...)
{
    hub_text line;
    va_list args;
    va_start(args, format);
    vsnprintf(line.text, sizeof(line.text), format, args);
    va_end(args);
    fprintf(stderr, "%standem: %s\n", columns() ? WIPE : "", line.text);
}
