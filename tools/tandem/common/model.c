#include "common/model.h"

#include <stdlib.h>
#include <string.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "common/cli.h"
#include "hub/hub.h"

static char *path_of(const char *operand, hub_need need)
{
#if TD_HAVE_DOWNLOADER
    hub_name name;
    hub_text cached;
    tandem_error err;
    if (hub_is_name(operand)) {
        if (!hub_name_parse(operand, &name, &err) || !hub_get(&name, need, &cached, &err)) {
            cli_fail(CLI_FAILED, "%s: %s", operand, err.message);
            return NULL;
        }
        operand = cached.text;
    }
#else
    (void)need;
    if (strncmp(operand, "hf:", 3) == 0) {
        cli_fail(CLI_FAILED, "%s: this build does not download; give the model's path", operand);
        return NULL;
    }
#endif
    char *path = strdup(operand);
    if (!path)
        cli_out_of_memory();
    return path;
}

static tandem_model *open_model(const char *name, hub_need need)
{
    char *path = path_of(name, need);
    tandem_model *model = NULL;
    tandem_error err;
    if (path &&
        (need == HUB_NEED_TEXT ? tandem_model_open_text : tandem_model_open)(path, &model, &err))
        cli_fail(CLI_FAILED, "%s%s", err.message,
                 strcmp(name, path) != 0 && err.status == TANDEM_E_FORMAT
                     ? " (`tandem pull` repairs the cache)"
                     : "");
    free(path);
#ifdef __GLIBC__
    malloc_trim(0); /* parsing tokenizer.json leaves tens of megabytes of free heap */
#endif
    return model;
}

tandem_model *cli_model_open(const char *name)
{
    return open_model(name, HUB_NEED_MODEL);
}

tandem_model *cli_model_open_text(const char *name)
{
    return open_model(name, HUB_NEED_TEXT);
}
