#include "text/memo.h"

#include <string.h>

#include "text/vocab.h"

#define MAX_ENTRIES 32768U
#define TEXT_BYTES_PER_ENTRY 16U

bool td_memo_init(td_memo *memo, size_t text_bytes)
{
    memo->count = 1;
    while (memo->count < MAX_ENTRIES && memo->count * TEXT_BYTES_PER_ENTRY < text_bytes)
        memo->count *= 2;
    memo->entries = td_calloc(memo->count, sizeof(td_memo_entry));
    return memo->entries != NULL;
}

void td_memo_destroy(td_memo *memo)
{
    td_free(memo->entries);
}

td_memo_entry *td_memo_entry_for(const td_memo *memo, const char *word, size_t length)
{
    if (length > sizeof(memo->entries->word))
        return NULL;
    return &memo->entries[td_text_hash(word, length) & (memo->count - 1)];
}

bool td_memo_holds(const td_memo_entry *entry, const char *word, size_t length)
{
    return entry->length == length && memcmp(entry->word, word, length) == 0;
}

void td_memo_store(td_memo_entry *entry, const char *word, size_t length, size_t ids_at,
                   size_t ids_end)
{
    *entry = (td_memo_entry){ids_at, (uint8_t)(ids_end - ids_at), (uint8_t)length, ""};
    memcpy(entry->word, word, length);
}
