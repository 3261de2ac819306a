#include "hub/settings.h"

#include <ctype.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define MAX_CACHE_PATH 2000
#define MAX_ENDPOINT 500
#define DEFAULT_STALL_S 30

/* An empty variable counts as unset. */
static const char *variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static bool is_true(const char *value)
{
    return strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 ||
           strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0;
}

/* Files of settings, unlike shells, leave "~" as it is. */
static hub_text expand_home(const char *path)
{
    if (path[0] != '~' || (path[1] && path[1] != '/'))
        return hub_format("%s", path);
    const char *home = variable("HOME", NULL);
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    return hub_format("%s%s", home ? home : user ? user->pw_dir : "~", path + 1);
}

static bool read_cache(const char *home, hub_text *out, tandem_error *err)
{
    hub_text usual = hub_format("%s/hub", home), here;
    *out = expand_home(variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", usual.text)));
    if (out->text[0] == '~')
        return hub_fail(err, "cannot tell where %s is; set HF_HOME", out->text);
    if (out->text[0] != '/' && getcwd(here.text, sizeof(here.text)))
        *out = hub_format("%s/%s", here.text, out->text);
    return strlen(out->text) <= MAX_CACHE_PATH ||
           hub_fail(err, "the cache's path is over %d bytes long; shorten it", MAX_CACHE_PATH);
}

static bool read_endpoint(hub_text *out, tandem_error *err)
{
    *out = hub_format("%s", variable("HF_ENDPOINT", "https://huggingface.co"));
    size_t length = strlen(out->text);
    while (length && out->text[length - 1] == '/')
        out->text[--length] = '\0';
    if (length > MAX_ENDPOINT ||
        (strncasecmp(out->text, "https://", 8) != 0 && strncasecmp(out->text, "http://", 7) != 0))
        return hub_fail(
            err, "HF_ENDPOINT must start with https:// or http://, and have at most %d bytes",
            MAX_ENDPOINT);
    return true;
}

/* No message repeats the token. */
static bool read_token(const char *home, hub_text *out, tandem_error *err)
{
    if (is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "")))
        return true;
    hub_text raw = hub_format("%s", variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN", "")));
    hub_text source = hub_format("HF_TOKEN");
    if (!*raw.text) {
        source = expand_home(variable("HF_TOKEN_PATH", hub_format("%s/token", home).text));
        FILE *file = fopen(source.text, "re");
        if (file) {
            raw.text[fread(raw.text, 1, sizeof(raw.text) - 1, file)] = '\0';
            fclose(file);
        }
    }
    const char *start = raw.text + strspn(raw.text, " \t\r\n"), *end = start;
    while (isgraph((unsigned char)*end))
        end++;
    *out = hub_format("%.*s", (int)(end - start), start);
    return end[strspn(end, " \t\r\n")] == '\0' ||
           hub_fail(err, "%s holds more than a token; correct it", source.text);
}

bool hub_settings_read(hub_settings *out, tandem_error *err)
{
    hub_text usual = hub_format("%s/huggingface", variable("XDG_CACHE_HOME", "~/.cache"));
    hub_text home = expand_home(variable("HF_HOME", usual.text));
    long stall_s = strtol(variable("HF_HUB_DOWNLOAD_TIMEOUT", ""), NULL, 10);
    *out = (hub_settings){
        .ca_file = variable("SSL_CERT_FILE",
                            variable("REQUESTS_CA_BUNDLE", variable("CURL_CA_BUNDLE", NULL))),
        .stall_s = stall_s > 0 && stall_s <= 86400 ? stall_s : DEFAULT_STALL_S,
        .is_offline = is_true(variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE", ""))),
    };
    return read_cache(home.text, &out->cache, err) && read_endpoint(&out->endpoint, err) &&
           read_token(home.text, &out->token, err);
}
