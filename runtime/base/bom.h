/* The byte-order mark that some editors put before UTF-8. */
#ifndef TD_BASE_BOM_H
#define TD_BASE_BOM_H

#include <string.h>

/* The bytes to skip at the start of a text. */
static inline size_t td_bom_bytes(const char *text, size_t size)
{
    return size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

#endif
