/* Formatted text and errors for the downloader. */
#ifndef TD_HUB_MESSAGE_H
#define TD_HUB_MESSAGE_H

#include <inttypes.h>
#include <stdbool.h>

#include "tandem/status.h"

#define HUB_PRINTF(format_at) __attribute__((format(printf, (format_at), (format_at) + 1)))

/* The parts of paths and URLs have limits such that the whole always fits. */
typedef struct hub_text {
    char text[4096];
} hub_text;

HUB_PRINTF(1) hub_text hub_format(const char *format, ...);

/* Such as "1.5 GiB". */
hub_text hub_size(uint64_t bytes);

/* Control characters become "?", since parts of a message come from the server. The arguments may
 * include the earlier message. */
HUB_PRINTF(2) void hub_error_set(tandem_error *err, const char *format, ...);

/* Yields false. */
#define hub_fail(err, ...) (hub_error_set((err), __VA_ARGS__), false)

#endif
