/* The writer works in *rounds*, of the prefixes that are new in the index:
 *
 *   the engine's thread                      the writer's thread
 *   copies their tokens             ------>  *surveys* the folder: lists the entries that it lacks
 *   puts those on a ring of ferries <----->  writes each ferry that has landed
 *
 * No page is held for it, so it never keeps one from a request. A prefix that loses its pages in
 * the middle of a round is written in part, or not at all. */
#include "disk/writer.h"

#include <unistd.h>

#include "disk/rate.h"
#include "disk/room.h"
#include "sched/fetch.h"

/* A round takes no further prefix once it has this many, or this many tokens. */
#define MOST_SOURCES 64U
#define MOST_TOKENS (256U * 1024)

typedef struct source {
    td_prefix *prefix; /* the engine's thread's; NULL once the index has dropped it */
    td_text text;      /* a copy */
    td_digest *keys;   /* the survey's */
} source;

/* An entry to write. */
typedef struct item {
    td_digest key;
    uint32_t source, part, index;
} item;

struct td_disk_writer {
    td_store *store;
    td_thread thread;
    td_ferry ferries[TD_WRITER_FERRIES];
    const item *cargo[TD_WRITER_FERRIES][TD_FERRY_MOST_PAGES];

    /* The round. The survey sets the last two. */
    source sources[MOST_SOURCES];
    uint32_t source_count;
    td_bytes items;
    uint64_t surveyed_ns; /* by the wall clock */

    /* The engine's thread has these to itself. */
    size_t next_item;
    uint64_t sent;

    /* And the writer's these. */
    td_disk_room room;
    td_disk_entry_file *file;

    td_monitor monitor;
    bool is_surveying, is_stopping;
    bool has_failed;          /* in this round, whose other items are then left */
    uint64_t landed, written; /* ferries so far */
};

/* The writer's thread. */

static bool needs(const td_store *store, const source *s, const td_part *part, uint32_t index)
{
    uint32_t pages = s->text.length / TD_PAGE_TOKENS;
    return s->keys && index < pages && index >= td_first_page_needed(store, part, pages);
}

/* Snapshots of one text, and texts with a common start, often come in the same round. */
static bool is_needed_earlier(const td_disk_writer *writer, const source *own, const td_part *part,
                              uint32_t index)
{
    for (const source *s = writer->sources; s < own; s++) {
        if (needs(writer->store, s, part, index) &&
            memcmp(&s->keys[index], &own->keys[index], sizeof(td_digest)) == 0)
            return true;
    }
    return false;
}

static void survey_part(td_disk_writer *writer, int folder, uint32_t part_number,
                        uint32_t source_number)
{
    const td_part *part = &writer->store->parts[part_number];
    const source *own = &writer->sources[source_number];
    for (uint32_t index = 0; index < own->text.length / TD_PAGE_TOKENS; index++) {
        if (!needs(writer->store, own, part, index) || is_needed_earlier(writer, own, part, index))
            continue;
        item entry = {td_disk_entry_key(&own->keys[index], part_number), source_number, part_number,
                      index};
        if (!td_disk_entry_touch(folder, &entry.key, td_page_used_ns(writer->surveyed_ns, index)))
            td_bytes_append(&writer->items, &entry, sizeof(entry));
    }
}

/* By part, since a ferry takes only one. */
static void survey(td_disk_writer *writer)
{
    writer->surveyed_ns = td_wall_ns();
    int folder = td_disk_folder_make(writer->store->folder.text);
    if (folder < 0) {
        writer->store->counts.failed_writes++;
        return;
    }
    for (source *s = writer->sources; s < writer->sources + writer->source_count; s++)
        s->keys = td_page_keys(&writer->store->root, s->text);
    for (uint32_t part = 0; part < writer->store->part_count; part++) {
        for (uint32_t i = 0; i < writer->source_count; i++)
            survey_part(writer, folder, part, i);
    }
    close(folder);
}

static bool write_item(td_disk_writer *writer, size_t turn, uint32_t place)
{
    const item *entry = writer->cargo[turn][place];
    uint64_t bytes = writer->ferries[turn].part->bytes;
    uint64_t used_ns = td_page_used_ns(writer->surveyed_ns, entry->index);
    if (td_disk_entry_touch(writer->room.folder, &entry->key, used_ns))
        return true; /* another engine has written it meanwhile */
    td_room_outcome room =
        td_disk_room_take(&writer->room, sizeof(td_disk_entry_file) + bytes, used_ns);
    if (room != TD_ROOM_TAKEN)
        return room == TD_ROOM_OUTRANKED;
    td_ferry_get(&writer->ferries[turn], place, writer->file->bytes);
    if (!td_disk_entry_write(writer->room.folder, &entry->key, writer->file, bytes, used_ns))
        return false;
    writer->store->counts.written_bytes += bytes;
    return true;
}

static void unlock_room(td_disk_writer *writer)
{
    writer->store->counts.held_bytes = writer->room.held_bytes;
    td_disk_room_unlock(&writer->room);
}

static bool write_ferry(td_disk_writer *writer, size_t turn)
{
    if (!td_disk_room_lock(&writer->room))
        return false;
    bool is_written = true;
    for (uint32_t place = 0; is_written && place < writer->ferries[turn].count; place++)
        is_written = write_item(writer, turn, place);
    unlock_room(writer);
    return is_written;
}

/* Called locked; unlocks while it works. */
static void do_next(td_disk_writer *writer)
{
    bool surveys = writer->is_surveying, has_failed = writer->has_failed;
    size_t turn = writer->written % TD_WRITER_FERRIES;
    td_monitor_unlock(&writer->monitor);
    if (surveys) {
        survey(writer);
    } else if (!has_failed && !write_ferry(writer, turn)) {
        writer->store->counts.failed_writes++;
        has_failed = true;
    }
    td_monitor_lock(&writer->monitor);
    writer->has_failed = has_failed;
    if (surveys)
        writer->is_surveying = false;
    else
        writer->written++;
    td_monitor_unlock(&writer->monitor);
    td_store_tell_engine(writer->store);
    td_monitor_lock(&writer->monitor);
}

static void *run(void *argument)
{
    td_disk_writer *writer = argument;
    if (td_disk_room_lock(&writer->room)) /* which applies a size that is lower than before */
        unlock_room(writer);
    td_monitor_lock(&writer->monitor);
    while (!writer->is_stopping) {
        if (writer->is_surveying || writer->written < writer->landed)
            do_next(writer);
        else
            td_monitor_wait(&writer->monitor, TD_FOREVER);
    }
    td_monitor_unlock(&writer->monitor);
    return NULL;
}

/* The engine's thread. */

static td_prefix *oldest_unsaved(const td_prefix_index *index)
{
    td_prefix *prefix = NULL;
    for (uint32_t left = index->unsaved_count; left > 0;) {
        prefix = prefix ? prefix->older : index->newest;
        if (prefix->is_unsaved)
            left--;
    }
    return prefix;
}

/* A state is as large after a few tokens as after many, and a short text is sooner computed. */
static bool is_worth_writing(const td_sched *sched, const td_prefix *prefix)
{
    return td_rate_could_pay(sched->limits.state_bytes, td_prefill_ns(sched, 0, prefix->length));
}

static bool add_source(td_disk_writer *writer, td_prefix *prefix)
{
    source *s = &writer->sources[writer->source_count];
    *s = (source){.prefix = prefix};
    if (!td_text_copy(td_text_of(prefix), &s->text)) {
        td_text_free(&s->text);
        return false;
    }
    prefix->watcher = &s->prefix;
    writer->source_count++;
    return true;
}

static void begin_round(td_disk_writer *writer)
{
    td_sched *sched = writer->store->sched;
    uint32_t tokens = 0;
    for (td_prefix *prefix = oldest_unsaved(&sched->prefixes);
         prefix && writer->source_count < MOST_SOURCES && tokens < MOST_TOKENS;
         prefix = prefix->newer) {
        if (prefix->is_unsaved && is_worth_writing(sched, prefix) && add_source(writer, prefix))
            tokens += prefix->length;
        else
            td_prefix_mark_saved(&sched->prefixes, prefix);
    }
    if (writer->source_count == 0)
        return;
    td_monitor_lock(&writer->monitor);
    writer->is_surveying = true;
    writer->has_failed = false;
    td_monitor_wake_all(&writer->monitor);
    td_monitor_unlock(&writer->monitor);
}

static void end_round(td_disk_writer *writer)
{
    for (source *s = writer->sources; s < writer->sources + writer->source_count; s++) {
        if (s->prefix) {
            td_prefix_mark_saved(&writer->store->sched->prefixes, s->prefix);
            s->prefix->watcher = NULL;
        }
        td_text_free(&s->text);
        td_free(s->keys);
    }
    writer->source_count = 0;
    writer->items.size = writer->next_item = 0;
}

/* A prefix that was cut short may have lost the page. */
static bool still_has(const td_prefix *prefix, const td_part *part, uint32_t index)
{
    if (!prefix)
        return false;
    if (part->group == TD_STATE_GROUP)
        return prefix->kv.state.tokens == (index + 1) * TD_PAGE_TOKENS;
    const td_page_table *table = &prefix->kv.tables[part->group];
    return index >= table->first && index < table->end;
}

static size_t item_count(const td_disk_writer *writer)
{
    return writer->items.size / sizeof(item);
}

/* Takes at least one of the items that are left. */
static tandem_status send_ferry(td_disk_writer *writer, tandem_error *err)
{
    const td_part *parts = writer->store->parts;
    const item *items = (const item *)writer->items.data;
    size_t turn = writer->sent % TD_WRITER_FERRIES;
    td_ferry *ferry = &writer->ferries[turn];
    td_ferry_begin(ferry, &parts[items[writer->next_item].part]);
    for (; writer->next_item < item_count(writer); writer->next_item++) {
        const item *entry = &items[writer->next_item];
        const td_prefix *prefix = writer->sources[entry->source].prefix;
        if (!td_ferry_takes(ferry, &parts[entry->part]))
            break;
        if (!still_has(prefix, ferry->part, entry->index))
            continue;
        writer->cargo[turn][ferry->count] = entry;
        td_ferry_add(ferry, td_page_in(&prefix->kv, ferry->part, entry->index));
    }
    if (ferry->count == 0)
        return TANDEM_OK;
    writer->sent++;
    return td_ferry_send(ferry, err);
}

/* The ferries that were sent last time have only their own copies left to wait for: the step that
 * they were queued behind has ended since. */
static tandem_status tend_round(td_disk_writer *writer, tandem_error *err)
{
    for (uint64_t i = writer->landed; i < writer->sent; i++)
        TD_TRY(td_ferry_wait(&writer->ferries[i % TD_WRITER_FERRIES], err));
    td_monitor_lock(&writer->monitor);
    writer->landed = writer->sent;
    uint64_t written = writer->written;
    bool is_surveying = writer->is_surveying, has_failed = writer->has_failed;
    td_monitor_wake_all(&writer->monitor);
    td_monitor_unlock(&writer->monitor);
    if (is_surveying)
        return TANDEM_OK;

    if (has_failed)
        writer->next_item = item_count(writer);
    while (writer->next_item < item_count(writer) && writer->sent - written < TD_WRITER_FERRIES)
        TD_TRY(send_ferry(writer, err));
    if (writer->sent == written)
        end_round(writer);
    return TANDEM_OK;
}

tandem_status td_disk_writer_tend(td_disk_writer *writer, tandem_error *err)
{
    if (writer->source_count > 0)
        TD_TRY(tend_round(writer, err));
    if (writer->source_count == 0)
        begin_round(writer);
    return TANDEM_OK;
}

bool td_disk_writer_has_work(const td_disk_writer *writer)
{
    if (writer->source_count > 0)
        return writer->sent > writer->landed;
    return writer->store->sched->prefixes.unsaved_count > 0;
}

bool td_disk_writer_is_done(const td_disk_writer *writer)
{
    return writer->source_count == 0 && !td_disk_writer_has_work(writer);
}

tandem_status td_disk_writer_create(td_store *store, td_disk_writer **out, tandem_error *err)
{
    td_disk_writer *writer = *out = td_zalloc(sizeof(*writer));
    if (!writer)
        return td_fail_no_memory(err);
    writer->store = store;
    writer->room = (td_disk_room){.path = store->folder.text, .most_bytes = store->most_bytes};
    td_monitor_init(&writer->monitor);
    writer->file = td_zalloc(sizeof(td_disk_entry_file) + store->largest_part_bytes);
    if (!writer->file)
        return td_fail_no_memory(err);
    for (td_ferry *ferry = writer->ferries; ferry < writer->ferries + TD_WRITER_FERRIES; ferry++)
        TD_TRY(td_ferry_init(ferry, store->exec, TD_FERRY_OUTWARDS, store->ferry_bytes, err));
    return td_thread_start(&writer->thread, run, writer, err);
}

void td_disk_writer_destroy(td_disk_writer *writer)
{
    if (!writer)
        return;
    td_monitor_lock(&writer->monitor);
    writer->is_stopping = true;
    td_monitor_wake_all(&writer->monitor);
    td_monitor_unlock(&writer->monitor);
    td_thread_join(&writer->thread);

    end_round(writer);
    for (size_t i = 0; i < TD_WRITER_FERRIES; i++)
        td_ferry_destroy(&writer->ferries[i]);
    td_bytes_free(&writer->items);
    td_monitor_destroy(&writer->monitor);
    td_free(writer->file);
    td_free(writer);
}
