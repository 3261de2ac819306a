#include "os/pages.h"

#include <sys/mman.h>

void *td_pages_map(size_t bytes, bool huge)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, bytes, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE); /* a hint; may be refused */
    return memory;
}

void td_pages_unmap(void *memory, size_t bytes)
{
    if (memory)
        munmap(memory, bytes);
}
