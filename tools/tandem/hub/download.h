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

/* `files` is a listing, as in choose.h, of safe paths. Those that it fetches become false in it,
 * and are passed over by later calls. */
bool hub_download_files(const hub_download *d, json_t *files, tandem_error *err);

#endif
