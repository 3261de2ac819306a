/* Texts that are kept in memory from one request to the next.
 *
 * A record is a few texts under an id. It belongs to one API key, and no other finds it. When the
 * store is full, the key that holds the most gives up the record that it used longest ago. So a key
 * may use all the room that others leave, and never loses a record while it is within an equal
 * share. Any thread may call, and a NULL store is one that keeps nothing. */
#ifndef TD_SERVER_CORE_STORE_H
#define TD_SERVER_CORE_STORE_H

#include <stdint.h>

#include "common/input.h"

typedef struct srv_store srv_store;

typedef struct srv_record_id {
    uint64_t bits[2]; /* random, so that nobody can guess them */
    size_t key_number;
} srv_record_id;

/* Key numbers are from 0 to `key_count`. */
srv_store *srv_store_create(uint64_t room_bytes, size_t key_count);
void srv_store_destroy(srv_store *store);

/* Copies the texts, under an id that is new. A record is not kept if it could fit only by
 * leaving another key less than it takes itself. */
void srv_store_put(srv_store *store, srv_record_id id, const cli_text *texts, size_t count);

/* Appends one of a record's texts to `out`. These give false if there is no such thing. */
bool srv_store_get(srv_store *store, srv_record_id id, size_t index, cli_text *out);
bool srv_store_delete(srv_store *store, srv_record_id id);

#endif
