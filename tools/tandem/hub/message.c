#include "hub/message.h"

#include <stdarg.h>
#include <stdio.h>

hub_text hub_format(const char *format, ...)
{
    hub_text result;
    va_list args;
    va_start(args, format);
    vsnprintf(result.text, sizeof(result.text), format, args);
    va_end(args);
    return result;
}

hub_text hub_size(uint64_t bytes)
{
    if (bytes < 1024)
        return hub_format("%" PRIu64 " B", bytes);
    const char *unit = "KMGTPE";
    double count = (double)bytes / 1024;
    for (; count >= 1024; unit++)
        count /= 1024;
    return hub_format("%.1f %ciB", count, *unit);
}

void hub_error_set(tandem_error *err, const char *format, ...)
{
    tandem_error result = {.status = TANDEM_E_IO};
    va_list args;
    va_start(args, format);
    vsnprintf(result.message, sizeof(result.message), format, args);
    va_end(args);
    for (char *at = result.message; *at; at++) {
        if ((unsigned char)*at < ' ' || *at == 0x7f)
            *at = '?';
    }
    *err = result;
}
