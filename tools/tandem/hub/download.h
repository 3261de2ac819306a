/* Bringing files into a snapshot. A blob gets its name only when its checksum is right; until then
 * it is CHECKSUM.incomplete, from which a later run goes on. */
#ifndef TD_HUB_DOWNLOAD_H
#define TD_HUB_DOWNLOAD_H

#include "hub/remote.h"

typedef struct hub_download {
    hub_http *http;
    const hub_name *name;
    const hub_cache *cache;
    hub_commit commit;
    bool rechecks; /* reads the files that are there, instead of trusting their sizes */
} hub_download;

/* A file of up to this size costs no more than a look at its header. */
#define HUB_SMALL_BYTES ((uint64_t)512 * 1024)

uint64_t hub_download_bytes_to_come(const hub_download *d, const hub_file *file);
bool hub_download_file(const hub_download *d, const hub_file *file, tandem_error *err);

/* `files` is a listing, as in choose.h, of safe paths. Those that it fetches become false in it,
 * and are passed over by later calls. An `objection`, which may be NULL, becomes the error unless
 * the download is small. */
bool hub_download_files(const hub_download *d, json_t *files, const tandem_error *objection,
                        tandem_error *err);

#endif
