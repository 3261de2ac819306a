/* Files that the build embeds: SPIR-V, OpenCL source, cubins and PTX. */
#ifndef TD_GPU_BLOB_H
#define TD_GPU_BLOB_H

#include <string.h>

#include "os/cache.h"

/* `start` is aligned to 16 bytes, and a zero byte lies at `end`. */
typedef struct td_blob {
    const char *name, *start, *end;
} td_blob;

/* NULL if the list has none of that name. */
static inline const td_blob *td_blob_find(const td_blob *list, const char *name)
{
    while (list->name && strcmp(list->name, name) != 0)
        list++;
    return list->name ? list : NULL;
}

static inline size_t td_blob_bytes(const td_blob *blob)
{
    return (size_t)(blob->end - blob->start);
}

static inline uint64_t td_blobs_hash(const td_blob *list)
{
    uint64_t hash = 0;
    for (; list->name; list++)
        hash = td_hash_bytes(hash, list->start, td_blob_bytes(list));
    return hash;
}

/* The assembler reads megabytes at once, where a C array of them would take minutes. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the symbol */
#define TD_BLOB(symbol, path)                                                                \
    __asm__(".pushsection .rodata\n.balign 16\n" #symbol ":\n.incbin \"" path "\"\n" #symbol \
            "_end:\n.byte 0\n.popsection");                                                  \
    extern __attribute__((visibility("hidden"))) const char symbol[], symbol##_end[]
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
