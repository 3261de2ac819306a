#include "server/core/store.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "common/cli.h"

#define OVERHEAD_BYTES 64U /* of a record: its node in the tree, and the allocator's headers */

/* One allocation: the bytes of its texts follow their list. */
typedef struct record {
    srv_record_id id; /* first, so that an id can be compared with a record */
    TAILQ_ENTRY(record) by_use;
    uint64_t bytes;
    size_t count;
    cli_text texts[];
} record;

/* The records of one key. */
typedef struct shelf {
    TAILQ_HEAD(, record) by_use; /* the least recent first */
    uint64_t bytes;
} shelf;

struct srv_store {
    pthread_mutex_t lock;
    void *tree;
    uint64_t room_bytes, held_bytes;
    size_t shelf_count;
    shelf shelves[]; /* by key number */
};

static int compare_ids(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(srv_record_id));
}

srv_store *srv_store_create(uint64_t room_bytes, size_t key_count)
{
    srv_store *store = cli_calloc(1, sizeof(*store) + (key_count + 1) * sizeof(shelf));
    pthread_mutex_init(&store->lock, NULL);
    store->shelf_count = key_count + 1;
    for (size_t i = 0; i < store->shelf_count; i++)
        TAILQ_INIT(&store->shelves[i].by_use);
    store->room_bytes = room_bytes;
    return store;
}

static void drop(srv_store *store, record *r)
{
    shelf *own = &store->shelves[r->id.key_number];
    tdelete(r, &store->tree, compare_ids);
    TAILQ_REMOVE(&own->by_use, r, by_use);
    own->bytes -= r->bytes;
    store->held_bytes -= r->bytes;
    free(r);
}

/* Whether a record would fit if its key had no other, and no other key held more than it takes. */
static bool may_fit(const srv_store *store, const shelf *own, uint64_t bytes)
{
    uint64_t least = bytes;
    for (const shelf *s = store->shelves; s < store->shelves + store->shelf_count; s++) {
        if (s != own)
            least += s->bytes < bytes ? s->bytes : bytes;
    }
    return least <= store->room_bytes;
}

/* Of those that have a record. The coming one counts towards its own key's. */
static shelf *fullest(srv_store *store, const shelf *own, uint64_t coming_bytes)
{
    shelf *found = NULL;
    uint64_t most = 0;
    for (shelf *s = store->shelves; s < store->shelves + store->shelf_count; s++) {
        uint64_t bytes = s->bytes + (s == own ? coming_bytes : 0);
        if (s->bytes && bytes > most) {
            found = s;
            most = bytes;
        }
    }
    return found;
}

void srv_store_destroy(srv_store *store)
{
    if (!store)
        return;
    tdestroy(store->tree, free);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

static record *copy_texts(const cli_text *texts, size_t count, size_t bytes)
{
    record *r = cli_calloc(1, bytes);
    r->count = count;
    char *next = (char *)(r->texts + count);
    for (size_t i = 0; i < count; i++) {
        r->texts[i] = (cli_text){next, texts[i].size};
        if (texts[i].size)
            memcpy(next, texts[i].data, texts[i].size);
        next += texts[i].size;
    }
    return r;
}

void srv_store_put(srv_store *store, srv_record_id id, const cli_text *texts, size_t count)
{
    size_t bytes = sizeof(record) + count * sizeof(cli_text);
    for (size_t i = 0; i < count; i++)
        bytes += texts[i].size;
    if (!store)
        return;

    pthread_mutex_lock(&store->lock);
    shelf *own = &store->shelves[id.key_number];
    uint64_t charge = bytes + OVERHEAD_BYTES;
    if (may_fit(store, own, charge)) {
        while (store->held_bytes + charge > store->room_bytes)
            drop(store, TAILQ_FIRST(&fullest(store, own, charge)->by_use));
        record *r = copy_texts(texts, count, bytes);
        r->id = id;
        r->bytes = charge;
        if (!tsearch(r, &store->tree, compare_ids))
            cli_out_of_memory();
        TAILQ_INSERT_TAIL(&own->by_use, r, by_use);
        own->bytes += charge;
        store->held_bytes += charge;
    }
    pthread_mutex_unlock(&store->lock);
}

static record *find(const srv_store *store, srv_record_id id)
{
    record **node = tfind(&id, &store->tree, compare_ids);
    return node ? *node : NULL;
}

bool srv_store_get(srv_store *store, srv_record_id id, size_t index, cli_text *out)
{
    if (!store)
        return false;
    pthread_mutex_lock(&store->lock);
    record *r = find(store, id);
    bool is_found = r && index < r->count;
    if (is_found) {
        cli_text_append(out, r->texts[index].data, r->texts[index].size);
        shelf *own = &store->shelves[id.key_number];
        TAILQ_REMOVE(&own->by_use, r, by_use);
        TAILQ_INSERT_TAIL(&own->by_use, r, by_use);
    }
    pthread_mutex_unlock(&store->lock);
    return is_found;
}

bool srv_store_delete(srv_store *store, srv_record_id id)
{
    if (!store)
        return false;
    pthread_mutex_lock(&store->lock);
    record *r = find(store, id);
    bool is_found = r != NULL;
    if (is_found)
        drop(store, r);
    pthread_mutex_unlock(&store->lock);
    return is_found;
}
