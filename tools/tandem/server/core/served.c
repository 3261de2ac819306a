#include "server/core/served.h"

#include <stdio.h>
#include <string.h>

#include "common/result.h"

json_t *srv_served_name(const char *operand)
{
    if (strncmp(operand, "hf:", 3) == 0)
        return cli_json_text(operand + 3);
    char path[4096];
    size_t length = (size_t)snprintf(path, sizeof(path), "%.4095s", operand);
    while (length > 1 && path[length - 1] == '/')
        path[--length] = '\0';
    if (length > 5 && strcmp(path + length - 5, ".gguf") == 0)
        path[length - 5] = '\0';
    return cli_json_text(strrchr(path, '/') ? strrchr(path, '/') + 1 : path);
}

tandem_status srv_served_describe(srv_served *served, tandem_error *err)
{
    served->defaults = (tandem_request_params){.size = sizeof(served->defaults), .temperature = 1};
    return tandem_model_sampling(served->model, &served->defaults, err);
}
