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

struct srv_store {
    pthread_mutex_t lock;
    void *tree;
    TAILQ_HEAD(, record) by_use; /* the least recent first */
    uint64_t room_bytes, held_bytes;
};

static int compare_ids(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(srv_record_id));
}

srv_store *srv_store_create(uint64_t room_bytes)
{
    srv_store *store = cli_calloc(1, sizeof(*store));
    pthread_mutex_init(&store->lock, NULL);
    TAILQ_INIT(&store->by_use);
    store->room_bytes = room_bytes;
    return store;
}

static void drop(srv_store *store, record *r)
{
    tdelete(r, &store->tree, compare_ids);
    TAILQ_REMOVE(&store->by_use, r, by_use);
    store->held_bytes -= r->bytes;
    free(r);
}

static void shrink_to(srv_store *store, uint64_t bytes)
{
    record *oldest = TAILQ_FIRST(&store->by_use);
    while (oldest && store->held_bytes > bytes) {
        record *next = TAILQ_NEXT(oldest, by_use);
        drop(store, oldest);
        oldest = next;
    }
}

void srv_store_destroy(srv_store *store)
{
    if (!store)
        return;
    shrink_to(store, 0);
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
    if (!store || bytes + OVERHEAD_BYTES > store->room_bytes)
        return;

    pthread_mutex_lock(&store->lock);
    shrink_to(store, store->room_bytes - bytes - OVERHEAD_BYTES);
    record *r = copy_texts(texts, count, bytes);
    r->id = id;
    r->bytes = bytes + OVERHEAD_BYTES;
    if (!tsearch(r, &store->tree, compare_ids))
        cli_out_of_memory();
    TAILQ_INSERT_TAIL(&store->by_use, r, by_use);
    store->held_bytes += r->bytes;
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
        TAILQ_REMOVE(&store->by_use, r, by_use);
        TAILQ_INSERT_TAIL(&store->by_use, r, by_use);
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
