#include "os/topology.h"

#include <limits.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/arith.h"
#include "os/file.h"

/* Each stripe is a mapping to the kernel, which allows a process 65,530. */
#define STRIPE_BYTES (16 * TD_MIB)
#define MOST_STRIPES 16384U

#define MOST_NODE_IDS 63U /* mbind() reads one bit fewer than it is told */

/* Reads a list such as "0-3,8". It is empty if there is no such file. */
static cpu_set_t read_list(const char *root, const char *name)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    char text[4096] = "";
    FILE *file = fopen(td_path_join(root, name).text, "re");
    if (file && !fgets(text, sizeof(text), file))
        *text = '\0';
    if (file)
        fclose(file);
    for (char *at = text; *at >= '0' && *at <= '9'; at += *at == ',') {
        size_t first = strtoul(at, &at, 10), last = *at == '-' ? strtoul(at + 1, &at, 10) : first;
        for (size_t i = first; i <= last && i < CPU_SETSIZE; i++)
            CPU_SET(i, &set);
    }
    return set;
}

static uint32_t count_cores(const char *root, const cpu_set_t *allowed)
{
    cpu_set_t seen;
    CPU_ZERO(&seen);
    uint32_t cores = 0;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, allowed) || CPU_ISSET(cpu, &seen))
            continue;
        char name[96];
        snprintf(name, sizeof(name), "sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list",
                 cpu);
        cpu_set_t siblings = read_list(root, name);
        CPU_OR(&seen, &seen, &siblings);
        cores++;
    }
    return cores;
}

/* 0 if they are too many. */
static uint32_t list_nodes(const char *root, const cpu_set_t *allowed, td_topology *out)
{
    cpu_set_t online = read_list(root, "sys/devices/system/node/online");
    uint32_t count = 0;
    for (uint32_t id = 0; id < MOST_NODE_IDS; id++) {
        if (!CPU_ISSET(id, &online))
            continue;
        char name[96];
        snprintf(name, sizeof(name), "sys/devices/system/node/node%u/cpulist", id);
        cpu_set_t cpus = read_list(root, name);
        CPU_AND(&cpus, &cpus, allowed);
        if (CPU_COUNT(&cpus) == 0)
            continue;
        if (count == TD_MAX_NODES)
            return 0;
        out->nodes[count].id = id;
        out->nodes[count++].cpus = cpus;
    }
    return count;
}

void td_topology_read(const char *root, td_topology *out)
{
    *out = (td_topology){.cores = CPU_SETSIZE, .node_count = 1};
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0)
        return; /* the machine has more CPUs than the set holds */
    uint32_t nodes = list_nodes(root, &allowed, out);
    out->node_count = TD_MAX(nodes, 1);
    out->cores = count_cores(root, &allowed);
}

void td_topology_bind(const td_topology *topology, td_thread *thread, uint32_t node)
{
    if (topology->node_count > 1)
        pthread_setaffinity_np(thread->handle, sizeof(cpu_set_t), &topology->nodes[node].cpus);
}

uint32_t td_topology_home(const td_topology *topology, const void *address)
{
    return (uint32_t)((uintptr_t)address / STRIPE_BYTES % topology->node_count);
}

static void set_policy(void *memory, size_t bytes, int policy, unsigned long nodes)
{
    syscall(SYS_mbind, memory, bytes, policy, &nodes, sizeof(nodes) * CHAR_BIT, 0U);
}

void td_topology_place(const td_topology *topology, void *memory, size_t bytes, bool in_stripes)
{
    if (topology->node_count <= 1 || bytes < STRIPE_BYTES)
        return;
    unsigned long all = 0;
    for (uint32_t i = 0; i < topology->node_count; i++)
        all |= 1UL << topology->nodes[i].id;
    set_policy(memory, bytes, MPOL_INTERLEAVE, all);

    char *at = memory, *end = at + TD_MIN(bytes, MOST_STRIPES * STRIPE_BYTES);
    for (size_t size; in_stripes && at < end; at += size) {
        size = TD_MIN(STRIPE_BYTES - (uintptr_t)at % STRIPE_BYTES, (size_t)(end - at));
        set_policy(at, size, MPOL_PREFERRED,
                   1UL << topology->nodes[td_topology_home(topology, at)].id);
    }
}
