/* Fitting weights, steps and KV pools into the memory that there is; docs/placement.md has the
 * rules. Nothing is allocated on a device, and no weight is read. */
#ifndef TD_PLACEMENT_BUDGET_H
#define TD_PLACEMENT_BUDGET_H

#include "layout/memory.h"
#include "os/host.h"
#include "placement/drafter.h"
#include "tandem/engine.h"

typedef enum td_host_pool {
    TD_HOST_POOL_NEVER,
    TD_HOST_POOL_IF_USEFUL,
    TD_HOST_POOL_ALWAYS,
} td_host_pool;

/* By site: the CPU, then any GPUs in the order in which they get their layers. */
typedef struct td_device_list {
    uint32_t count;
    td_device_info of[TD_MAX_SITES];
    bool names_cpu; /* beside GPUs, so it gets a layer even if they have room for all */
} td_device_list;

typedef struct td_room td_room;

typedef struct td_budget_input {
    const td_model *model;
    const td_format *quantize; /* may be NULL */
    const td_device_list *devices;
    td_host_memory host;
    const tandem_engine_params *params; /* its budgets, pool sizes, context and max_running */
    td_host_pool host_pool;
    bool stays_on_gpus; /* fail rather than leave weights on the CPU */
    uint32_t states;    /* for recurrent layers: just so many, and only on the device; 0: as fit */
    bool verifies_drafts;
    const td_drafter_choice *drafter; /* may be NULL; the rooms count what it takes */
    const td_room *rooms;             /* by site, in place of what is free or budgeted; or NULL */
} td_budget_input;

/* The memory of a GPU, or at TD_CPU_SITE that of the host. Memory that a GPU shares with the host
 * is used in both. */
struct td_room {
    uint64_t bytes, used;
    const char *limited_by, *remedy;
    bool is_budget;     /* the user's figure, which may be used to the full */
    uint64_t set_aside; /* of that figure, beyond `bytes` */
};

td_room td_gpu_room(const td_device_info *gpu, const tandem_engine_params *params);

/* By site, with nothing used. Of the input it reads the devices, the host and the budgets. */
void td_find_rooms(const td_budget_input *in, td_room rooms[TD_MAX_SITES]);

typedef struct td_fit {
    td_placement placement; /* its context is less than was wanted if the pools are too small */
    td_room rooms[TD_MAX_SITES];
    uint32_t wanted_context;
    bool is_short;             /* of GPU memory, and so some weights are on the CPU */
    bool favours_kv;           /* they would all fit, but have left room for KV */
    const char *host_pool_why; /* why there is one, or none */
} td_fit;

tandem_status td_budget_fit(const td_budget_input *in, td_fit *out, tandem_error *err);

#endif
