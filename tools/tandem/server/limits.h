/* How much of the machine the server takes for itself, beside the engine. */
#ifndef TD_SERVER_LIMITS_H
#define TD_SERVER_LIMITS_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SRV_STACK_BYTES ((size_t)4 << 20) /* of a connection; a chat template may take 1 MiB */
#define SRV_SMALL_STACK_BYTES ((size_t)1 << 20)
#define SRV_LOADING_STACK_BYTES ((size_t)8 << 20) /* drivers compile kernels on it */

bool srv_start_thread(pthread_t *thread, size_t stack_bytes, void *(*run)(void *), void *argument);

/* The part of --host-memory that is not the engine's; 0 without a budget. */
uint64_t srv_own_budget(uint64_t host_memory_bytes);

/* Call it before any thread starts. */
void srv_tune_allocator(uint64_t own_budget);

typedef struct srv_limits {
    size_t threads;        /* for connections */
    unsigned readers;      /* bodies that may be parsed and tokenized at once */
    uint64_t ledger_bytes; /* see core/ledger.h */
    uint64_t store_bytes;  /* the most for stored responses */
} srv_limits;

/* From the budget, or else from what is free. Call it once the engine has taken its share. */
srv_limits srv_find_limits(uint64_t own_budget);

#endif
