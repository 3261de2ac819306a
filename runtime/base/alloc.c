#include "base/alloc.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

void *td_calloc(size_t count, size_t size)
{
    return calloc(count ? count : 1, size ? size : 1);
}

void *td_zalloc(size_t size)
{
    return td_calloc(1, size);
}

char *td_strdup(const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = td_zalloc(size);
    return copy ? memcpy(copy, text, size) : NULL;
}

void td_free(void *memory)
{
    free(memory);
}

bool td_bytes_reserve(td_bytes *bytes, size_t extra)
{
    if (bytes->data && extra <= bytes->capacity - bytes->size)
        return true;
    if (extra > SIZE_MAX / 4 - bytes->size)
        return false;

    size_t capacity = TD_MAX(bytes->size + extra + 64, bytes->capacity * 2);
    char *data = realloc(bytes->data, capacity);
    if (!data)
        return false;
    bytes->data = data;
    bytes->capacity = capacity;
    return true;
}

bool td_bytes_append(td_bytes *bytes, const void *data, size_t size)
{
    if (!td_bytes_reserve(bytes, size))
        return false;
    if (size)
        memcpy(bytes->data + bytes->size, data, size);
    bytes->size += size;
    return true;
}

bool td_bytes_append_text(td_bytes *bytes, const char *text)
{
    return td_bytes_append(bytes, text, strlen(text));
}

void td_bytes_trim(td_bytes *bytes)
{
    char *data = bytes->size ? realloc(bytes->data, bytes->size) : NULL;
    if (data)
        *bytes = (td_bytes){.data = data, .size = bytes->size, .capacity = bytes->size};
}

void td_bytes_free(td_bytes *bytes)
{
    free(bytes->data);
    *bytes = (td_bytes){0};
}
