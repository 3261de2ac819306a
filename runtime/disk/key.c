#include "disk/key.h"

#include <string.h>

void td_hasher_init(td_hasher *hasher)
{
    crypto_generichash_init(hasher, NULL, 0, sizeof(td_digest));
}

td_digest td_hasher_end(td_hasher *hasher)
{
    td_digest key;
    crypto_generichash_final(hasher, key.bytes, sizeof(key.bytes));
    return key;
}

void td_hash_number(td_hasher *hasher, uint64_t number)
{
    crypto_generichash_update(hasher, (const unsigned char *)&number, sizeof(number));
}

void td_hash_field(td_hasher *hasher, const void *data, size_t size)
{
    td_hash_number(hasher, size);
    crypto_generichash_update(hasher, data, size);
}

void td_hash_string(td_hasher *hasher, const char *text)
{
    td_hash_field(hasher, text, strlen(text));
}

static td_digest derive(const td_digest *parent, uint64_t number, const void *data, size_t size)
{
    td_hasher hasher;
    td_hasher_init(&hasher);
    td_hash_field(&hasher, parent, sizeof(*parent));
    td_hash_number(&hasher, number);
    td_hash_field(&hasher, data, size);
    return td_hasher_end(&hasher);
}

td_digest *td_page_keys(const td_digest *root, td_text text)
{
    uint32_t count = text.length / TD_PAGE_TOKENS;
    td_digest *keys = td_calloc(count, sizeof(*keys));
    if (!keys)
        return NULL;
    td_digest key = derive(root, text.is_long, td_salt_of(text), strlen(td_salt_of(text)));
    for (uint32_t i = 0; i < count; i++) {
        const int32_t *tokens = text.tokens + (size_t)i * TD_PAGE_TOKENS;
        keys[i] = key = derive(&key, i, tokens, TD_PAGE_TOKENS * sizeof(*tokens));
    }
    return keys;
}

td_digest td_disk_entry_key(const td_digest *page, uint32_t part)
{
    return derive(page, part, "", 0);
}

bool td_text_copy(td_text from, td_text *to)
{
    int32_t *tokens = td_calloc(from.length, sizeof(*tokens));
    *to = (td_text){tokens, from.length, td_strdup(td_salt_of(from)), NULL, from.is_long};
    if (!tokens || !to->salt)
        return false;
    memcpy(tokens, from.tokens, from.length * sizeof(*tokens));
    return true;
}

void td_text_free(td_text *copy)
{
    td_free((void *)copy->tokens);
    td_free((void *)copy->salt);
    *copy = (td_text){0};
}
