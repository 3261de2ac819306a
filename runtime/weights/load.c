/* td_weights_load(): a few threads take chunks in turn, since repacking is slower than a disk. */
#include "os/host.h"
#include "os/thread.h"
#include "weights/chunks.h"

/* Each takes about 1.5 MiB, or 6 for matrices stored by columns, which memory budgets leave aside.
 */
#define MAX_WORKERS 8U
#define MIN_WORKER_BYTES (256 * TD_KIB)

typedef struct loader {
    const td_weights *weights;
    td_device *dev;
    bool is_in_place; /* the weights are in host memory */

    td_monitor lock; /* over the fields below, and every call on the device */
    td_weight_cursor cursor;
    uint64_t loaded_bytes;
    tandem_status status;
    tandem_error *err;
} loader;

typedef struct worker {
    loader *shared;
    td_thread thread;
    td_progress *progress; /* the caller's alone has it */
    void *scratch;

    /* Used in turn: one is filled while the device copies from the other. */
    td_buffer *stages[2];
    td_ticket tickets[2];
} worker;

/* Called locked, and unlocks while it reads. */
static tandem_status load_chunk(worker *w, const td_weight_chunk *chunk, unsigned turn,
                                tandem_error *err)
{
    loader *l = w->shared;
    TD_TRY(td_device_wait(l->dev, w->tickets[turn], TD_FOREVER, err));
    void *out = l->is_in_place ? td_span_mapped(chunk->to) : w->stages[turn]->mapped;
    uint64_t loaded_bytes = l->loaded_bytes;
    td_monitor_unlock(&l->lock);
    tandem_status status = td_progress_report(w->progress, loaded_bytes, err);
    if (!status)
        status = td_weight_chunk_read(l->weights, chunk, w->scratch, out, err);
    td_monitor_lock(&l->lock);
    l->loaded_bytes += chunk->to.size;
    if (status || l->is_in_place)
        return status;

    /* On the compute queue, so that every later program is ordered after it. */
    td_copy copy = {w->stages[turn], chunk->to.buffer, 0, chunk->to.offset, chunk->to.size};
    return td_device_copy(l->dev, TD_QUEUE_COMPUTE, &copy, 1, (td_ticket){0}, &w->tickets[turn],
                          err);
}

static void *work(void *argument)
{
    worker *w = argument;
    loader *l = w->shared;
    td_weight_chunk chunk;
    td_monitor_lock(&l->lock);
    for (unsigned turn = 0; !l->status && td_weight_chunk_next(l->weights, &l->cursor, &chunk);
         turn ^= 1) {
        tandem_error err;
        tandem_status status = load_chunk(w, &chunk, turn, &err);
        if (status && !l->status)
            l->status = td_fail(l->err, status, "%s", err.message);
    }
    td_monitor_unlock(&l->lock);
    return NULL;
}

static tandem_status equip(loader *l, worker *workers, uint32_t count)
{
    uint64_t scratch_bytes = 0, stage_bytes = 0;
    td_weight_chunk chunk;
    for (td_weight_cursor cursor = {0}; td_weight_chunk_next(l->weights, &cursor, &chunk);) {
        scratch_bytes = TD_MAX(scratch_bytes, td_weight_chunk_scratch_bytes(l->weights, &chunk));
        stage_bytes = TD_MAX(stage_bytes, chunk.to.size);
        l->is_in_place &= chunk.to.buffer->mapped != NULL;
    }
    for (worker *w = workers; w < workers + count; w++) {
        *w = (worker){l, .scratch = td_zalloc(scratch_bytes)};
        if (!w->scratch)
            return td_fail_no_memory(l->err);
        for (size_t turn = 0; turn < 2 && !l->is_in_place; turn++)
            TD_TRY(
                td_buffer_create(l->dev, TD_MEMORY_UPLOAD, stage_bytes, &w->stages[turn], l->err));
    }
    return TANDEM_OK;
}

/* The caller is the first worker. The share of a thread that does not start goes to the others. */
static tandem_status run(loader *l, worker *workers, uint32_t count)
{
    td_monitor_init(&l->lock);
    for (uint32_t i = 1; i < count; i++)
        td_thread_start(&workers[i].thread, work, &workers[i], NULL);
    work(&workers[0]);
    for (uint32_t i = 1; i < count; i++)
        td_thread_join(&workers[i].thread);
    td_monitor_destroy(&l->lock);
    TD_TRY(l->status);
    return td_device_wait(l->dev, td_device_latest(l->dev, TD_QUEUE_COMPUTE), TD_FOREVER, l->err);
}

tandem_status td_weights_load(td_weights *weights, td_device *dev, td_progress *progress,
                              tandem_error *err)
{
    TD_TRY(td_arena_commit(&weights->arena, dev, TD_MEMORY_WEIGHTS, err));
    if (weights->arena.bytes == 0)
        return TANDEM_OK;
    uint32_t cpus = dev->info.threads ? dev->info.threads : td_host_cpu_count("");
    uint64_t useful = TD_MIN(weights->arena.bytes / MIN_WORKER_BYTES, MAX_WORKERS);
    uint32_t count = (uint32_t)TD_MAX(TD_MIN(cpus, useful), 1);

    loader l = {weights, dev, dev->info.kind == TD_DEVICE_CPU, .err = err};
    worker workers[MAX_WORKERS] = {0};
    tandem_status status = equip(&l, workers, count);
    workers[0].progress = progress;
    if (!status)
        status = run(&l, workers, count);
    td_device_drain(dev);
    for (worker *w = workers; w < workers + count; w++) {
        td_buffer_destroy(w->stages[0]);
        td_buffer_destroy(w->stages[1]);
        td_free(w->scratch);
    }
    return status;
}
