#include "os/pages.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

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

static void advise_within(void *memory, size_t bytes, int advice)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t skipped = (page - (uintptr_t)memory % page) % page;
    if (bytes >= skipped + page)
        madvise((char *)memory + skipped, (bytes - skipped) / page * page, advice);
}

void td_pages_advise_huge(void *memory, size_t bytes, bool huge)
{
    advise_within(memory, bytes, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void td_pages_discard(void *memory, size_t bytes)
{
    advise_within(memory, bytes, MADV_DONTNEED);
}
