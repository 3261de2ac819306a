/* HTTP through libcurl, with redirects, retries and resumption. The token goes only to the
 * endpoint's own scheme, host and port. */
#ifndef TD_HUB_HTTP_H
#define TD_HUB_HTTP_H

#include "hub/reply.h"
#include "hub/settings.h"

/* Keeps connections open between requests. Borrows `settings`. */
typedef struct hub_http hub_http;

hub_http *hub_http_create(const hub_settings *settings);
void hub_http_destroy(hub_http *http);

/* Percent-encodes a name of at most HUB_MAX_FILE_NAME bytes. */
hub_text hub_http_escape(const char *name, bool keeps_slashes);

typedef struct hub_request {
    const char *path; /* under the endpoint */
    unsigned retries; /* in a row, without a new byte */

    /* If the size is known, a transfer goes on from byte `from`, or from where it broke off. */
    uint64_t size, from;

    /* Receives bytes of the body and their place in it. That never skips ahead, but goes back if
     * the server starts again. NULL makes a HEAD request. */
    bool (*take)(void *context, uint64_t at, const char *data, size_t size, tandem_error *err);
    void *context;

    uint64_t end; /* of the bytes that are wanted, if the size is known; 0 for the file's end */
} hub_request;

/* For HEAD, `linked_etag` and `linked_size` describe the file, whichever reply gave them. */
bool hub_http_fetch(hub_http *http, const hub_request *request, hub_reply *reply,
                    tandem_error *err);

#endif
