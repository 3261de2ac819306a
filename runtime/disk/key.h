/* The keys of the prompt cache. All are BLAKE2b hashes, so no text can be made to collide with
 * another's, and a key tells nothing of its salt.
 *
 *   root      = hash(format version, build, weights, settings, KV type, devices)    (identity.h)
 *   page -1   = hash(root, whether the pages are long, salt)
 *   page i    = hash(page i - 1, its 16 tokens)
 *   entry     = hash(page i, the part's number) */
#ifndef TD_DISK_KEY_H
#define TD_DISK_KEY_H

#include <sodium.h>

#include "kv/prefix.h"

typedef struct td_digest {
    unsigned char bytes[32];
} td_digest;

typedef crypto_generichash_state td_hasher;

void td_hasher_init(td_hasher *hasher);
td_digest td_hasher_end(td_hasher *hasher);

/* Each field is preceded by its size, so that no two lists of them hash alike. */
void td_hash_field(td_hasher *hasher, const void *data, size_t size);
void td_hash_string(td_hasher *hasher, const char *text);
void td_hash_number(td_hasher *hasher, uint64_t number);

/* A key for each of the text's full pages, for td_free(); NULL without memory. */
td_digest *td_page_keys(const td_digest *root, td_text text);

td_digest td_disk_entry_key(const td_digest *page, uint32_t part);

/* A text's key for another thread to read: it owns its tokens and its salt, and has no pages.
 * Copying gives false without memory; free the copy all the same. */
bool td_text_copy(td_text from, td_text *to);
void td_text_free(td_text *copy);

#endif
