/* Files that Tandem keeps between runs, and can always make again. */
#ifndef TD_OS_CACHE_H
#define TD_OS_CACHE_H

#include "os/file.h"

/* `name`, which may have folders, under $XDG_CACHE_HOME/tandem or ~/.cache/tandem. Without either
 * variable the path is empty, and fails to open. */
td_path td_cache_path(const char *name);

/* Makes any missing folders. Readers see the old contents or the new ones, whatever happens
 * meanwhile, and processes may race. */
tandem_status td_file_replace(const char *path, const void *data, size_t size, tandem_error *err);

/* For keys and checksums. Start with a `hash` of 0, and pass each result to the next call. */
uint64_t td_hash_bytes(uint64_t hash, const void *data, size_t size);
uint64_t td_hash_text(uint64_t hash, const char *text);

/* Bytes kept under a kind, such as "opencl", and a key, with a checksum. Loading gives NULL for
 * what is missing or damaged, else memory for td_free(). Storing may silently fail. */
void *td_cache_load(const char *kind, uint64_t key, size_t *size);
void td_cache_store(const char *kind, uint64_t key, const void *data, size_t size);

#endif
