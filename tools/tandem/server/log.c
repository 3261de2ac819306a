#include "server/log.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

/* Two such lines are under PIPE_BUF, which a pipe that polls as writable takes at once. */
#define MAX_LINE_BYTES 1024

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t dropped;

void srv_log(const char *format, ...)
{
    char line[MAX_LINE_BYTES], notice[96] = "";
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);

    pthread_mutex_lock(&lock);
    struct pollfd log = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (poll(&log, 1, 0) > 0) {
        if (dropped)
            snprintf(notice, sizeof(notice),
                     "tandem: %zu lines were dropped while nobody read the log\n", dropped);
        fprintf(stderr, "%standem: %s\n", notice, line);
        dropped = 0;
    } else {
        dropped++;
    }
    pthread_mutex_unlock(&lock);
}
