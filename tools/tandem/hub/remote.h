/* The Hub's API: a revision's files, and each file's size and checksum. */
#ifndef TD_HUB_REMOTE_H
#define TD_HUB_REMOTE_H

#include "hub/cache.h"
#include "hub/http.h"

typedef struct hub_file {
    const char *name;
    hub_text path; /* under the endpoint */
    uint64_t size;
    char checksum[HUB_SHA256_DIGITS + 1]; /* SHA-256 of a large file; else Git's SHA-1 of a blob */
} hub_file;

/* Gives a listing, as in choose.h, for json_decref(). */
bool hub_remote_list(hub_http *http, const hub_name *name, unsigned retries, hub_commit *commit,
                     json_t **listing, tandem_error *err);

/* Borrows `file`, which is a safe path. */
bool hub_remote_describe(hub_http *http, const hub_name *name, const char *commit, const char *file,
                         hub_file *out, tandem_error *err);

#endif
