#include "disk/identity.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

#include "base/log.h"
#include "base/progress.h"
#include "disk/entry.h"
#include "os/build.h"
#include "os/cache.h"

#define CHUNK_BYTES TD_MIB

/* Images such as squashfs may give all files one time, so a stamp also has some of the bytes. */
#define STAMP_SAMPLES 64U
#define SAMPLE_BYTES 4096U

/* A file that has changed so recently could change again within the same tick of its clock. */
#define SETTLED_SECONDS 2

#define MEMO_KIND "weights"

typedef struct stamp {
    td_digest key;
    bool is_settled;
} stamp;

typedef struct memo {
    td_digest stamp, contents;
} memo;

static const td_file *const *files_of(const td_checkpoint *checkpoint, size_t *count)
{
    *count = checkpoint->files.size / sizeof(td_file *);
    return (const td_file *const *)checkpoint->files.data;
}

static tandem_status take_stamp(const td_file *file, stamp *out, tandem_error *err)
{
    td_hasher hasher;
    td_hasher_init(&hasher);
    for (uint64_t i = 0; i < STAMP_SAMPLES; i++) {
        char sample[SAMPLE_BYTES];
        uint64_t at = file->size / STAMP_SAMPLES * i, size = TD_MIN(file->size - at, SAMPLE_BYTES);
        TD_TRY(td_file_read(file, at, sample, size, err));
        td_hash_field(&hasher, sample, size);
    }
    struct stat info;
    if (fstat(file->descriptor, &info) != 0)
        return td_fail(err, TANDEM_E_IO, "%s: %s", file->path, strerror(errno));

    /* No program can set the time of the last change, as `cp -p` does that of the last write. */
    td_hash_number(&hasher, info.st_dev);
    td_hash_number(&hasher, info.st_ino);
    td_hash_number(&hasher, (uint64_t)info.st_size);
    td_hash_field(&hasher, &info.st_mtim, sizeof(info.st_mtim));
    td_hash_field(&hasher, &info.st_ctim, sizeof(info.st_ctim));
    out->key = td_hasher_end(&hasher);
    out->is_settled = llabs(time(NULL) - info.st_ctim.tv_sec) > SETTLED_SECONDS;
    return TANDEM_OK;
}

static tandem_status hash_contents(const td_file *file, const tandem_engine_params *params,
                                   td_digest *out, tandem_error *err)
{
    char *chunk = td_zalloc(CHUNK_BYTES);
    if (!chunk)
        return td_fail_no_memory(err);
    td_log(params, TANDEM_LOG_INFO, "hashing %s (%s) for the prompt cache, this once", file->path,
           td_size(file->size).text);
    td_progress progress = {.report = params->progress, .user = params->progress_user};
    td_hasher hasher;
    td_hasher_init(&hasher);
    tandem_status status = TANDEM_OK;
    for (uint64_t at = 0; !status && at < file->size; at += CHUNK_BYTES) {
        uint64_t size = TD_MIN(file->size - at, CHUNK_BYTES);
        status = td_file_read(file, at, chunk, size, err);
        td_hash_field(&hasher, chunk, size);
        if (!status)
            status = td_progress_report(&progress, 0, err);
    }
    *out = td_hasher_end(&hasher);
    td_free(chunk);
    return status;
}

static tandem_status recall_or_hash(const td_file *file, const stamp *now,
                                    const tandem_engine_params *params, td_digest *out,
                                    tandem_error *err)
{
    uint64_t name = td_hash_bytes(0, &now->key, sizeof(now->key));
    size_t size;
    memo *kept = td_cache_load(MEMO_KIND, name, &size);
    bool is_known =
        kept && size == sizeof(*kept) && memcmp(&kept->stamp, &now->key, sizeof(td_digest)) == 0;
    if (is_known)
        *out = kept->contents;
    td_free(kept);
    if (is_known)
        return TANDEM_OK;
    TD_TRY(hash_contents(file, params, out, err));
    if (now->is_settled)
        td_cache_store(MEMO_KIND, name, &(memo){now->key, *out}, sizeof(memo));
    return TANDEM_OK;
}

static tandem_status hash_stamps(const td_checkpoint *checkpoint, td_digest *out, tandem_error *err)
{
    td_hasher hasher;
    td_hasher_init(&hasher);
    size_t count;
    const td_file *const *files = files_of(checkpoint, &count);
    for (size_t i = 0; i < count; i++) {
        stamp now;
        TD_TRY(take_stamp(files[i], &now, err));
        td_hash_field(&hasher, &now.key, sizeof(now.key));
    }
    *out = td_hasher_end(&hasher);
    return TANDEM_OK;
}

static int hash_json_text(const char *text, size_t size, void *hasher)
{
    return crypto_generichash_update(hasher, (const unsigned char *)text, size);
}

/* They are in the file too, but tools edit them in place, and a server may load the weights long
 * after it has read these. A GGUF's texts need not be UTF-8, so they cannot be dumped as JSON. */
static void hash_gguf_numbers(td_hasher *hasher, json_t *settings)
{
    for (void *at = json_object_iter(settings); at; at = json_object_iter_next(settings, at)) {
        const json_t *value = json_object_iter_value(at);
        double number = json_is_true(value) ? 1 : json_number_value(value);
        td_hash_string(hasher, json_object_iter_key(at));
        td_hash_field(hasher, &number, sizeof(number));
    }
}

tandem_status td_identify(const td_checkpoint *checkpoint, const tandem_engine_params *params,
                          td_identity *out, tandem_error *err)
{
    TD_TRY(hash_stamps(checkpoint, &out->stamps, err));
    td_hasher hasher;
    td_hasher_init(&hasher);
    size_t count;
    const td_file *const *files = files_of(checkpoint, &count);
    td_hash_number(&hasher, count);
    for (size_t i = 0; i < count; i++) {
        stamp now;
        td_digest contents;
        TD_TRY(take_stamp(files[i], &now, err));
        TD_TRY(recall_or_hash(files[i], &now, params, &contents, err));
        td_hash_field(&hasher, &contents, sizeof(contents));
    }
    if (checkpoint->is_gguf)
        hash_gguf_numbers(&hasher, checkpoint->settings);
    else if (json_dump_callback(checkpoint->settings, hash_json_text, &hasher, JSON_SORT_KEYS) != 0)
        return td_fail_no_memory(err);
    out->weights = td_hasher_end(&hasher);
    return TANDEM_OK;
}

/* Not which layers each has, nor which variants were timed fastest: those follow the free memory
 * and the noise of the day, and move the bits no further than a GPU's batches do in any case. */
static void hash_devices(td_hasher *hasher, const td_placement *placement)
{
    for (uint32_t site = 0; site < placement->site_count; site++) {
        const td_device_info *info = &placement->devices[site];
        td_hash_string(hasher, info->backend->name);
        td_hash_string(hasher, info->driver);
        td_hash_string(hasher, site == TD_CPU_SITE ? "" : info->name);
        td_hash_number(hasher, info->isa);
        td_hash_number(hasher, info->variants);
    }
}

tandem_status td_root_key(const td_identity *identity, const td_placement *placement,
                          const char *quantize, td_digest *out, tandem_error *err)
{
    const td_model *model = placement->model;
    td_digest stamps;
    TD_TRY(hash_stamps(model->checkpoint, &stamps, err));
    if (memcmp(&stamps, &identity->stamps, sizeof(stamps)) != 0)
        return td_fail(err, TANDEM_E_IO, "%s changed while it was loading; start again",
                       model->path);
    td_hasher hasher;
    td_hasher_init(&hasher);
    td_hash_number(&hasher, TD_DISK_ENTRY_VERSION);
    td_hash_number(&hasher, td_build_hash());
    td_hash_field(&hasher, &identity->weights, sizeof(identity->weights));
    td_hash_string(&hasher, quantize);
    td_hash_string(&hasher, td_spec_kv_type_name(&model->spec));
    hash_devices(&hasher, placement);
    *out = td_hasher_end(&hasher);
    return TANDEM_OK;
}
