#include "common/model.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "common/cli.h"
#include "hub/hub.h"

typedef enum use {
    USE_TEXT,
    USE_HEADERS,
    USE_WEIGHTS,
} use;

const char *cli_model_repository(const char *operand)
{
    static const char *const starts[] = {"https://", "huggingface.co/", "hf.co/"};
    const char *rest = operand;
    for (size_t i = 0; i < sizeof(starts) / sizeof(starts[0]); i++) {
        if (strncmp(rest, starts[i], strlen(starts[i])) == 0)
            rest += strlen(starts[i]);
    }
    char owner[128];
    snprintf(owner, sizeof(owner), "%.*s", (int)strcspn(rest, "/:"), rest);
    bool has_form = fnmatch("[[:alnum:]]*/?*", rest, FNM_PATHNAME) == 0 &&
                    rest[strlen(owner)] == '/' && fnmatch("*.gguf", rest, 0) != 0;
    return has_form && access(owner, F_OK) != 0 && access(operand, F_OK) != 0 ? rest : NULL;
}

/* A mistyped path must not start a download, so such a name is only pointed out. */
static bool check_prefix(const char *operand)
{
    const char *repository = cli_model_repository(operand);
    return !repository ||
           !cli_fail(CLI_FAILED, "%s: there is no such file or folder; to download it, write hf:%s",
                     operand, repository);
}

static tandem_model *open_path(const char *path, use wanted, bool is_cached)
{
    tandem_model *model;
    tandem_error err;
    if ((wanted == USE_TEXT ? tandem_model_open_text : tandem_model_open)(path, &model, &err))
        cli_fail(CLI_FAILED, "%s%s", err.message,
                 is_cached && err.status == TANDEM_E_FORMAT ? " (`tandem pull` repairs the cache)"
                                                            : "");
    return model;
}

static tandem_model *open_from_hub(const char *operand, use wanted)
{
#if TD_HAVE_DOWNLOADER
    hub_name name;
    hub_text path;
    tandem_model *model = NULL;
    tandem_error err;
    bool found = hub_name_parse(operand, &name, &err);
    if (found && wanted == USE_HEADERS)
        found = hub_get_headers(&name, &model, &path, &err);
    else if (found)
        found = hub_get(&name, wanted == USE_TEXT ? HUB_NEED_TEXT : HUB_NEED_MODEL, &path, &err);
    if (found)
        return model ? model : open_path(path.text, wanted, true);
    cli_fail(CLI_FAILED, "%s: %s", operand, err.message);
#else
    (void)wanted;
    cli_fail(CLI_FAILED, "%s: this build does not download; give the model's path", operand);
#endif
    return NULL;
}

static tandem_model *open_model(const char *name, use wanted)
{
    if (!check_prefix(name))
        return NULL;
    tandem_model *model =
        strncmp(name, "hf:", 3) == 0 ? open_from_hub(name, wanted) : open_path(name, wanted, false);
#ifdef __GLIBC__
    malloc_trim(0); /* parsing tokenizer.json leaves tens of megabytes of free heap */
#endif
    return model;
}

tandem_model *cli_model_open(const char *name)
{
    return open_model(name, USE_WEIGHTS);
}

tandem_model *cli_model_open_text(const char *name)
{
    return open_model(name, USE_TEXT);
}

tandem_model *cli_model_open_headers(const char *name)
{
    return open_model(name, USE_HEADERS);
}

bool cli_model_fetch(const char **name, cli_model_path *storage)
{
    if (strncmp(*name, "hf:", 3) != 0)
        return check_prefix(*name);
#if TD_HAVE_DOWNLOADER
    hub_name parsed;
    hub_text path;
    tandem_error err;
    if (!hub_name_parse(*name, &parsed, &err) || !hub_get(&parsed, HUB_NEED_MODEL, &path, &err))
        return !cli_fail(CLI_FAILED, "%s: %s", *name, err.message);
    snprintf(storage->text, sizeof(storage->text), "%s", path.text);
    *name = storage->text;
    return true;
#else
    (void)storage;
    return !cli_fail(CLI_FAILED, "%s: this build does not download; give the model's path", *name);
#endif
}
