#include "server/log.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Two such lines are under PIPE_BUF, which a pipe that polls as writable takes at once. */
#define MAX_LINE_BYTES 1024

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t dropped;
static char logged_names[8192];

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

static bool is_new(const char *name)
{
    pthread_mutex_lock(&lock);
    size_t used = strlen(logged_names), room = sizeof(logged_names) - used;
    bool is_added =
        strlen(name) + sizeof(SRV_NAMES_SEPARATOR) <= room && !srv_names_have(logged_names, name);
    if (is_added)
        snprintf(logged_names + used, room, "%s" SRV_NAMES_SEPARATOR, name);
    pthread_mutex_unlock(&lock);
    return is_added;
}

void srv_log_once(const char *what, const srv_names *names)
{
    srv_names copy = *names;
    char *rest = copy.text;
    for (const char *name; (name = strtok_r(rest, SRV_NAMES_SEPARATOR, &rest)) != NULL;) {
        if (is_new(name))
            srv_log("warning: %s: %s", what, name);
    }
}
