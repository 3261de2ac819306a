#include "hub/hub.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hub/download.h"
#include "hub/preview.h"
#include "hub/progress.h"
#include "hub/snapshot.h"

#define LIST_RETRIES 3

typedef struct search {
    const hub_name *name;
    hub_need need;
    hub_cache cache;
    tandem_model **headers; /* if set, receives the model in place of a download of its weights */
} search;

typedef enum finding {
    NOT_CACHED,
    USABLE, /* but the server may have a better GGUF file, or more side files */
    SETTLED,
} finding;

/* Another program may have fetched the weights, say, but not the chat template. */
static bool knows_side_files(const search *s, const char *commit, const json_t *listing)
{
    json_t *files = hub_snapshot_side_files(&s->cache, commit, s->need != HUB_NEED_TEXT), *value;
    const char *file;
    bool knows_all = true;
    json_object_foreach (files, file, value) {
        if (!json_object_get(listing, file) && !hub_cache_is_absent(&s->cache, commit, file))
            knows_all = false;
    }
    json_decref(files);
    return knows_all;
}

static void mark_absent_side_files(const search *s, const char *commit, const json_t *listing)
{
    json_t *files = hub_snapshot_side_files(&s->cache, commit, true), *value;
    const char *file;
    json_object_foreach (files, file, value) {
        if (!json_object_get(listing, file))
            hub_cache_mark_absent(&s->cache, commit, file);
    }
    json_decref(files);
}

static finding look_in_snapshot(const search *s, const char *commit, hub_text *path,
                                tandem_error *why)
{
    json_t *listing = hub_cache_list(&s->cache, commit);
    hub_choice choice;
    finding found = NOT_CACHED;
    if (hub_choose(listing, s->name->quant, s->need != HUB_NEED_TEXT, &choice, why) &&
        hub_snapshot_complete(&s->cache, commit, listing, &choice, why)) {
        *path = hub_cache_file(&s->cache, commit, choice.entry.text);
        bool is_settled =
            *choice.entry.text ? !choice.is_second_best : knows_side_files(s, commit, listing);
        found = is_settled ? SETTLED : USABLE;
    }
    hub_choice_free(&choice);
    json_decref(listing);
    return found;
}

/* Fetching any one file moves `main` to a new snapshot, and leaves the model in an older one. */
static finding look_in_cache(const search *s, hub_text *path, tandem_error *why)
{
    hub_commit current;
    finding found = NOT_CACHED;
    hub_error_set(why, "it was never downloaded");
    if (hub_cache_read_ref(&s->cache, s->name->revision, &current))
        found = look_in_snapshot(s, current.text, path, why);
    if (found || strcmp(s->name->revision, "main") != 0)
        return found;

    size_t count;
    hub_commit *commits = hub_cache_commits(&s->cache, &count);
    for (size_t i = 0; i < count && !found; i++)
        found =
            look_in_snapshot(s, commits[i].text, path, &(tandem_error){0}) ? USABLE : NOT_CACHED;
    free(commits);
    return found;
}

/* A model that is not supported is always refused. Any other fault only spares a large download:
 * a small one goes ahead, and whoever opens the model judges files whose checksums are right. */
static bool download_weights(const search *s, const hub_download *d, json_t *listing,
                             hub_choice *choice, tandem_error *err)
{
    if (s->need == HUB_NEED_TEXT)
        return hub_download_files(d, choice->weights, NULL, err);
    tandem_model *model;
    if (!hub_preview(d, choice, !s->headers, &model, err))
        return false;
    if (!model && err->status == TANDEM_E_UNSUPPORTED) {
        hub_suggest_others(listing, choice, err);
        return false;
    }
    if (s->headers) {
        *s->headers = model;
        return model != NULL;
    }
    if (!model) {
        tandem_error objection = *err;
        return hub_download_files(d, choice->weights, &objection, err);
    }
    tandem_model_close(model);
    return hub_download_files(d, choice->weights, NULL, err);
}

/* The revision moves last, so an update that fails leaves the old model in use. */
static bool download(const search *s, const hub_download *d, json_t *listing, hub_choice *choice,
                     tandem_error *err)
{
    const char *commit = d->commit.text;
    bool done = hub_download_files(d, choice->others, NULL, err) &&
                hub_snapshot_complete(&s->cache, commit, listing, choice, err) &&
                hub_download_files(d, choice->others, NULL, err) &&
                download_weights(s, d, listing, choice, err);
    if (!done || s->headers)
        return done;
    if (!*choice->entry.text)
        mark_absent_side_files(s, commit, listing);
    if (!hub_cache_write_ref(&s->cache, s->name->revision, commit, err))
        hub_progress_say("warning: %s", err->message);
    return true;
}

static bool choose_and_download(const search *s, const hub_download *d, json_t *listing,
                                hub_text *path, tandem_error *err)
{
    hub_choice choice;
    bool done = hub_choose(listing, s->name->quant, s->need != HUB_NEED_TEXT, &choice, err);
    int lock = done ? hub_cache_share(&s->cache) : -1;
    done = done && download(s, d, listing, &choice, err);
    if (lock >= 0)
        close(lock);
    if (done)
        *path = hub_cache_file(&s->cache, d->commit.text, choice.entry.text);
    hub_choice_free(&choice);
    return done;
}

/* With `has_spare`, `path` holds a copy that will do if the server does not answer. */
static bool ask_server(const search *s, const hub_settings *settings, bool has_spare,
                       hub_text *path, tandem_error *err)
{
    hub_download d = {.http = hub_http_create(settings),
                      .name = s->name,
                      .cache = &s->cache,
                      .rechecks = s->need == HUB_NEED_LATEST};
    json_t *listing;
    bool done = has_spare;
    if (hub_remote_list(d.http, s->name, has_spare ? 0 : LIST_RETRIES, &d.commit, &listing, err))
        done = choose_and_download(s, &d, listing, path, err);
    else if (has_spare)
        hub_progress_say("warning: using %s, since %.*s", path->text,
                         (int)strcspn(err->message, ";"), err->message);
    json_decref(listing);
    hub_http_destroy(d.http);
    return done;
}

static bool get(const hub_name *name, hub_need need, tandem_model **headers, hub_text *path,
                tandem_error *err)
{
    hub_settings settings;
    if (!hub_settings_read(&settings, err))
        return false;
    search s = {name, need, hub_cache_of(settings.cache.text, name), headers};
    tandem_error why;
    finding found = look_in_cache(&s, path, &why);
    if (settings.is_offline)
        return found || hub_fail(err,
                                 "not in the cache at %s (%.*s), and HF_HUB_OFFLINE forbids "
                                 "downloading; unset it",
                                 settings.cache.text, (int)strcspn(why.message, ";"), why.message);
    if (need == HUB_NEED_LATEST)
        return ask_server(&s, &settings, false, path, err);
    return found == SETTLED || ask_server(&s, &settings, found, path, err);
}

bool hub_get(const hub_name *name, hub_need need, hub_text *path, tandem_error *err)
{
    return get(name, need, NULL, path, err);
}

bool hub_get_headers(const hub_name *name, tandem_model **model, hub_text *path, tandem_error *err)
{
    *model = NULL;
    return get(name, HUB_NEED_MODEL, model, path, err);
}
