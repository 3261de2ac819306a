#include "server/access.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/cli.h"
#include "server/core/values.h"

/* An empty key is a mistake, and must not leave the server open. */
static bool add_keys(srv_access *access, const char *source, const cli_text *text)
{
    size_t size = access->keys.size, at = 0, number = 0;
    for (cli_text line; cli_next_line(text, &at, &number, &line);) {
        size_t first = strspn(line.data, " \t"), end = first;
        while (end < line.size && line.data[end] > ' ' && line.data[end] < 0x7F)
            end++;
        if (end == first || end + strspn(line.data + end, " \t\r") < line.size)
            return !cli_fail(CLI_FAILED,
                             "%s: a key must be printable ASCII without spaces, one to a line",
                             source);
        srv_print(&access->keys, "%.*s\n", (int)(end - first), line.data + first);
    }
    return access->keys.size > size || !cli_fail(CLI_FAILED, "%s: there is no key in it", source);
}

bool srv_access_read_keys(srv_access *access, const char *key, const char *path)
{
    const char *source = key ? "--api-key" : "TANDEM_API_KEY";
    key = key || path ? key : getenv(source);
    if (key && !add_keys(access, source, &(cli_text){(char *)key, strlen(key)}))
        return false;
    cli_text file = {0};
    bool is_valid = !path || (cli_read_text(path, &file) && add_keys(access, path, &file));
    free(file.data);
    return is_valid;
}

void srv_access_free(srv_access *access)
{
    free(access->keys.data);
    free(access->origins.data);
}

/* Its time does not tell how much of the text was right. */
static bool is_listed(const cli_text *list, const char *text)
{
    bool is_found = false;
    size_t at = 0, number = 0, length = strlen(text);
    for (cli_text line; cli_next_line(list, &at, &number, &line);) {
        volatile unsigned difference = line.size != length;
        for (size_t i = 0; i < line.size && i < length; i++)
            difference |= (unsigned char)(line.data[i] ^ text[i]);
        is_found |= difference == 0;
    }
    return is_found;
}

bool srv_access_takes_key(const srv_access *access, const char *authorization)
{
    if (access->keys.size == 0)
        return true;
    return authorization && strncasecmp(authorization, "Bearer ", 7) == 0 &&
           is_listed(&access->keys, authorization + 7 + strspn(authorization + 7, " "));
}

bool srv_access_shares_with(const srv_access *access, const char *origin)
{
    return is_listed(&access->origins, origin) || is_listed(&access->origins, "*");
}

/* Not a name that a stranger's DNS could point here. */
static bool is_fixed_host(const char *host)
{
    size_t length = strcspn(host, ":");
    return *host == '[' || strspn(host, "0123456789.") == length ||
           (length == 9 && strncasecmp(host, "localhost", 9) == 0);
}

bool srv_access_is_own(const srv_access *access, const char *origin, const char *host)
{
    const char *name = strstr(origin, "://");
    return name && host && strcasecmp(name + 3, host) == 0 &&
           (!access->is_loopback || access->keys.size || is_fixed_host(host));
}
