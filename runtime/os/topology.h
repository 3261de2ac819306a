/* The cores and memory nodes that this process may use, and keeping work near its memory. */
#ifndef TD_OS_TOPOLOGY_H
#define TD_OS_TOPOLOGY_H

#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "os/thread.h"

#define TD_MAX_NODES 16U

typedef struct td_topology {
    uint32_t cores;      /* physical ones with a CPU in the affinity mask; at least 1 */
    uint32_t node_count; /* with such a CPU; 1 if that is unknown, or if they are too many */
    struct {
        uint32_t id;
        cpu_set_t cpus;
    } nodes[TD_MAX_NODES];
} td_topology;

/* `root` stands before /sys: "" except in tests. */
void td_topology_read(const char *root, td_topology *out);

/* The next two are hints, and do nothing with one node. A `node` is an index into `nodes`. */
void td_topology_bind(const td_topology *topology, td_thread *thread, uint32_t node);

/* For memory from td_pages_map(), before it is touched. It goes to the nodes page by page, or else
 * in stripes, whose node td_topology_home() gives. */
void td_topology_place(const td_topology *topology, void *memory, size_t bytes, bool in_stripes);
uint32_t td_topology_home(const td_topology *topology, const void *address);

#endif
