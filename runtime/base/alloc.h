/* Every heap allocation of the library goes through these, and may fail. */
#ifndef TD_BASE_ALLOC_H
#define TD_BASE_ALLOC_H

#include <stdbool.h>
#include <stddef.h>

/* Zeroed. NULL only on failure, also for a count of 0. */
void *td_calloc(size_t count, size_t size);
void *td_zalloc(size_t size);
char *td_strdup(const char *text);
void td_free(void *memory);

/* A growing array of bytes, or of any one struct. Zero is the empty one. */
typedef struct td_bytes {
    char *data;
    size_t size, capacity;
} td_bytes;

/* Makes room for `extra` more bytes. These return false, changing nothing, without memory. */
bool td_bytes_reserve(td_bytes *bytes, size_t extra);
bool td_bytes_append(td_bytes *bytes, const void *data, size_t size);
bool td_bytes_append_text(td_bytes *bytes, const char *text);

/* Gives back the room beyond its size, if it can. */
void td_bytes_trim(td_bytes *bytes);
void td_bytes_free(td_bytes *bytes);

#endif
