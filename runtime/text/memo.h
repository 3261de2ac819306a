/* Remembers where a word's ids first went in the output, since most words come again. */
#ifndef TD_TEXT_MEMO_H
#define TD_TEXT_MEMO_H

#include <stdint.h>

#include "base/alloc.h"

typedef struct td_memo_entry {
    size_t ids_at; /* in bytes, as is the next */
    uint8_t ids_size, length;
    char word[22];
} td_memo_entry;

typedef struct td_memo {
    td_memo_entry *entries;
    size_t count;
} td_memo;

/* Sized for a text of that length. False if memory runs out. */
bool td_memo_init(td_memo *memo, size_t text_bytes);
void td_memo_destroy(td_memo *memo);

/* The one entry that the word can have; NULL if it is too long for any. */
td_memo_entry *td_memo_entry_for(const td_memo *memo, const char *word, size_t length);
bool td_memo_holds(const td_memo_entry *entry, const char *word, size_t length);
void td_memo_store(td_memo_entry *entry, const char *word, size_t length, size_t ids_at,
                   size_t ids_end);

#endif
