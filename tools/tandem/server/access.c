#include "server/access.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/cli.h"
#include "server/core/values.h"

/* A file may have comments, from a # that starts a line or follows white space. An empty key is a
 * mistake, and must not leave the server open. */
static bool add_keys(srv_access *access, const char *source, const cli_text *text, bool is_file)
{
    size_t size = access->keys.size, at = 0, number = 0;
    for (cli_text line; cli_next_line(text, &at, &number, &line);) {
        size_t first = strspn(line.data, " \t"), end = first;
        if (is_file && line.data[first] == '#')
            continue;
        while (end < line.size && line.data[end] > ' ' && line.data[end] < 0x7F)
            end++;
        size_t rest = end + strspn(line.data + end, " \t\r");
        bool is_all = rest >= line.size || (is_file && line.data[rest] == '#');
        if (end == first || !is_all)
            return !cli_fail(CLI_FAILED,
                             "%s: a key must be printable ASCII without spaces, one to a line",
                             source);
        srv_print(&access->keys, "%.*s\n", (int)(end - first), line.data + first);
        access->key_count++;
    }
    return access->keys.size > size || !cli_fail(CLI_FAILED, "%s: there is no key in it", source);
}

bool srv_access_read_keys(srv_access *access, const char *key, const char *path)
{
    const char *source = key ? "--api-key" : "TANDEM_API_KEY";
    key = key || path ? key : getenv(source);
    if (key && !add_keys(access, source, &(cli_text){(char *)key, strlen(key)}, false))
        return false;
    cli_text file = {0};
    bool is_valid = !path || (cli_read_text(path, &file) && add_keys(access, path, &file, true));
    free(file.data);
    return is_valid;
}

void srv_access_free(srv_access *access)
{
    free(access->keys.data);
}

/* The number of the last line that is the text, or 0. Its time does not tell how much of the text
 * was right. */
static size_t find_line(const cli_text *list, const char *text)
{
    size_t found = 0, at = 0, number = 0, length = strlen(text);
    for (cli_text line; cli_next_line(list, &at, &number, &line);) {
        volatile unsigned difference = line.size != length;
        for (size_t i = 0; i < line.size && i < length; i++)
            difference |= (unsigned char)(line.data[i] ^ text[i]);
        if (difference == 0)
            found = number;
    }
    return found;
}

size_t srv_access_key_number(const srv_access *access, const char *authorization,
                             const char *api_key)
{
    size_t number = api_key ? find_line(&access->keys, api_key) : 0;
    if (number || !authorization || strncasecmp(authorization, "Bearer ", 7) != 0)
        return number;
    return find_line(&access->keys, authorization + 7 + strspn(authorization + 7, " "));
}

bool srv_access_shares_with(const srv_access *access, const char *origin)
{
    return find_line(&access->origins, origin) || find_line(&access->origins, "*");
}

bool srv_access_takes_host(const srv_access *access, const char *host)
{
    if (!access->is_loopback || !host)
        return true;

    /* No stranger's DNS can point an address or "localhost" here. */
    size_t length = strcspn(host, ":");
    if (*host == '[' || strspn(host, "0123456789.") == length)
        return true;
    char name[256] = "";
    for (size_t i = 0; length < sizeof(name) && i < length; i++)
        name[i] = (char)tolower((unsigned char)host[i]);
    return strcmp(name, "localhost") == 0 || find_line(&access->hosts, name) ||
           find_line(&access->hosts, "*");
}

bool srv_access_is_own(const srv_access *access, const char *origin, const char *host)
{
    const char *name = strstr(origin, "://");
    return name && host && strcasecmp(name + 3, host) == 0 &&
           (access->keys.size || srv_access_takes_host(access, host));
}
