#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

void td_log(const tandem_engine_params *params, tandem_log_level level, const char *format, ...)
{
    if (!params->log)
        return;
    char text[sizeof(tandem_error) + 256];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    params->log(params->log_user, level, text);
}
