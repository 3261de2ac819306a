/* The log of a running server. It never waits: a line that stderr has no room for is dropped, and
 * the next that gets through says how many were. Any thread may call. */
#ifndef TD_SERVER_LOG_H
#define TD_SERVER_LOG_H

#include "server/core/names.h"

__attribute__((format(printf, 1, 2))) void srv_log(const char *format, ...);

/* A line for each of the names that has not had one. After some hundreds there are no more. */
void srv_log_once(const char *what, const srv_names *names);

#endif
