/* One fetch (sched/fetch.h) is read at a time:
 *
 *   the engine's thread                 the reader's thread
 *   takes the pages            ------>  reads and checks each entry, and fills pages in host RAM
 *   sends each full ferry      <----->  puts those of a GPU on a ring of ferries
 *   keeps the prefix           <------  says how far it got
 *
 * An entry that is missing or damaged ends the prefix there. For a model that forgets, nothing is
 * then left of it, since it can resume only at the end. */
#include "disk/reader.h"

#include <unistd.h>

#include "disk/rate.h"
#include "sched/fetch.h"
#include "sched/queue.h"

/* A read is given up once it has taken as long as computing would, and at least this long. */
#define LEAST_PATIENCE_NS 2e9

/* A fetch begins after one step and is seen to have ended after another. */
#define STEPS_PER_FETCH 2

/* The engine's thread sets the first three. The reader's has them and the rest until it is done. */
typedef struct job {
    td_fetch fetch;
    td_text text; /* a copy; its length falls to what could be read */
    double patience_ns;

    int folder;
    td_digest *keys;
    td_ferry *boarding; /* NULL, or the ferry that is being filled */
    uint64_t bytes, busy_ns;
    bool met_damage;
} job;

struct td_disk_reader {
    td_store *store;
    td_thread thread;
    td_disk_entry_file *file;
    td_ferry ferries[TD_READER_FERRIES];
    job job;

    /* The engine's thread has these to itself. */
    bool has_job;
    uint64_t sent;
    td_read_rate rate;

    td_monitor monitor;
    bool is_reading, is_unwanted, is_stopping;
    uint64_t filled, landed; /* ferries so far */
};

/* The reader's thread. */

static void hand_over_ferry(td_disk_reader *reader)
{
    bool has_pages = reader->job.boarding && reader->job.boarding->count > 0;
    reader->job.boarding = NULL;
    if (!has_pages)
        return;
    td_monitor_lock(&reader->monitor);
    reader->filled++;
    td_monitor_unlock(&reader->monitor);
    td_store_tell_engine(reader->store);
}

/* Makes sure of a place on a ferry. False if the fetch is no longer wanted. */
static bool find_place(td_disk_reader *reader, const td_part *part)
{
    job *j = &reader->job;
    if (j->boarding && !td_ferry_takes(j->boarding, part))
        hand_over_ferry(reader);
    td_monitor_lock(&reader->monitor);
    while (!reader->is_unwanted && reader->filled - reader->landed == TD_READER_FERRIES)
        td_monitor_wait(&reader->monitor, TD_FOREVER);
    bool is_wanted = !reader->is_unwanted;
    td_ferry *next = &reader->ferries[reader->filled % TD_READER_FERRIES];
    td_monitor_unlock(&reader->monitor);
    if (is_wanted && !j->boarding) {
        j->boarding = next;
        td_ferry_begin(next, part);
    }
    return is_wanted;
}

static bool read_entry(td_disk_reader *reader, const td_digest *key, const td_part *part,
                       uint32_t index)
{
    job *j = &reader->job;
    if ((double)j->busy_ns > j->patience_ns || !find_place(reader, part))
        return false;
    uint64_t started_ns = td_now_ns();
    td_disk_entry_outcome outcome = td_disk_entry_read(j->folder, key, reader->file, part->bytes);
    if (outcome == TD_DISK_ENTRY_DAMAGED) {
        reader->store->counts.damaged_entries++;
        j->met_damage = true;
    }
    if (outcome != TD_DISK_ENTRY_READ)
        return false;
    td_ferry_put(j->boarding, td_page_in(&j->fetch.kv, part, index), reader->file->bytes);
    j->busy_ns += td_now_ns() - started_ns;
    j->bytes += part->bytes;
    reader->store->counts.read_bytes += part->bytes;
    return true;
}

/* Damage seldom comes alone. The entries after it are about to be computed again, so they are
 * removed unread, and the writer replaces them all at once. */
static void read_part(td_disk_reader *reader, uint32_t number)
{
    job *j = &reader->job;
    const td_part *part = &reader->store->parts[number];
    for (uint32_t index = j->fetch.first[part->group]; index < j->fetch.end[part->group]; index++) {
        td_digest key = td_disk_entry_key(&j->keys[index], number);
        uint32_t position = index * TD_PAGE_TOKENS;
        if (position < j->text.length && !read_entry(reader, &key, part, index))
            j->text.length = reader->store->forgets ? 0 : position;
        else if (position >= j->text.length && j->met_damage)
            td_disk_entry_remove(j->folder, &key);
    }
}

static void read_job(td_disk_reader *reader)
{
    job *j = &reader->job;
    j->keys = td_page_keys(&reader->store->root, j->text);
    j->folder = td_disk_folder_open(reader->store->folder.text);
    if (j->keys && j->folder >= 0) {
        for (uint32_t part = 0; part < reader->store->part_count; part++)
            read_part(reader, part);
        hand_over_ferry(reader);
    } else {
        j->text.length = 0;
    }
    if (j->folder >= 0)
        close(j->folder);
    td_free(j->keys);
}

static bool wait_for_job(td_disk_reader *reader)
{
    td_monitor_lock(&reader->monitor);
    while (!reader->is_reading && !reader->is_stopping)
        td_monitor_wait(&reader->monitor, TD_FOREVER);
    bool goes_on = !reader->is_stopping;
    td_monitor_unlock(&reader->monitor);
    return goes_on;
}

static void *run(void *argument)
{
    td_disk_reader *reader = argument;
    while (wait_for_job(reader)) {
        read_job(reader);
        td_monitor_lock(&reader->monitor);
        reader->is_reading = false;
        td_monitor_unlock(&reader->monitor);
        td_store_tell_engine(reader->store);
    }
    return NULL;
}

/* The engine's thread. */

static uint64_t bytes_to_read(const td_store *store, const td_fetch *fetch)
{
    uint64_t bytes = 0;
    for (const td_part *part = store->parts; part < store->parts + store->part_count; part++)
        bytes += part->bytes * (fetch->end[part->group] - fetch->first[part->group]);
    return bytes;
}

/* While others decode, a fetch keeps the queue behind it waiting for whole steps. */
static bool pays(td_disk_reader *reader, const td_fetch *fetch, double compute_ns)
{
    const td_sched *sched = reader->store->sched;
    double wait_ns = 0;
    if (sched->waiting_count > 1 && td_sched_running(sched) > 0)
        wait_ns = STEPS_PER_FETCH * (double)sched->pace.latest_ns;
    return td_rate_chooses_to_read(&reader->rate, bytes_to_read(reader->store, fetch), wait_ns,
                                   compute_ns);
}

static void start_job(td_disk_reader *reader, const td_sched_request *request, double compute_ns)
{
    job *j = &reader->job;
    td_text text = {request->tokens, j->fetch.to, request->salt, NULL, request->is_long};
    if (!td_text_copy(text, &j->text)) {
        td_text_free(&j->text);
        td_fetch_end(reader->store->sched, &j->fetch, j->text);
        return;
    }
    j->patience_ns = compute_ns > 0 ? TD_MAX(compute_ns, LEAST_PATIENCE_NS) : (double)TD_FOREVER;
    reader->has_job = true;
    td_monitor_lock(&reader->monitor);
    reader->is_reading = true;
    reader->is_unwanted = false;
    td_monitor_wake_all(&reader->monitor);
    td_monitor_unlock(&reader->monitor);
}

/* Starts the request's fetch, or forgoes it. If it `may_wait` for room and has to, gives false. */
static bool decide(td_disk_reader *reader, td_sched_request *request, bool may_wait)
{
    td_sched *sched = reader->store->sched;
    td_fetch *fetch = &reader->job.fetch;
    reader->job = (job){0};
    if (!td_fetch_prepare(sched, request, fetch)) {
        td_fetch_forgo(sched, request);
        return true;
    }
    double compute_ns = td_prefill_ns(sched, fetch->from, fetch->to);
    bool is_worth_it = td_fetch_could_fit(sched, request, fetch) && pays(reader, fetch, compute_ns);
    if (is_worth_it && td_fetch_begin(sched, request, fetch)) {
        start_job(reader, request, compute_ns);
        return true;
    }
    td_fetch_release(sched, fetch);
    if (is_worth_it && may_wait)
        return false;
    reader->store->counts.declined_tokens += fetch->to - fetch->from;
    td_fetch_forgo(sched, request);
    return true;
}

static void end_job(td_disk_reader *reader)
{
    job *j = &reader->job;
    reader->store->counts.read_tokens += TD_SUB_OR_ZERO(j->text.length, j->fetch.from);
    td_rate_observe(&reader->rate, j->bytes, j->busy_ns);
    td_fetch_end(reader->store->sched, &j->fetch, j->text);
    td_text_free(&j->text);
    reader->has_job = false;
}

/* The ferries that were sent last time have only their own copies left to wait for: the step that
 * they were queued behind has ended since. */
static tandem_status tend_job(td_disk_reader *reader, tandem_error *err)
{
    for (uint64_t i = reader->landed; i < reader->sent; i++)
        TD_TRY(td_ferry_wait(&reader->ferries[i % TD_READER_FERRIES], err));
    td_monitor_lock(&reader->monitor);
    reader->landed = reader->sent;
    reader->is_unwanted = !reader->store->sched->fetching;
    uint64_t filled = reader->filled;
    bool is_done = !reader->is_reading && filled == reader->landed;
    td_monitor_wake_all(&reader->monitor);
    td_monitor_unlock(&reader->monitor);

    for (; reader->sent < filled; reader->sent++)
        TD_TRY(td_ferry_send(&reader->ferries[reader->sent % TD_READER_FERRIES], err));
    if (is_done)
        end_job(reader);
    return TANDEM_OK;
}

tandem_status td_disk_reader_tend(td_disk_reader *reader, tandem_error *err)
{
    td_sched *sched = reader->store->sched;
    if (reader->has_job)
        TD_TRY(tend_job(reader, err));
    for (td_sched_request *request; !reader->has_job && (request = td_fetch_next(sched));) {
        bool room_may_come = td_sched_running(sched) > 0 || request->older;
        if (!decide(reader, request, room_may_come))
            break;
    }
    return TANDEM_OK;
}

bool td_disk_reader_has_work(const td_disk_reader *reader)
{
    return reader->sent > reader->landed;
}

bool td_disk_reader_holds_up(td_disk_reader *reader)
{
    if (reader->has_job)
        return true;
    td_sched_request *first = td_queue_first_waiting(reader->store->sched);
    if (!first || !td_awaits_fetch(first))
        return false;
    decide(reader, first, false);
    reader->store->has_news = true;
    return true;
}

tandem_status td_disk_reader_create(td_store *store, td_disk_reader **out, tandem_error *err)
{
    td_disk_reader *reader = *out = td_zalloc(sizeof(*reader));
    if (!reader)
        return td_fail_no_memory(err);
    reader->store = store;
    td_monitor_init(&reader->monitor);
    reader->file = td_zalloc(sizeof(td_disk_entry_file) + store->largest_part_bytes);
    if (!reader->file)
        return td_fail_no_memory(err);
    for (td_ferry *ferry = reader->ferries; ferry < reader->ferries + TD_READER_FERRIES; ferry++)
        TD_TRY(td_ferry_init(ferry, store->exec, TD_FERRY_INWARDS, store->ferry_bytes, err));
    return td_thread_start(&reader->thread, run, reader, err);
}

void td_disk_reader_destroy(td_disk_reader *reader)
{
    if (!reader)
        return;
    td_monitor_lock(&reader->monitor);
    reader->is_stopping = reader->is_unwanted = true;
    td_monitor_wake_all(&reader->monitor);
    td_monitor_unlock(&reader->monitor);
    td_thread_join(&reader->thread);

    for (size_t i = 0; i < TD_READER_FERRIES; i++)
        td_ferry_destroy(&reader->ferries[i]);
    if (reader->has_job) {
        td_fetch_release(reader->store->sched, &reader->job.fetch);
        td_text_free(&reader->job.text);
    }
    td_monitor_destroy(&reader->monitor);
    td_free(reader->file);
    td_free(reader);
}
