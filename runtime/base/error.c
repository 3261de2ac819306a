#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Messages quote names from files; keep them on one line and free of terminal escapes. */
static void blank_control_characters(char *text)
{
    for (; *text; text++) {
        if ((unsigned char)*text < ' ')
            *text = ' ';
    }
}

void td_error_set(tandem_error *err, tandem_status status, const char *format, ...)
{
    if (!err)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof(err->message), format, args);
    va_end(args);
    blank_control_characters(err->message);
    err->status = status;
}

void td_error_prefix(tandem_error *err, const char *format, ...)
{
    if (!err)
        return;
    char prefix[sizeof(err->message)];
    va_list args;
    va_start(args, format);
    vsnprintf(prefix, sizeof(prefix), format, args);
    va_end(args);

    tandem_error cause = *err;
    td_error_set(err, cause.status, "%s: %s", prefix, cause.message);
}

td_size_text td_size(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024; unit++)
        value /= 1024;

    td_size_text size;
    snprintf(size.text, sizeof(size.text), "%.*f %s", unit ? 1 : 0, value, units[unit]);
    return size;
}
