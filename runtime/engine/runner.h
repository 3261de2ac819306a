/* A model on its devices, with the scheduler and executor that drive it. It has no thread of its
 * own and knows nothing of text; the engine and the benchmark are built on it. */
#ifndef TD_ENGINE_RUNNER_H
#define TD_ENGINE_RUNNER_H

#include "draft/drafting.h"
#include "engine/hardware.h"
#include "engine/ram.h"
#include "engine/report.h"
#include "exec/exec.h"

struct td_runner;

/* For tests and stand-in devices. No profile is measured or taken from the cache. */
typedef struct td_override {
    td_device_list devices;    /* in place of params->device */
    const td_costs *costs;     /* the last device's; may be NULL */
    const td_costs *cpu_costs; /* likewise */

    /* NULL, or called once to put a machine in front of the executor's. */
    void (*wrap)(void *user, const td_placement *placement, const td_kv *kv,
                 const td_machine **machine, void **self);
    void *user;

    /* NULL, or changes what was fitted before anything is allocated. */
    void (*rearrange)(void *user, td_placement *placement);

    uint64_t (*free_ram)(void); /* NULL, or in place of the machine's, for the pools' keeper */

    const td_draft_source *drafter; /* NULL, or the only source of drafts */
    bool verifies_all;              /* as in td_sched_limits */

    /* NULL, or called once with `user` and the finished runner. */
    void (*inspect)(void *user, struct td_runner *runner);
} td_override;

/* What a draft model or an MTP head runs on, beside the runner's devices. */
typedef struct td_loaded_drafter {
    td_exec_memory *memory; /* NULL if there is none */
    td_sched sched;
} td_loaded_drafter;

typedef struct td_runner {
    td_setup setup; /* its parameters' pointers are valid only while the runner is created */
    td_ids_text device_ids;
    td_device *devices[TD_MAX_SITES];
    td_grant grant;      /* on shared hardware */
    const td_site *main; /* the site with the most layers */
    td_exec_memory *memory;
    td_trace *trace;
    td_exec *exec;
    td_sched sched; /* callers apply their requests' events to it */
    td_order *order;
    td_drafting drafting; /* callers join their requests to it, and have it follow each step */
    td_loaded_drafter drafter;
    td_ram_keeper ram;
    uint64_t request_bytes; /* of host memory, that the plan leaves for what requests keep */

    uint64_t steps[TD_SCHEDULES];
    double decode_reads[TD_TIERS];
} td_runner;

/* `params` is complete: of this version's size. `override` may be NULL. */
tandem_status td_runner_create(const td_model *model, const tandem_engine_params *params,
                               const td_override *override, td_runner **out, tandem_error *err);

/* As td_sched_init(), with the limits and the pools of a runner that has this placement. */
bool td_sched_init_for(td_sched *sched, const td_setup *setup, const td_placement *placement);

/* Waits for the devices, and touches no request. */
void td_runner_destroy(td_runner *runner);

/* As td_order_advance(). */
tandem_status td_runner_advance(td_runner *runner, const td_plan **out, tandem_error *err);

/* Fills the fields that come from steps, pages and memory. */
void td_runner_stats(const td_runner *runner, tandem_stats *stats);

#endif
