#include "hub/stock.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/cli.h"
#include "hub/snapshot.h"

#define FOLDER_PREFIX "models--"

static bool parse_folder(const char *folder, hub_name *out)
{
    if (fnmatch(FOLDER_PREFIX "?*--?*", folder, 0) != 0 || strpbrk(folder, "@:"))
        return false;
    const char *owner = folder + strlen(FOLDER_PREFIX), *model = strstr(owner, "--");
    hub_text name = hub_format("hf:%.*s/%s", (int)(model - owner), owner, model + 2);
    return hub_name_parse(name.text, out, &(tandem_error){0});
}

bool hub_stock_repositories(const char *root, hub_name **out, size_t *count, tandem_error *err)
{
    *out = NULL;
    *count = 0;
    struct dirent **entries;
    int entry_count = scandir(root, &entries, NULL, alphasort);
    if (entry_count < 0)
        return errno == ENOENT || hub_fail(err, "cannot read %s: %s", root, strerror(errno));
    *out = cli_calloc((size_t)entry_count, sizeof(**out));
    for (int i = 0; i < entry_count; i++) {
        if (parse_folder(entries[i]->d_name, &(*out)[*count]))
            ++*count;
        free(entries[i]);
    }
    free((void *)entries);
    return true;
}

/* One snapshot under one of its revisions. */
typedef struct shelf {
    hub_stock *stock;
    const hub_name *repository;
    const char *revision;
    hub_commit commit;
    json_t *listing;
    json_t *counted; /* a listing of the inodes that some model has */
} shelf;

static void measure(const shelf *s, hub_stored *model)
{
    const char *file;
    json_t *value;
    json_object_foreach (model->files, file, value) {
        struct stat info;
        if (stat(hub_cache_file(&s->stock->cache, s->commit.text, file).text, &info) != 0)
            continue;
        model->bytes += (uint64_t)info.st_size;
        if (info.st_mtime > model->downloaded)
            model->downloaded = info.st_mtime;
        json_object_set_new(s->counted, hub_format("%ju", (uintmax_t)info.st_ino).text,
                            json_true());
    }
}

/* The last word of the file's name, if that looks like Q4_K_M and picks it; else the whole name. */
static hub_text quant_of(json_t *listing, const char *entry)
{
    hub_text word = hub_last_word(entry);
    hub_choice choice;
    bool picks_it = hub_choose(listing, word.text, true, &choice, &(tandem_error){0}) &&
                    strcmp(choice.entry.text, entry) == 0;
    hub_choice_free(&choice);
    return picks_it && fnmatch("*[QFPqfp][0-9]*", word.text, 0) == 0 ? word
                                                                     : hub_format("%s", entry);
}

static hub_text name_of(const shelf *s, const char *entry)
{
    hub_text name = hub_format("hf:%s/%s", s->repository->owner, s->repository->model);
    if (strcmp(s->revision, "main") != 0)
        name = hub_format("%s@%s", name.text, s->revision);
    return *entry ? hub_format("%s:%s", name.text, quant_of(s->listing, entry).text) : name;
}

/* Adds the model that opens at `entry`, if all of it is there. */
static void add_model(const shelf *s, const char *entry)
{
    hub_stock *stock = s->stock;
    hub_choice choice;
    tandem_error ignored;
    if (hub_choose(s->listing, entry, true, &choice, &ignored) &&
        strcmp(choice.entry.text, entry) == 0 &&
        hub_snapshot_complete(&stock->cache, s->commit.text, s->listing, &choice, &ignored)) {
        if (json_object_update(choice.weights, choice.others) != 0)
            cli_out_of_memory();
        stock->models = cli_realloc(stock->models, (stock->count + 1) * sizeof(*stock->models));
        hub_stored *model = &stock->models[stock->count++];
        *model = (hub_stored){.name = name_of(s, entry),
                              .revision = hub_format("%s", s->revision),
                              .commit = s->commit,
                              .entry = choice.entry,
                              .files = json_incref(choice.weights)};
        measure(s, model);
    }
    hub_choice_free(&choice);
}

static void add_models(const shelf *s)
{
    add_model(s, "");
    const char *file;
    json_t *value;
    json_object_foreach (s->listing, file, value) {
        if (fnmatch("*.gguf", file, 0) == 0)
            add_model(s, file);
    }
}

static void add_snapshot(shelf s, json_t *refs)
{
    s.listing = hub_cache_list(&s.stock->cache, s.commit.text);
    const char *revision;
    json_t *commit;
    json_object_foreach (refs, revision, commit) {
        if (strcmp(json_string_value(commit), s.commit.text) == 0) {
            s.revision = revision;
            add_models(&s);
        }
    }
    if (!s.revision) {
        s.revision = s.commit.text;
        add_models(&s);
    }
    json_decref(s.listing);
}

static void count_bytes(hub_stock *stock, const json_t *counted)
{
    hub_text blobs = hub_cache_blob(&stock->cache, ""),
             snapshots = hub_cache_file(&stock->cache, "", "");
    FTS *walk =
        fts_open((char *[]){blobs.text, snapshots.text, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        cli_out_of_memory();
    for (const FTSENT *file; (file = fts_read(walk)) != NULL;) {
        if (file->fts_info != FTS_F)
            continue;
        stock->bytes += (uint64_t)file->fts_statp->st_size;
        if (!json_object_get(counted, hub_format("%ju", (uintmax_t)file->fts_statp->st_ino).text))
            stock->other_bytes += (uint64_t)file->fts_statp->st_size;
    }
    fts_close(walk);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const hub_stored *)a)->name.text, ((const hub_stored *)b)->name.text);
}

hub_stock hub_stock_take(const char *root, const hub_name *repository)
{
    hub_stock stock = {.cache = hub_cache_of(root, repository)};
    json_t *refs = hub_cache_refs(&stock.cache), *counted = json_object();
    size_t count;
    hub_commit *commits = hub_cache_commits(&stock.cache, &count);
    for (size_t i = 0; i < count; i++) {
        shelf s = {
            .stock = &stock, .repository = repository, .commit = commits[i], .counted = counted};
        add_snapshot(s, refs);
    }
    if (stock.count)
        qsort(stock.models, stock.count, sizeof(*stock.models), by_name);
    count_bytes(&stock, counted);
    free(commits);
    json_decref(refs);
    json_decref(counted);
    return stock;
}

void hub_stock_free(hub_stock *stock)
{
    for (size_t i = 0; i < stock->count; i++)
        json_decref(stock->models[i].files);
    free(stock->models);
}
