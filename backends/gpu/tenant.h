/* One open GPU for several engines. Each gets a *tenant*: a device of its own in every respect,
 * with its own tickets, variants and tuning, whose calls go to the one context under a lock. Their
 * submissions run in the order in which they were made. */
#ifndef TD_GPU_TENANT_H
#define TD_GPU_TENANT_H

#include "device/device.h"
#include "os/thread.h"

/* What the tenants of one GPU share. */
typedef struct td_shared_gpu {
    td_monitor monitor;             /* held during every call on a context */
    struct td_gpu_context *current; /* NULL while there are no tenants */
} td_shared_gpu;

void td_shared_gpu_init(td_shared_gpu *shared);
void td_shared_gpu_destroy(td_shared_gpu *shared);

/* As td_device_open(), from any thread. The first tenant opens the context and the last closes it.
 * A lost context fails all its tenants, and later ones get a new context. */
tandem_status td_tenant_open(td_shared_gpu *shared, const td_device_info *info, td_device **out,
                             tandem_error *err);

#endif
