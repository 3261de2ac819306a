#include "hub/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/cli.h"
#include "hub/progress.h"

#define MAX_DEPTH 8
#define REPOSITORY_LOCK "tandem.lock"

hub_cache hub_cache_of(const char *root, const hub_name *name)
{
    hub_text folder = hub_format("models--%s--%s", name->owner, name->model);
    return (hub_cache){hub_format("%s/%s", root, folder.text),
                       hub_format("%s/.locks/%s", root, folder.text)};
}

hub_text hub_cache_blob(const hub_cache *cache, const char *checksum)
{
    return hub_format("%s/blobs/%s", cache->folder.text, checksum);
}

hub_text hub_cache_file(const hub_cache *cache, const char *commit, const char *file)
{
    return hub_format("%s/snapshots/%s%s%s", cache->folder.text, commit, *file ? "/" : "", file);
}

static bool fail_to_write(const char *path, tandem_error *err)
{
    return hub_fail(err, "cannot write %s: %s; set HF_HUB_CACHE to another folder", path,
                    strerror(errno));
}

bool hub_cache_make_folders(const char *path, tandem_error *err)
{
    hub_text folder = hub_format("%s", path);
    for (char *slash = folder.text; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        if (access(folder.text, F_OK) != 0 && mkdir(folder.text, 0777) != 0 && errno != EEXIST)
            return fail_to_write(folder.text, err);
    }
    return true;
}

/* Outside refs/ and snapshots/, where a leftover would count as an entry. Containers that share a
 * cache have like process ids. */
static hub_text spare_path(const hub_cache *cache)
{
    uint64_t unique;
    if (getrandom(&unique, sizeof(unique), 0) != (ssize_t)sizeof(unique))
        unique = (uint64_t)getpid();
    return hub_format("%s/blobs/%016" PRIx64 ".incomplete", cache->folder.text, unique);
}

static bool move_into_place(const char *spare, const char *path, tandem_error *err)
{
    if (hub_cache_make_folders(path, err) && (rename(spare, path) == 0 || fail_to_write(path, err)))
        return true;
    unlink(spare);
    return false;
}

hub_text hub_cache_ref(const hub_cache *cache, const char *revision)
{
    return hub_format("%s/refs/%s", cache->folder.text, revision);
}

bool hub_cache_read_ref(const hub_cache *cache, const char *revision, hub_commit *out)
{
    *out = (hub_commit){0};
    if (hub_is_hash(revision, HUB_SHA1_DIGITS)) {
        memcpy(out->text, revision, HUB_SHA1_DIGITS);
        return true;
    }
    FILE *file = fopen(hub_cache_ref(cache, revision).text, "re");
    if (!file)
        return false;
    size_t got = fread(out->text, 1, HUB_SHA1_DIGITS, file);
    fclose(file);
    return hub_is_hash(out->text, got) && got == HUB_SHA1_DIGITS;
}

bool hub_cache_write_ref(const hub_cache *cache, const char *revision, const char *commit,
                         tandem_error *err)
{
    hub_commit old;
    if (hub_cache_read_ref(cache, revision, &old) && strcmp(old.text, commit) == 0)
        return true;
    hub_text spare = spare_path(cache), path = hub_cache_ref(cache, revision);
    if (!hub_cache_make_folders(spare.text, err))
        return false;
    FILE *file = fopen(spare.text, "we");
    if (!file)
        return fail_to_write(path.text, err);
    fputs(commit, file); /* huggingface_hub would take a newline as part of it */
    if (fclose(file) == 0)
        return move_into_place(spare.text, path.text, err);
    fail_to_write(path.text, err);
    unlink(spare.text);
    return false;
}

static int newest_first(const void *a, const void *b, void *cache)
{
    struct stat first = {0}, second = {0};
    stat(hub_cache_file(cache, ((const hub_commit *)a)->text, "").text, &first);
    stat(hub_cache_file(cache, ((const hub_commit *)b)->text, "").text, &second);
    return (first.st_mtime < second.st_mtime) - (first.st_mtime > second.st_mtime);
}

hub_commit *hub_cache_commits(const hub_cache *cache, size_t *count)
{
    hub_commit *commits = cli_calloc(1, sizeof(*commits));
    *count = 0;
    DIR *folder = opendir(hub_cache_file(cache, "", "").text);
    if (!folder)
        return commits;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        if (!hub_is_hash(entry->d_name, HUB_SHA1_DIGITS))
            continue;
        commits = cli_realloc(commits, (*count + 1) * sizeof(*commits));
        memcpy(commits[(*count)++].text, entry->d_name, sizeof(commits->text));
    }
    closedir(folder);
    qsort_r(commits, *count, sizeof(*commits), newest_first, (void *)cache);
    return commits;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_DEPTH deep */
static void list_folder(const char *snapshot, const char *prefix, int depth, json_t *listing)
{
    DIR *folder = opendir(hub_format("%s/%s", snapshot, prefix).text);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        hub_text name = hub_format("%s%s", prefix, entry->d_name);
        struct stat info;
        if (!hub_is_safe_path(name.text) || fstatat(dirfd(folder), entry->d_name, &info, 0) != 0)
            continue;
        if (S_ISREG(info.st_mode))
            json_object_set_new_nocheck(listing, name.text, json_true());
        else if (S_ISDIR(info.st_mode) && depth < MAX_DEPTH)
            list_folder(snapshot, hub_format("%s/", name.text).text, depth + 1, listing);
    }
    closedir(folder);
}

json_t *hub_cache_list(const hub_cache *cache, const char *commit)
{
    json_t *listing = json_object();
    list_folder(hub_cache_file(cache, commit, "").text, "", 0, listing);
    return listing;
}

json_t *hub_cache_refs(const hub_cache *cache)
{
    json_t *names = json_object(), *refs = json_object(), *value;
    list_folder(hub_cache_ref(cache, "").text, "", 0, names);
    const char *name;
    hub_commit commit;
    json_object_foreach (names, name, value) {
        if (hub_cache_read_ref(cache, name, &commit) &&
            json_object_set_new_nocheck(refs, name, json_string(commit.text)) != 0)
            cli_out_of_memory();
    }
    json_decref(names);
    return refs;
}

bool hub_cache_link(const hub_cache *cache, const char *commit, const char *file,
                    const char *checksum, tandem_error *err)
{
    hub_text target = hub_format("../../blobs/%s", checksum), spare = spare_path(cache);
    for (const char *at = file; (at = strchr(at, '/')) != NULL; at++)
        target = hub_format("../%s", target.text);
    hub_text path = hub_cache_file(cache, commit, file);
    if (symlink(target.text, spare.text) == 0)
        return move_into_place(spare.text, path.text, err);

    /* On a file system without links, such as exFAT, the snapshot holds the file itself. */
    if (errno != EPERM && errno != ENOTSUP && errno != ENOSYS)
        return fail_to_write(path.text, err);
    return hub_cache_make_folders(path.text, err) &&
           (rename(hub_cache_blob(cache, checksum).text, path.text) == 0 ||
            fail_to_write(path.text, err));
}

hub_text hub_cache_absence(const hub_cache *cache, const char *commit, const char *file)
{
    return hub_format("%s/.no_exist/%s%s%s", cache->folder.text, commit, *file ? "/" : "", file);
}

static int create(const char *path)
{
    return hub_cache_make_folders(path, &(tandem_error){0})
               ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666)
               : -1;
}

void hub_cache_mark_absent(const hub_cache *cache, const char *commit, const char *file)
{
    int mark = create(hub_cache_absence(cache, commit, file).text);
    if (mark >= 0)
        close(mark);
}

bool hub_cache_is_absent(const hub_cache *cache, const char *commit, const char *file)
{
    return access(hub_cache_absence(cache, commit, file).text, F_OK) == 0;
}

int hub_cache_lock(const hub_cache *cache, const char *checksum, const char *file)
{
    int lock = create(hub_format("%s/%s.lock", cache->locks.text, checksum).text);
    if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        hub_progress_say("waiting for another process that is downloading %s", file);
        while (flock(lock, LOCK_EX) != 0 && errno == EINTR)
            continue;
    }
    return lock;
}

int hub_cache_share(const hub_cache *cache)
{
    int lock = create(hub_format("%s/" REPOSITORY_LOCK, cache->locks.text).text);
    while (lock >= 0 && flock(lock, LOCK_SH) != 0 && errno == EINTR)
        continue;
    return lock;
}

/* It takes the lock if it is free. */
static bool is_held(int lock)
{
    return lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

bool hub_cache_claim(const hub_cache *cache, int *lock)
{
    *lock = create(hub_format("%s/" REPOSITORY_LOCK, cache->locks.text).text);
    bool is_busy = is_held(*lock);
    json_t *names = json_object(), *value;
    list_folder(cache->locks.text, "", 0, names);
    json_object_del(names, REPOSITORY_LOCK);
    const char *name;
    json_object_foreach (names, name, value) {
        int other = open(hub_format("%s/%s", cache->locks.text, name).text, O_RDWR | O_CLOEXEC);
        is_busy = is_busy || is_held(other);
        if (other >= 0)
            close(other);
    }
    json_decref(names);
    return !is_busy;
}
