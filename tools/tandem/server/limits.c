#include "server/limits.h"

#include <malloc.h>
#include <sys/resource.h>

#include "tandem/tandem.h"

#define MIB ((uint64_t)1 << 20)

/* What a connection touches of its stack, its headers and its buffer for sending. */
#define CONNECTION_BYTES (MIB / 8)

/* Compiling a large grammar takes about 12 MB for a moment, and 26 MB if its text has a megabyte.
 * No account covers that. */
#define ROOM_PER_READER (32 * MIB)
#define MOST_READERS 4U

static uint64_t lesser(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

bool srv_start_thread(pthread_t *thread, size_t stack_bytes, void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    bool has_started = pthread_create(thread, &attributes, run, argument) == 0;
    pthread_attr_destroy(&attributes);
    return has_started;
}

uint64_t srv_own_budget(uint64_t host_memory_bytes)
{
    return lesser(host_memory_bytes / 4, 64 * MIB + host_memory_bytes / 32);
}

/* Under such a limit, memory counts as soon as it is mapped. */
static bool is_mapping_limited(void)
{
    struct rlimit address, data;
    return (getrlimit(RLIMIT_AS, &address) == 0 && address.rlim_cur != RLIM_INFINITY) ||
           (getrlimit(RLIMIT_DATA, &data) == 0 && data.rlim_cur != RLIM_INFINITY);
}

void srv_tune_allocator(uint64_t own_budget)
{
    /* Left alone, glibc raises this threshold, and then keeps what large bodies took. */
    mallopt(M_MMAP_THRESHOLD, 128 << 10);

    /* Each further arena maps 64 MiB, and keeps its own freed memory. */
    if (own_budget || is_mapping_limited())
        mallopt(M_ARENA_MAX, 1);
}

srv_limits srv_find_limits(uint64_t own_budget)
{
    uint64_t free_bytes = tandem_host_memory_free();
    uint64_t room = own_budget ? own_budget : free_bytes / 2;
    uint64_t threads = room / 4 / CONNECTION_BYTES;
    if (is_mapping_limited())
        threads = lesser(threads, free_bytes / 2 / SRV_STACK_BYTES);
    return (srv_limits){
        .threads = threads ? threads : 1,
        .readers = (unsigned)lesser(1 + room / (2 * ROOM_PER_READER + 1), MOST_READERS),
        .ledger_bytes = room / 8 * 5,
        .store_bytes = room / 16,
    };
}
