#include "model.h"

#include <stdlib.h>
#include <string.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "cli.h"

char *cli_model_path(const char *name)
{
    char *path = strdup(name);
    if (!path)
        cli_out_of_memory();
    return path;
}

tandem_model *cli_model_open(const char *name)
{
    char *path = cli_model_path(name);
    tandem_model *model = NULL;
    tandem_error err;
    if (path && tandem_model_open(path, &model, &err))
        cli_fail(CLI_FAILED, "%s", err.message);
    free(path);
#ifdef __GLIBC__
    malloc_trim(0); /* parsing tokenizer.json leaves tens of megabytes of free heap */
#endif
    return model;
}
