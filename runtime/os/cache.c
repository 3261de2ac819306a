#include "os/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/arith.h"

#define MAX_ENTRY_BYTES (256 * TD_MIB)

td_path td_cache_path(const char *name)
{
    /* The XDG specification says to ignore a relative path. */
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    td_path path = {""};
    if (cache && cache[0] == '/')
        snprintf(path.text, sizeof(path.text), "%s/tandem/%s", cache, name);
    else if (home && home[0])
        snprintf(path.text, sizeof(path.text), "%s/.cache/tandem/%s", home, name);
    return path;
}

/* A failure shows when the file is made. */
static void make_folders(td_path path)
{
    for (char *slash = strchr(path.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path.text, 0777);
        *slash = '/';
    }
}

/* Not mkstemp(), whose file only its owner could read. */
static int create_beside(const char *path, td_path *temporary)
{
    int descriptor = -1;
    errno = EEXIST;
    for (unsigned attempt = 0; descriptor < 0 && errno == EEXIST && attempt < 1000; attempt++) {
        snprintf(temporary->text, sizeof(temporary->text), "%s.%ld-%u.tmp", path, (long)getpid(),
                 attempt);
        descriptor = open(temporary->text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    }
    return descriptor;
}

tandem_status td_file_replace(const char *path, const void *data, size_t size, tandem_error *err)
{
    if (!path[0])
        return td_fail(err, TANDEM_E_IO, "there is no cache folder; set HOME or XDG_CACHE_HOME");
    struct stat old;
    if (stat(path, &old) == 0 && !S_ISREG(old.st_mode))
        return td_fail(err, TANDEM_E_IO, "cannot write %s: not a regular file", path);

    td_path temporary;
    snprintf(temporary.text, sizeof(temporary.text), "%s", path);
    make_folders(temporary);
    int descriptor = create_beside(path, &temporary);
    if (descriptor < 0)
        return td_fail(err, TANDEM_E_IO, "cannot write %s: %s", path, strerror(errno));

    int cause = td_write_all(descriptor, data, size) && fsync(descriptor) == 0 ? 0 : errno;
    if (close(descriptor) != 0 && !cause)
        cause = errno;
    if (!cause && rename(temporary.text, path) != 0)
        cause = errno;
    if (!cause)
        return TANDEM_OK;
    unlink(temporary.text);
    return td_fail(err, TANDEM_E_IO, "cannot write %s: %s", path, strerror(cause));
}

uint64_t td_hash_bytes(uint64_t hash, const void *data, size_t size)
{
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, TD_MIN(size - at, 8));
        hash = td_mix_u64(hash + 0x9e3779b97f4a7c15U) ^ word;
    }
    return td_mix_u64(td_mix_u64(hash) + size);
}

uint64_t td_hash_text(uint64_t hash, const char *text)
{
    return td_hash_bytes(hash, text, strlen(text));
}

static td_path entry_path(const char *kind, uint64_t key)
{
    char name[128];
    snprintf(name, sizeof(name), "%s/%016" PRIx64, kind, key);
    return td_cache_path(name);
}

/* An entry is its bytes, then their hash. Drivers crash on binaries that are damaged. */
void *td_cache_load(const char *kind, uint64_t key, size_t *size)
{
    char *data;
    uint64_t checksum;
    if (td_file_read_all(entry_path(kind, key).text, MAX_ENTRY_BYTES, &data, size, NULL))
        return NULL;
    if (*size >= sizeof(checksum)) {
        *size -= sizeof(checksum);
        memcpy(&checksum, data + *size, sizeof(checksum));
        if (checksum == td_hash_bytes(key, data, *size))
            return data;
    }
    td_free(data);
    return NULL;
}

void td_cache_store(const char *kind, uint64_t key, const void *data, size_t size)
{
    uint64_t checksum = td_hash_bytes(key, data, size);
    td_bytes entry = {0};
    if (td_bytes_append(&entry, data, size) && td_bytes_append(&entry, &checksum, sizeof(checksum)))
        td_file_replace(entry_path(kind, key).text, entry.data, entry.size, NULL);
    td_bytes_free(&entry);
}
