/* Who may use the server: API keys, the names that it is reached by, and the origins of web pages.
 */
#ifndef TD_SERVER_ACCESS_H
#define TD_SERVER_ACCESS_H

#include "common/input.h"

typedef struct srv_access {
    cli_text keys, origins, hosts; /* one a line; without keys, none is asked for */
    size_t key_count;
    bool is_loopback;
} srv_access;

/* Takes the keys of the flag and the file, or else of TANDEM_API_KEY. Both may be NULL. False after
 * saying why. */
bool srv_access_read_keys(srv_access *access, const char *key, const char *path);
void srv_access_free(srv_access *access);

/* Which key an Authorization or an X-Api-Key header has, counted from 1; 0 for none. Either may be
 * NULL. */
size_t srv_access_key_number(const srv_access *access, const char *authorization,
                             const char *api_key);

/* Whether a Host header, which may be NULL, can be trusted. A web page can reach a server on
 * loopback as its own origin, by pointing its own name there; the header then has that name. */
bool srv_access_takes_host(const srv_access *access, const char *host);

/* Whether a flag allows the origin. */
bool srv_access_shares_with(const srv_access *access, const char *origin);

/* Whether the origin is the server's own page, reached as `host`, which may be NULL. */
bool srv_access_is_own(const srv_access *access, const char *origin, const char *host);

#endif
