/* A snapshot's files are links to blobs, which snapshots share. So a model goes in three steps:
 * the blobs that no other link leads to, then its links, then whatever that has left empty. */
#include "hub/remove.h"

#include <errno.h>
#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/cli.h"
#include "common/input.h"
#include "hub/choose.h"
#include "hub/stock.h"

static FTS *start_walk(hub_text path)
{
    FTS *walk = fts_open((char *[]){path.text, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        cli_out_of_memory();
    return walk;
}

/* A file, a link or an empty folder. It may be gone already. */
static bool remove_path(const char *path, uint64_t *freed_bytes, tandem_error *err)
{
    struct stat info;
    if (lstat(path, &info) != 0 || remove(path) != 0)
        return errno == ENOENT || hub_fail(err, "cannot remove %s: %s", path, strerror(errno));
    if (S_ISREG(info.st_mode) && info.st_nlink == 1)
        *freed_bytes += (uint64_t)info.st_size;
    return true;
}

static bool remove_tree(hub_text path, uint64_t *freed_bytes, tandem_error *err)
{
    FTS *walk = start_walk(path);
    bool removed = true;
    for (const FTSENT *file; removed && (file = fts_read(walk)) != NULL;) {
        if (file->fts_info != FTS_D)
            removed = remove_path(file->fts_path, freed_bytes, err);
    }
    fts_close(walk);
    return removed;
}

static void remove_empty_folders(hub_text path)
{
    FTS *walk = start_walk(path);
    for (const FTSENT *file; (file = fts_read(walk)) != NULL;) {
        if (file->fts_info == FTS_DP)
            rmdir(file->fts_path);
    }
    fts_close(walk);
}

/* The checksum of the repository's blob that the link leads to. Empty for any other file. */
static hub_text blob_of(const hub_cache *cache, const char *link)
{
    hub_text target = {0};
    if (readlink(link, target.text, sizeof(target.text) - 1) < 0)
        return target;
    const char *slash = strrchr(target.text, '/'), *checksum = slash ? slash + 1 : target.text;
    bool is_blob =
        (hub_is_hash(checksum, HUB_SHA1_DIGITS) || hub_is_hash(checksum, HUB_SHA256_DIGITS)) &&
        cli_is_same_file(link, hub_cache_blob(cache, checksum).text);
    return hub_format("%s", is_blob ? checksum : "");
}

/* Listings, as in choose.h. */
typedef struct census {
    json_t *paths;  /* of the model's files, as far as they lie in the snapshot's own folders */
    json_t *needed; /* the checksums of the blobs that other links lead to */
} census;

static bool take_census(const hub_cache *cache, const hub_stored *model, census *out,
                        tandem_error *err)
{
    hub_text snapshot = hub_format("%s/", hub_cache_file(cache, model->commit.text, "").text);
    size_t length = strlen(snapshot.text);
    FTS *walk = start_walk(hub_format("%s/snapshots", cache->folder.text));
    bool is_read = true;
    for (const FTSENT *file; is_read && (file = fts_read(walk)) != NULL;) {
        const char *path = file->fts_path;
        struct stat target;
        int status = 0;
        if (file->fts_info == FTS_DNR || file->fts_info == FTS_ERR || file->fts_info == FTS_NS)
            is_read = hub_fail(err, "cannot read %s: %s", path, strerror(file->fts_errno));
        else if (file->fts_info == FTS_SL && stat(path, &target) == 0 && S_ISDIR(target.st_mode))
            is_read = hub_fail(err,
                               "%s links to a folder, so it is not known which files are "
                               "in use; remove that link first",
                               path);
        else if (strncmp(path, snapshot.text, length) == 0 &&
                 json_object_get(model->files, path + length))
            status = json_object_set_new_nocheck(out->paths, path, json_true());
        else
            status = json_object_set_new(out->needed, blob_of(cache, path).text, json_true());
        if (status != 0)
            cli_out_of_memory();
    }
    fts_close(walk);
    return is_read;
}

static bool remove_files(const hub_cache *cache, const hub_stored *model, uint64_t *freed_bytes,
                         tandem_error *err)
{
    census c = {json_object(), json_object()};
    bool going = take_census(cache, model, &c, err);
    const char *path;
    json_t *value;
    json_object_foreach (c.paths, path, value) {
        hub_text checksum = blob_of(cache, path);
        if (going && *checksum.text && !json_object_get(c.needed, checksum.text))
            going = remove_path(hub_cache_blob(cache, checksum.text).text, freed_bytes, err);
        going = going && remove_path(path, freed_bytes, err);
    }
    json_decref(c.paths);
    json_decref(c.needed);
    return going;
}

/* A snapshot that is empty goes, with all that refers to it. */
static bool tidy(const hub_cache *cache, const char *commit, tandem_error *err)
{
    hub_text snapshot = hub_cache_file(cache, commit, "");
    remove_empty_folders(snapshot);
    if (access(snapshot.text, F_OK) == 0)
        return true;
    uint64_t unreported = 0;
    bool going = remove_tree(hub_cache_absence(cache, commit, ""), &unreported, err);
    json_t *refs = hub_cache_refs(cache), *its_commit;
    const char *revision;
    json_object_foreach (refs, revision, its_commit) {
        if (going && strcmp(json_string_value(its_commit), commit) == 0)
            going = remove_path(hub_cache_ref(cache, revision).text, &unreported, err);
    }
    json_decref(refs);

    /* huggingface_hub takes a repository without snapshots/ for damaged, so that folder stays
     * while an unfinished download does. */
    remove_empty_folders(cache->folder);
    if (access(cache->folder.text, F_OK) == 0)
        mkdir(hub_cache_file(cache, "", "").text, 0777);
    return going;
}

static hub_text repository_of(const hub_name *name)
{
    return hub_format("hf:%s/%s", name->owner, name->model);
}

static hub_text list_names(const hub_stock *stock)
{
    hub_text names = {0};
    for (size_t i = 0; i < stock->count; i++)
        names = hub_format("%s%s%s", names.text, i ? ", " : "", stock->models[i].name.text);
    return names;
}

/* The GGUF file that the name's QUANT picks in a snapshot. Empty if it picks none, or several. */
static hub_text pick_gguf(const hub_cache *cache, const char *commit, const char *quant)
{
    json_t *listing = hub_cache_list(cache, commit);
    hub_choice choice;
    if (!hub_choose(listing, quant, true, &choice, &(tandem_error){0}))
        choice.entry = (hub_text){0};
    hub_choice_free(&choice);
    json_decref(listing);
    return choice.entry;
}

/* Without a QUANT, the name means the folder, or else the only GGUF model. NULL if there is no
 * such model. */
static const hub_stored *find_model(const hub_stock *stock, const hub_name *name)
{
    hub_commit commit;
    if (!hub_cache_read_ref(&stock->cache, name->revision, &commit))
        return NULL;
    hub_text entry = {0};
    if (*name->quant) {
        entry = pick_gguf(&stock->cache, commit.text, name->quant);
        if (!*entry.text)
            return NULL;
    }
    bool names_commit = strcmp(name->revision, commit.text) == 0, is_alone = true;
    const hub_stored *last = NULL;
    for (const hub_stored *m = stock->models; m != stock->models + stock->count; m++) {
        if (strcmp(names_commit ? m->commit.text : m->revision.text, name->revision) != 0)
            continue;
        if (strcmp(m->entry.text, entry.text) == 0)
            return m;
        is_alone = is_alone && (!last || strcmp(last->entry.text, m->entry.text) == 0);
        last = m;
    }
    return is_alone && !*name->quant ? last : NULL;
}

/* Another revision has the very same snapshot, so only this one's ref may go. That would take
 * the snapshot's other models from this revision, so it must have none. */
static bool remove_alias(const hub_stock *stock, const hub_name *name, const hub_stored *model,
                         const hub_stored *twin, tandem_error *err)
{
    for (const hub_stored *m = stock->models; m != stock->models + stock->count; m++) {
        if (m != model && strcmp(m->revision.text, model->revision.text) == 0)
            return hub_fail(err,
                            "%s is the same files; to remove both, name their commit: %s@%s%s%s",
                            twin->name.text, repository_of(name).text, model->commit.text,
                            *name->quant ? ":" : "", name->quant);
    }
    return remove_path(hub_cache_ref(&stock->cache, model->revision.text).text, &(uint64_t){0},
                       err);
}

static const hub_stored *find_twin(const hub_stock *stock, const hub_stored *model)
{
    for (const hub_stored *m = stock->models; m != stock->models + stock->count; m++) {
        if (m != model && strcmp(m->commit.text, model->commit.text) == 0 &&
            strcmp(m->entry.text, model->entry.text) == 0)
            return m;
    }
    return NULL;
}

static bool remove_from_stock(const hub_stock *stock, const hub_name *name, hub_removal *out,
                              tandem_error *err)
{
    if (stock->count == 0)
        return hub_fail(err, "no whole model is there; `tandem rm --all %s` removes the %s that is",
                        repository_of(name).text, hub_size(stock->bytes).text);
    const hub_stored *model = find_model(stock, name);
    if (!model)
        return hub_fail(
            err, "that is not the name of one downloaded model; use --all, or give one of %s",
            list_names(stock).text);
    out->name = model->name;
    const hub_stored *twin = find_twin(stock, model);
    if (twin && strcmp(name->revision, model->commit.text) != 0)
        return remove_alias(stock, name, model, twin, err);
    return remove_files(&stock->cache, model, &out->freed_bytes, err) &&
           tidy(&stock->cache, model->commit.text, err);
}

/* *lock is a descriptor to close, or -1. */
static bool claim(const hub_cache *cache, int *lock, tandem_error *err)
{
    *lock = -1;
    if (access(cache->folder.text, F_OK) != 0)
        return hub_fail(err, "it is not downloaded; `tandem list` shows what is");
    return hub_cache_claim(cache, lock) ||
           hub_fail(err, "another process is downloading or removing its files; try again when "
                         "that has ended");
}

bool hub_remove_model(const char *root, const hub_name *name, hub_removal *out, tandem_error *err)
{
    *out = (hub_removal){0};
    hub_cache cache = hub_cache_of(root, name);
    int lock;
    bool removed = claim(&cache, &lock, err);
    if (removed) {
        hub_stock stock = hub_stock_take(root, name);
        removed = remove_from_stock(&stock, name, out, err);
        hub_stock_free(&stock);
    }
    if (lock >= 0)
        close(lock);
    return removed;
}

bool hub_remove_repository(const char *root, const hub_name *name, hub_removal *out,
                           tandem_error *err)
{
    *out = (hub_removal){.name = repository_of(name)};
    hub_cache cache = hub_cache_of(root, name);
    int lock;
    bool removed = claim(&cache, &lock, err) && remove_tree(cache.folder, &out->freed_bytes, err);
    if (lock >= 0)
        close(lock);
    return removed;
}
