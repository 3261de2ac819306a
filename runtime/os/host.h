/* What this process may use of the machine. */
#ifndef TD_OS_HOST_H
#define TD_OS_HOST_H

#include <stddef.h>
#include <stdint.h>

/* The `root` arguments stand before /proc and /sys: "" except in tests. */

typedef struct td_host_memory {
    uint64_t free_bytes;
    const char *limited_by; /* for messages, such as "the cgroup's memory limit" */
} td_host_memory;

/* The least that free RAM, every enclosing cgroup and the resource limits still allow. */
td_host_memory td_host_memory_free(const char *root);

/* The same, without the limits on address space: what memory that is mapped may still commit. */
td_host_memory td_host_ram_free(const char *root);

/* What ulimit -v still allows; UINT64_MAX without a limit. */
uint64_t td_host_address_space_free(const char *root);

/* CPUs in the affinity mask, or the cgroup's quota if that is less. At least 1. */
uint32_t td_host_cpu_count(const char *root);

void td_host_cpu_name(char *name, size_t capacity);

#endif
