#include "disk/store.h"

#include <unistd.h>

/* A part has as many layers as fit in this, and at least one. A large model's state is a hundred
 * megabytes, which no buffer then has to hold. */
#define MOST_PART_BYTES (4 * TD_MIB)

static void cut_into_parts(td_store *store, const td_spec *spec, uint32_t group)
{
    td_part *part = NULL;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        uint64_t bytes = td_pool_item_bytes(spec, layer);
        if (bytes == 0 || td_pool_group(spec, layer) != group)
            continue;
        if (!part || part->bytes + bytes > MOST_PART_BYTES) {
            part = &store->parts[store->part_count++];
            *part = (td_part){.group = group, .first_layer = layer};
        }
        part->end_layer = layer + 1;
        part->bytes += bytes;
        store->largest_part_bytes = TD_MAX(store->largest_part_bytes, part->bytes);
    }
}

static bool needs_every_page(const td_store *store, const td_part *part)
{
    return part->group != TD_STATE_GROUP && store->windows[part->group] == 0;
}

void td_store_describe(td_store *store, const td_spec *spec)
{
    store->short_context = spec->short_context;
    for (uint32_t group = 0; group < spec->group_count; group++) {
        store->windows[group] = spec->groups[group].window;
        cut_into_parts(store, spec, group);
    }
    cut_into_parts(store, spec, TD_STATE_GROUP);
    for (uint32_t part = 0; part < store->part_count; part++) {
        if (!needs_every_page(store, &store->parts[part]))
            store->forgets = true;
    }
}

uint32_t td_first_page_needed(const td_store *store, const td_part *part, uint32_t pages)
{
    if (needs_every_page(store, part))
        return 0;
    if (part->group == TD_STATE_GROUP)
        return pages - 1;
    uint32_t next_position = pages * TD_PAGE_TOKENS;
    return TD_SUB_OR_ZERO(next_position + 1, store->windows[part->group]) / TD_PAGE_TOKENS;
}

typedef struct search {
    const td_store *store;
    int folder;
    const td_digest *keys;
    uint64_t now_ns;
} search;

static bool has_entry(const search *s, uint32_t part, uint32_t index)
{
    td_digest key = td_disk_entry_key(&s->keys[index], part);
    return td_disk_entry_touch(s->folder, &key, td_page_used_ns(s->now_ns, index));
}

/* Of `pages`, those before the first that is missing in a part that needs them all. */
static uint32_t unbroken_pages(const search *s, uint32_t pages)
{
    for (uint32_t part = 0; part < s->store->part_count; part++) {
        if (!needs_every_page(s->store, &s->store->parts[part]))
            continue;
        uint32_t found = 0;
        while (found < pages && has_entry(s, part, found))
            found++;
        pages = found;
    }
    return pages;
}

/* `pages` if the windows and the state are there to resume after so many. Otherwise the index of
 * one that is missing, which is the most that is worth trying next. */
static uint32_t try_snapshot(const search *s, uint32_t pages)
{
    for (uint32_t part = s->store->part_count; part-- > 0;) {
        if (needs_every_page(s->store, &s->store->parts[part]))
            continue;
        uint32_t first = td_first_page_needed(s->store, &s->store->parts[part], pages);
        for (uint32_t index = first; index < pages; index++) {
            if (!has_entry(s, part, index))
                return index;
        }
    }
    return pages;
}

static uint32_t resumable_pages(const search *s, uint32_t most)
{
    uint32_t pages = unbroken_pages(s, most);
    while (pages > 0) {
        uint32_t next = try_snapshot(s, pages);
        if (next == pages)
            break;
        pages = next;
    }
    return pages;
}

uint32_t td_store_look_up(const td_store *store, td_text text)
{
    int folder = text.length < TD_PAGE_TOKENS ? -1 : td_disk_folder_open(store->folder.text);
    if (folder < 0)
        return 0;
    td_digest *keys = td_page_keys(&store->root, text);
    search s = {store, folder, keys, td_wall_ns()};
    uint32_t pages = keys ? resumable_pages(&s, text.length / TD_PAGE_TOKENS) : 0;
    td_free(keys);
    close(folder);
    return pages * TD_PAGE_TOKENS;
}

void td_store_tell_engine(td_store *store)
{
    store->has_news = true;
    td_monitor_lock(store->engine_monitor);
    td_monitor_wake_all(store->engine_monitor);
    td_monitor_unlock(store->engine_monitor);
}
