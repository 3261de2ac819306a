#include "hub/preview.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/cli.h"

#define RETRIES 4
#define MAX_WINDOW_BYTES ((uint64_t)8 << 20)

/* The bytes that were last fetched. A GGUF header holds megabytes of vocabulary and does not state
 * its length, so the window doubles for as long as the reading goes straight on. */
typedef struct window {
    const char *name;
    uint64_t from, end;
    char *data;
} window;

typedef struct preview {
    const hub_download *download;
    json_t *weights;
    bool fetches_small, has_failed;
    hub_text snapshot; /* with a final slash */
    hub_file *remote;  /* those that were measured, and are not in the cache */
    size_t remote_count;
    window window;
} preview;

/* The name in the repository, as the choice keeps it; NULL if it was not chosen. */
static const char *name_of(const preview *p, const char *path)
{
    size_t length = strlen(p->snapshot.text);
    if (strncmp(path, p->snapshot.text, length) != 0)
        return NULL;
    return json_object_iter_key(json_object_iter_at(p->weights, path + length));
}

static tandem_status measure(void *context, const char *path, uint64_t *bytes, tandem_error *err)
{
    preview *p = context;
    const hub_download *d = p->download;
    const char *name = name_of(p, path);
    hub_file file;
    if (!name) {
        hub_error_set(err, "%s is missing", path);
        return TANDEM_E_IO;
    }
    if (!hub_remote_describe(d->http, d->name, d->commit.text, name, &file, err)) {
        hub_error_set(err, "%s: %s", name, err->message);
        p->has_failed = true;
        return TANDEM_E_IO;
    }
    *bytes = file.size;
    if (hub_download_bytes_to_come(d, &file) > (p->fetches_small ? HUB_SMALL_BYTES : 0)) {
        p->remote = cli_realloc(p->remote, (p->remote_count + 1) * sizeof(file));
        p->remote[p->remote_count++] = file;
        return TANDEM_OK;
    }
    json_object_set_new_nocheck(p->weights, name, json_false());
    p->has_failed = !hub_download_file(d, &file, err);
    return p->has_failed ? TANDEM_E_IO : TANDEM_OK;
}

/* A server that ignores the range starts before the window. */
static bool keep(void *context, uint64_t at, const char *data, size_t size, tandem_error *err)
{
    (void)err;
    window *w = context;
    uint64_t early = at < w->from ? w->from - at : 0;
    if (early < size)
        memcpy(w->data + (at + early - w->from), data + early, size - early);
    return true;
}

static bool move_window(preview *p, const hub_file *file, uint64_t from, size_t needed,
                        tandem_error *err)
{
    window *w = &p->window;
    bool goes_on = w->name == file->name && from >= w->from && from <= w->end;
    uint64_t size = goes_on ? 2 * (w->end - w->from) : HUB_SMALL_BYTES;
    size = size < MAX_WINDOW_BYTES ? size : MAX_WINDOW_BYTES;
    size = size > needed ? size : needed;
    size = size < file->size - from ? size : file->size - from;
    *w = (window){file->name, from, from + size, cli_realloc(w->data, size)};
    hub_request request = {file->path.text, RETRIES, file->size, from, keep, w, w->end};
    hub_reply reply;
    return hub_http_fetch(p->download->http, &request, &reply, err) ||
           hub_fail(err, "%s: %s", file->name, err->message);
}

static bool read_cached(const char *path, uint64_t offset, void *out, size_t size,
                        tandem_error *err)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return hub_fail(err, "%s: %s", path, strerror(errno));
    bool is_read = pread(descriptor, out, size, (off_t)offset) == (ssize_t)size;
    close(descriptor);
    return is_read || hub_fail(err, "cannot read %s", path);
}

static tandem_status read_bytes(void *context, const char *path, uint64_t offset, void *out,
                                size_t size, tandem_error *err)
{
    preview *p = context;
    const char *name = name_of(p, path);
    const window *w = &p->window;
    for (size_t i = 0; i < p->remote_count; i++) {
        if (p->remote[i].name != name)
            continue;
        bool is_there = w->name == name && offset >= w->from && offset + size <= w->end;
        if (!is_there && !move_window(p, &p->remote[i], offset, size, err))
            return TANDEM_E_IO;
        memcpy(out, w->data + (offset - w->from), size);
        return TANDEM_OK;
    }
    return read_cached(path, offset, out, size, err) ? TANDEM_OK : TANDEM_E_IO;
}

/* A message names a file as the repository does, since it may not be in the snapshot. */
static void shorten_paths(const preview *p, tandem_error *err)
{
    size_t length = strlen(p->snapshot.text);
    for (char *at = err->message; (at = strstr(at, p->snapshot.text)) != NULL;)
        memmove(at, at + length, strlen(at + length) + 1);
}

bool hub_preview(const hub_download *d, hub_choice *choice, bool fetches_small,
                 tandem_model **model, tandem_error *err)
{
    preview p = {.download = d,
                 .weights = choice->weights,
                 .fetches_small = fetches_small,
                 .snapshot = hub_format("%s/", hub_cache_file(d->cache, d->commit.text, "").text)};
    tandem_file_source source = {sizeof(source), &p, measure, read_bytes};
    hub_text path = hub_cache_file(d->cache, d->commit.text, choice->entry.text);
    if (tandem_model_open_headers(path.text, &source, model, err) && !p.has_failed)
        shorten_paths(&p, err);
    free(p.window.data);
    free(p.remote);
    return !p.has_failed;
}
