#include "hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/cli.h"
#include "hub/checksum.h"
#include "hub/progress.h"

#define RETRIES 7 /* half a minute in all */

/* Some network file systems grant every lock. So bytes are written at their own offsets, nothing is
 * truncated, and the checksum is of what is on disk: two writers only waste their time. */
typedef struct part {
    hub_text path;
    int descriptor;
    hub_progress progress;
} part;

static hub_text part_path(const hub_download *d, const hub_file *file)
{
    return hub_format("%s.incomplete", hub_cache_blob(d->cache, file->checksum).text);
}

/* HUB_UNKNOWN if it is not there. */
static uint64_t size_of(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) ? (uint64_t)info.st_size : HUB_UNKNOWN;
}

static bool is_whole(const hub_download *d, const char *path, const hub_file *file)
{
    if (size_of(path) != file->size)
        return false;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool matches = !d->rechecks || hub_checksum_matches(descriptor, file);
    close(descriptor);
    return matches;
}

static bool fail_to_write(const part *p, tandem_error *err)
{
    return hub_fail(err, "cannot write %s: %s; make room, or set HF_HUB_CACHE to another folder",
                    p->path.text, strerror(errno));
}

static bool store(void *context, uint64_t at, const char *data, size_t size, tandem_error *err)
{
    part *p = context;
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(p->descriptor, data + done, size - done, (off_t)(at + done));
        if (written < 0)
            return fail_to_write(p, err);
        done += (size_t)written;
    }
    hub_progress_update(&p->progress, at + size);
    return true;
}

static bool fill(const hub_download *d, const hub_file *file, part *p, tandem_error *err)
{
    uint64_t from = (uint64_t)lseek(p->descriptor, 0, SEEK_END);
    if (from >= file->size)
        return true;
    hub_text rest = hub_format(", from %s on", hub_size(from).text);
    hub_progress_say("downloading %s (%s%s)", file->name, hub_size(file->size).text,
                     from ? rest.text : "");
    p->progress = hub_progress_start("Downloading", file->name, from, file->size);
    hub_request request = {file->path.text, RETRIES, file->size, from, store, p, 0};
    hub_reply reply;
    bool filled = hub_http_fetch(d->http, &request, &reply, err);
    hub_progress_end(&p->progress);
    return filled;
}

static bool finish(const part *p, const char *blob, tandem_error *err)
{
    struct stat ours, named;
    if (fsync(p->descriptor) != 0 || fstat(p->descriptor, &ours) != 0)
        return fail_to_write(p, err);
    if (stat(p->path.text, &named) == 0 && named.st_ino == ours.st_ino &&
        rename(p->path.text, blob) == 0)
        return true;
    /* A second writer may have been first. */
    return (stat(blob, &named) == 0 && named.st_ino == ours.st_ino) || fail_to_write(p, err);
}

/* The bytes of an earlier run may be what is wrong, so a mismatch gets one fresh start. */
static bool fetch_blob(const hub_download *d, const hub_file *file, const char *blob,
                       tandem_error *err)
{
    part p = {.path = part_path(d, file)};
    for (int attempt = 0; attempt < 2; attempt++) {
        p.descriptor = open(p.path.text, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
        if (p.descriptor < 0)
            return fail_to_write(&p, err);
        bool filled = fill(d, file, &p, err);
        bool matches = filled && hub_checksum_matches(p.descriptor, file);
        bool finished = matches && finish(&p, blob, err);
        close(p.descriptor);
        if (!filled || matches)
            return finished;
        unlink(p.path.text);
    }
    return hub_fail(
        err,
        "it came twice with a checksum other than %s; try again later, or with another HF_ENDPOINT",
        file->checksum);
}

static bool bring(const hub_download *d, const hub_file *file, tandem_error *err)
{
    hub_text path = hub_cache_file(d->cache, d->commit.text, file->name);
    hub_text blob = hub_cache_blob(d->cache, file->checksum);
    if (is_whole(d, path.text, file))
        return true;
    if (size_of(path.text) != HUB_UNKNOWN)
        hub_progress_say("warning: %s is damaged in the cache", file->name);
    if (!hub_cache_make_folders(blob.text, err))
        return false;

    int lock = hub_cache_lock(d->cache, file->checksum, file->name);
    bool brought = is_whole(d, path.text, file) ||
                   ((is_whole(d, blob.text, file) || fetch_blob(d, file, blob.text, err)) &&
                    hub_cache_link(d->cache, d->commit.text, file->name, file->checksum, err));
    if (lock >= 0)
        close(lock);
    return brought;
}

bool hub_download_file(const hub_download *d, const hub_file *file, tandem_error *err)
{
    return bring(d, file, err) || hub_fail(err, "%s: %s", file->name, err->message);
}

uint64_t hub_download_bytes_to_come(const hub_download *d, const hub_file *file)
{
    if (size_of(hub_cache_file(d->cache, d->commit.text, file->name).text) == file->size ||
        size_of(hub_cache_blob(d->cache, file->checksum).text) == file->size)
        return 0;
    uint64_t here = size_of(part_path(d, file).text);
    return file->size - (here <= file->size ? here : 0);
}

static bool check_room(const hub_download *d, uint64_t needed, tandem_error *err)
{
    hub_text blobs = hub_cache_blob(d->cache, "");
    struct statvfs disk;
    if (needed && !hub_cache_make_folders(blobs.text, err))
        return false;
    /* Some file systems do not know their size. */
    if (statvfs(blobs.text, &disk) != 0 || !disk.f_blocks ||
        needed <= disk.f_bavail * disk.f_frsize)
        return true;
    return hub_fail(err,
                    "the download needs %s, but %s has %s free; make room, or set HF_HUB_CACHE to "
                    "another folder",
                    hub_size(needed).text, d->cache->folder.text,
                    hub_size(disk.f_bavail * disk.f_frsize).text);
}

bool hub_download_files(const hub_download *d, json_t *files, const tandem_error *objection,
                        tandem_error *err)
{
    hub_file *wanted = cli_calloc(json_object_size(files), sizeof(*wanted));
    size_t count = 0;
    bool going = true;
    for (void *at = json_object_iter(files); at && going; at = json_object_iter_next(files, at)) {
        const char *name = json_object_iter_key(at);
        if (json_is_true(json_object_iter_value(at)))
            going = hub_remote_describe(d->http, d->name, d->commit.text, name, &wanted[count++],
                                        err) ||
                    hub_fail(err, "%s: %s", name, err->message);
        json_object_iter_set_new(files, at, json_false());
    }
    uint64_t needed = 0;
    for (size_t i = 0; i < count && going && needed <= INT64_MAX; i++)
        needed += hub_download_bytes_to_come(d, &wanted[i]);
    going = going && check_room(d, needed, err);
    if (going && objection && needed > HUB_SMALL_BYTES)
        going = hub_fail(err, "%s", objection->message);
    for (size_t i = 0; i < count && going; i++)
        going = hub_download_file(d, &wanted[i], err);
    free(wanted);
    return going;
}
