#include "disk/prompt_cache.h"

#include <errno.h>
#include <unistd.h>

#include "base/log.h"
#include "disk/identity.h"
#include "disk/reader.h"
#include "disk/writer.h"
#include "sched/reuse.h"

#define DEFAULT_BYTES (10 * TD_GIB)

/* One ferry's copies add under a millisecond to a step, on a bus of 12 GB/s. */
#define MOST_FERRY_BYTES (8 * TD_MIB)

/* The ferries are smaller where they would take more than this share of the spare memory. */
#define SPARE_SHARE 2U

struct td_prompt_cache {
    td_identity identity;
    td_store store;
    td_disk_reader *reader;
    td_disk_writer *writer;
    bool has_started;
};

/* A disk that is full now may have room later, so that is no reason not to start. */
static tandem_status check_folder(const char *path, const tandem_engine_params *params,
                                  tandem_error *err)
{
    int folder = td_disk_folder_make(path);
    int cause = folder >= 0 && access(path, W_OK) == 0 ? 0 : errno;
    if (folder >= 0)
        close(folder);
    if (cause == ENOSPC || cause == EDQUOT)
        td_log(params, TANDEM_LOG_WARNING, "cannot keep prompts in %s for now: %s", path,
               strerror(cause));
    else if (cause)
        return td_fail(
            err, TANDEM_E_IO,
            "cannot keep prompts in %s: %s; set " TD_PARAM(prompt_cache) " to a folder of your own",
            path, strerror(cause));
    return TANDEM_OK;
}

tandem_status td_prompt_cache_open(const td_model *model, const tandem_engine_params *params,
                                   td_prompt_cache **out, tandem_error *err)
{
    *out = NULL;
    if (!params->prompt_cache && params->prompt_cache_bytes)
        return td_fail(err, TANDEM_E_INVALID,
                       TD_PARAM(prompt_cache_bytes) " needs a folder; set " TD_PARAM(prompt_cache));
    if (!params->prompt_cache)
        return TANDEM_OK;
    if (!params->prompt_cache[0])
        return td_fail(err, TANDEM_E_INVALID, TD_PARAM(prompt_cache) " is empty; name a folder");
    if (sodium_init() < 0)
        return td_fail(err, TANDEM_E_UNSUPPORTED, "the prompt cache cannot start libsodium");

    td_prompt_cache *cache = *out = td_zalloc(sizeof(*cache));
    if (!cache)
        return td_fail_no_memory(err);
    td_store *store = &cache->store;
    store->most_bytes = params->prompt_cache_bytes ? params->prompt_cache_bytes : DEFAULT_BYTES;
    TD_TRY(td_disk_folder_in(params->prompt_cache, &store->folder, err));
    TD_TRY(check_folder(store->folder.text, params, err));
    return td_identify(model->checkpoint, params, &cache->identity, err);
}

static void size_ferries(td_store *store, const td_prompt_cache_host *host)
{
    uint64_t gpus = host->placement->site_count - 1;
    uint64_t rooms = gpus * TD_READER_FERRIES + (gpus + 1) * TD_WRITER_FERRIES;
    uint64_t bytes = TD_MIN(store->largest_part_bytes * TD_FERRY_MOST_PAGES, MOST_FERRY_BYTES);
    bytes = TD_MIN(bytes, *host->spare_bytes / SPARE_SHARE / rooms);
    store->ferry_bytes = TD_MAX(bytes, store->largest_part_bytes);

    uint64_t taken = rooms * store->ferry_bytes + 2 * store->largest_part_bytes;
    *host->spare_bytes = TD_SUB_OR_ZERO(*host->spare_bytes, taken);
}

tandem_status td_prompt_cache_start(td_prompt_cache *cache, const td_prompt_cache_host *host,
                                    tandem_error *err)
{
    if (!cache)
        return TANDEM_OK;
    td_store *store = &cache->store;
    const char *quantize = host->quantize ? host->quantize->name : "";
    TD_TRY(td_root_key(&cache->identity, host->placement, quantize, &store->root, err));
    td_store_describe(store, &host->placement->model->spec);
    store->sched = host->sched;
    store->exec = host->exec;
    store->engine_monitor = host->monitor;
    size_ferries(store, host);
    TD_TRY(td_disk_reader_create(store, &cache->reader, err));
    TD_TRY(td_disk_writer_create(store, &cache->writer, err));
    host->sched->prefixes.is_saved_to_disk = cache->has_started = true;
    return TANDEM_OK;
}

static void finish_writing(td_prompt_cache *cache)
{
    td_store *store = &cache->store;
    while (!td_disk_writer_is_done(cache->writer)) {
        td_monitor_lock(store->engine_monitor);
        while (!store->has_news && !td_disk_writer_has_work(cache->writer))
            td_monitor_wait(store->engine_monitor, TD_FOREVER);
        td_monitor_unlock(store->engine_monitor);
        store->has_news = false;
        if (td_disk_writer_tend(cache->writer, NULL))
            return;
    }
}

void td_prompt_cache_close(td_prompt_cache *cache, bool has_failed)
{
    if (!cache)
        return;
    td_disk_reader_destroy(cache->reader);
    if (cache->has_started && !has_failed)
        finish_writing(cache);
    td_disk_writer_destroy(cache->writer);
    td_free(cache);
}

void td_prompt_cache_look_up(const td_prompt_cache *cache, td_sched_request *request)
{
    if (!cache)
        return;
    td_text wanted = td_reuse_wanted(request);
    uint32_t short_context = cache->store.short_context;
    wanted.is_long = short_context && TD_MIN(request->known, request->limit) > short_context;
    request->fetchable = td_store_look_up(&cache->store, wanted);
}

void td_prompt_cache_stats(const td_prompt_cache *cache, tandem_stats *stats)
{
    if (!cache)
        return;
    const td_store_counts *counts = &cache->store.counts;
    stats->prompt_cache_read_tokens = counts->read_tokens;
    stats->prompt_cache_declined_tokens = counts->declined_tokens;
    stats->prompt_cache_read_bytes = counts->read_bytes;
    stats->prompt_cache_written_bytes = counts->written_bytes;
    stats->prompt_cache_held_bytes = counts->held_bytes;
    stats->prompt_cache_damaged_entries = counts->damaged_entries;
    stats->prompt_cache_failed_writes = counts->failed_writes;
}

tandem_status td_prompt_cache_tend(td_prompt_cache *cache, tandem_error *err)
{
    if (!cache)
        return TANDEM_OK;
    cache->store.has_news = false;
    TD_TRY(td_disk_writer_tend(cache->writer, err));
    return td_disk_reader_tend(cache->reader, err);
}

bool td_prompt_cache_has_work(const td_prompt_cache *cache)
{
    return cache && (cache->store.has_news || td_disk_reader_has_work(cache->reader) ||
                     td_disk_writer_has_work(cache->writer));
}

bool td_prompt_cache_holds_up(td_prompt_cache *cache)
{
    return cache && td_disk_reader_holds_up(cache->reader);
}
