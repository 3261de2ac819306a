#include "server/page.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/sampling.h"
#include "server/core/values.h"

#define PLACEHOLDER "%NONCE%"
#define DEBIAN_JAVASCRIPT_DIR "/usr/share/javascript"

static const struct {
    const char *name, *path;
} libraries[] = {
    {"marked.js", "marked/marked.min.js"},
    {"highlight.js", "highlight.js/highlight.min.js"},
};

void srv_page_write(cli_text *page, cli_text *policy)
{
    char nonce[33];
    snprintf(nonce, sizeof(nonce), "%016" PRIx64 "%016" PRIx64, cli_random(), cli_random());
    const char *rest = srv_page_template;
    for (const char *at; (at = strstr(rest, PLACEHOLDER)) != NULL; rest = at + strlen(PLACEHOLDER))
        srv_print(page, "%.*s%s", (int)(at - rest), rest, nonce);
    srv_print(page, "%s", rest);
    srv_print(policy,
              "default-src 'none'; connect-src 'self'; img-src data:; style-src 'nonce-%s'; "
              "script-src 'nonce-%s'; frame-ancestors 'none'; form-action 'none'",
              nonce, nonce);
}

static bool open_file(const char *relative_path, srv_file *out, srv_fault *fault)
{
    const char *folder = getenv("TANDEM_JAVASCRIPT_DIR");
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", folder && *folder ? folder : DEBIAN_JAVASCRIPT_DIR,
             relative_path);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return errno == ENOENT || srv_fail(fault, 503, "unavailable", "cannot open %s: %s",
                                           relative_path, strerror(errno));
    struct stat info;
    if (fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode) && info.st_size > 0)
        *out = (srv_file){descriptor, (size_t)info.st_size};
    else
        close(descriptor);
    return true;
}

bool srv_page_open_library(const char *name, srv_file *out, srv_fault *fault)
{
    *out = (srv_file){0};
    for (size_t i = 0; i < sizeof(libraries) / sizeof(libraries[0]); i++) {
        if (strcmp(name, libraries[i].name) == 0)
            return open_file(libraries[i].path, out, fault);
    }
    return srv_fail(fault, 404, "not_found", "the page has no such file");
}
