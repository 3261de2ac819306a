#include "server/core/fault.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/wording.h"

bool srv_refuse(srv_fault *fault, const char *param, const char *format, ...)
{
    *fault = (srv_fault){.status = 400};
    snprintf(fault->param, sizeof(fault->param), "%s", param);
    size_t length = (size_t)snprintf(fault->message, sizeof(fault->message), "%s ", fault->param);
    va_list args;
    va_start(args, format);
    vsnprintf(fault->message + length, sizeof(fault->message) - length, format, args);
    va_end(args);
    return false;
}

bool srv_fail(srv_fault *fault, unsigned status, const char *code, const char *format, ...)
{
    *fault = (srv_fault){.status = status, .code = code};
    va_list args;
    va_start(args, format);
    vsnprintf(fault->message, sizeof(fault->message), format, args);
    va_end(args);
    return false;
}

bool srv_blame(srv_fault *fault, const tandem_error *err, const json_t *request, const char *param)
{
    if (err->status == TANDEM_E_NO_MEMORY)
        return srv_fail(fault, 503, "out_of_memory", "%s", cli_with_flags(err->message).text);
    if (err->status != TANDEM_E_INVALID && err->status != TANDEM_E_UNSUPPORTED)
        return srv_fail(fault, 503, "engine_failed", "%s", cli_with_flags(err->message).text);
    srv_fail(fault, 400, NULL, "%s", cli_with_flags(err->message).text);
    const char *path = err->message + (err->message[0] == '"');
    snprintf(fault->param, sizeof(fault->param), "%.*s", (int)strcspn(path, " \".["), path);
    if (json_object_get(request, fault->param))
        snprintf(fault->param, sizeof(fault->param), "%.*s", (int)strcspn(path, " \""), path);
    else
        snprintf(fault->param, sizeof(fault->param), "%s", param);
    return false;
}
