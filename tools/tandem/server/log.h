/* The log of a running server. It never waits: a line that stderr has no room for is dropped, and
 * the next that gets through says how many were. Any thread may call. */
#ifndef TD_SERVER_LOG_H
#define TD_SERVER_LOG_H

__attribute__((format(printf, 1, 2))) void srv_log(const char *format, ...);

#endif
