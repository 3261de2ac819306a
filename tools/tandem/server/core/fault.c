#include "server/core/fault.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/result.h"
#include "common/wording.h"
#include "server/core/values.h"

srv_path srv_path_of(const char *format, ...)
{
    srv_path path;
    va_list args;
    va_start(args, format);
    vsnprintf(path.text, sizeof(path.text), format, args);
    va_end(args);
    return path;
}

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

bool srv_fail_shutting_down(srv_fault *fault)
{
    return srv_fail(fault, 503, "shutting_down", "the server is shutting down");
}

bool srv_fail_queue_full(srv_fault *fault, size_t waiting)
{
    return srv_fail(fault, 429, "queue_full", "%zu requests are waiting already; try again later",
                    waiting);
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

json_t *srv_fault_json(const srv_fault *fault)
{
    const char *type = "invalid_request_error";
    if (fault->status >= 500)
        type = "server_error";
    else if (fault->status == 429)
        type = "rate_limit_error";
    return srv_pack("{s{soss so? ss?}}", "error", "message", cli_json_text(fault->message), "type",
                    type, "param", *fault->param ? cli_json_text(fault->param) : NULL, "code",
                    fault->code);
}
