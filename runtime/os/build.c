#include "os/build.h"

#include <link.h>

#include "os/cache.h"

typedef struct search {
    uintptr_t address;
    uint64_t hash;
} search;

/* The build ID is among an object's notes. The segments' sizes stand in if it has none. */
static int hash_object(struct dl_phdr_info *object, size_t size, void *user)
{
    (void)size;
    search *wanted = user;
    int holds_it = 0;
    wanted->hash = td_hash_bytes(0, object->dlpi_phdr, object->dlpi_phnum * sizeof(ElfW(Phdr)));
    for (const ElfW(Phdr) *s = object->dlpi_phdr; s < object->dlpi_phdr + object->dlpi_phnum; s++) {
        uintptr_t start = object->dlpi_addr + s->p_vaddr;
        holds_it |= s->p_type == PT_LOAD && wanted->address - start < s->p_memsz;
        if (s->p_type == PT_NOTE) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
            wanted->hash = td_hash_bytes(wanted->hash, (const void *)start, s->p_memsz);
    }
    return holds_it;
}

uint64_t td_build_hash_at(uintptr_t address)
{
    search wanted = {address, 0};
    dl_iterate_phdr(hash_object, &wanted);
    return wanted.hash;
}

uint64_t td_build_hash(void)
{
    return td_build_hash_at((uintptr_t)&td_build_hash);
}
