/* Texts that are kept in memory from one request to the next.
 *
 * A record is a few texts under an id. It belongs to one API key, and no other finds it. When the
 * store is full, the records that were used longest ago make way. Any thread may call, and a NULL
 * store is one that keeps nothing. */
#ifndef TD_SERVER_CORE_STORE_H
#define TD_SERVER_CORE_STORE_H

#include <stdint.h>

#include "common/input.h"

typedef struct srv_store srv_store;

typedef struct srv_record_id {
    uint64_t bits[2]; /* random, so that nobody can guess them */
    size_t key_number;
} srv_record_id;

srv_store *srv_store_create(uint64_t room_bytes);
void srv_store_destroy(srv_store *store);

/* Copies the texts, under an id that is new. A record that could never fit is not kept. */
void srv_store_put(srv_store *store, srv_record_id id, const cli_text *texts, size_t count);

/* Appends one of a record's texts to `out`. These give false if there is no such thing. */
bool srv_store_get(srv_store *store, srv_record_id id, size_t index, cli_text *out);
bool srv_store_delete(srv_store *store, srv_record_id id);

#endif
