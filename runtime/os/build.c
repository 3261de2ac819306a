#include "os/build.h"

#include <link.h>

#include "os/cache.h"

/* The build ID is among the notes of whichever loaded object holds this code. */
static int hash_own_notes(struct dl_phdr_info *object, size_t size, void *out)
{
    (void)size;
    uintptr_t here = (uintptr_t)&td_build_hash;
    uint64_t hash = 0;
    int is_own = 0;
    for (const ElfW(Phdr) *s = object->dlpi_phdr; s < object->dlpi_phdr + object->dlpi_phnum; s++) {
        uintptr_t start = object->dlpi_addr + s->p_vaddr;
        is_own |= s->p_type == PT_LOAD && here - start < s->p_memsz;
        if (s->p_type == PT_NOTE) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
            hash = td_hash_bytes(hash, (const void *)start, s->p_memsz);
    }
    *(uint64_t *)out = hash;
    return is_own;
}

uint64_t td_build_hash(void)
{
    uint64_t hash = 0;
    dl_iterate_phdr(hash_own_notes, &hash);
    return hash;
}
