/* One repository in the cache that huggingface_hub keeps:
 *
 *   models--OWNER--NAME/blobs/CHECKSUM             a file's contents
 *   models--OWNER--NAME/snapshots/COMMIT/FILE      a relative link to its blob
 *   models--OWNER--NAME/refs/REVISION              a commit
 *   models--OWNER--NAME/.no_exist/COMMIT/FILE      empty: the commit has no such file
 *   .locks/models--OWNER--NAME/CHECKSUM.lock       held while that blob is written
 *   .locks/models--OWNER--NAME/tandem.lock         Tandem's own, which keeps `rm` from a download
 *
 * Every change is one rename, so processes may race. The caller has checked all names. */
#ifndef TD_HUB_CACHE_H
#define TD_HUB_CACHE_H

#include <jansson.h>

#include "hub/name.h"

typedef struct hub_cache {
    hub_text folder, locks;
} hub_cache;

typedef struct hub_commit {
    char text[HUB_SHA1_DIGITS + 1];
} hub_commit;

hub_cache hub_cache_of(const char *root, const hub_name *name);
hub_text hub_cache_blob(const hub_cache *cache, const char *checksum);

/* With an empty `file`, the snapshot's folder. */
hub_text hub_cache_file(const hub_cache *cache, const char *commit, const char *file);

hub_text hub_cache_ref(const hub_cache *cache, const char *revision);

/* With an empty `file`, the folder of the commit's marks. */
hub_text hub_cache_absence(const hub_cache *cache, const char *commit, const char *file);

/* Makes the folders that `path` lies in. */
bool hub_cache_make_folders(const char *path, tandem_error *err);

/* False if the cache does not know the revision. */
bool hub_cache_read_ref(const hub_cache *cache, const char *revision, hub_commit *out);
bool hub_cache_write_ref(const hub_cache *cache, const char *revision, const char *commit,
                         tandem_error *err);

/* An object with each revision's commit, for json_decref(). */
json_t *hub_cache_refs(const hub_cache *cache);

/* Every snapshot, the newest first, for free(). */
hub_commit *hub_cache_commits(const hub_cache *cache, size_t *count);

/* A listing, as in choose.h, of the snapshot's files whose contents are there. */
json_t *hub_cache_list(const hub_cache *cache, const char *commit);

bool hub_cache_link(const hub_cache *cache, const char *commit, const char *file,
                    const char *checksum, tandem_error *err);

/* Marking may silently fail: it only saves asking the server. */
void hub_cache_mark_absent(const hub_cache *cache, const char *commit, const char *file);
bool hub_cache_is_absent(const hub_cache *cache, const char *commit, const char *file);

/* Waits for any other process that is writing the blob. Gives a descriptor to close, or -1 where
 * locks do not work. */
int hub_cache_lock(const hub_cache *cache, const char *checksum, const char *file);

/* Keeps the repository from being claimed, after waiting for any claim to end. Gives a descriptor
 * as hub_cache_lock() does. */
int hub_cache_share(const hub_cache *cache);

/* False if the repository is shared or claimed, or any program is writing one of its blobs. Either
 * way *lock is a descriptor to close, or -1. */
bool hub_cache_claim(const hub_cache *cache, int *lock);

#endif
