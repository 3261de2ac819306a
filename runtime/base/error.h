/* Filling a caller's tandem_error, which may be NULL. */
#ifndef TD_BASE_ERROR_H
#define TD_BASE_ERROR_H

#include <inttypes.h>

#include "tandem/status.h"

#define TD_PRINTF(format_at) __attribute__((format(printf, (format_at), (format_at) + 1)))

TD_PRINTF(3) void td_error_set(tandem_error *err, tandem_status status, const char *format, ...);
TD_PRINTF(2) void td_error_prefix(tandem_error *err, const char *format, ...);

/* These yield `status`. They are macros so that analysers see a failing path fail. */
#define td_fail(err, status, ...) \
    (td_error_set((err), (status), __VA_ARGS__), (tandem_status)(status))
#define td_fail_no_memory(err) td_fail((err), TANDEM_E_NO_MEMORY, "out of host memory")

/* Puts "what was being done: " before the message of a failure that is being passed on. */
#define td_context(err, status, ...) (td_error_prefix((err), __VA_ARGS__), (tandem_status)(status))

/* In a message: a field of the engine's parameters. The command shows its flag for it instead. */
#define TD_PARAM(field) "tandem_engine_params." #field

/* Returns from the calling function if `call` fails. Only where nothing needs cleaning up. */
#define TD_TRY(call)                       \
    do {                                   \
        tandem_status try_status = (call); \
        if (try_status)                    \
            return try_status;             \
    } while (0)

/* A byte count for messages, such as "1.5 GiB". */
typedef struct td_size_text {
    char text[24];
} td_size_text;

td_size_text td_size(uint64_t bytes);

#endif
