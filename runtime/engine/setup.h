/* From an engine's parameters to its devices and their costs: all that is settled before memory is
 * fitted. The engine, `tandem plan` and `tandem profile` start here. */
#ifndef TD_ENGINE_SETUP_H
#define TD_ENGINE_SETUP_H

#include "base/progress.h"
#include "engine/backends.h"
#include "engine/drafter_files.h"
#include "placement/budget.h"
#include "placement/speed.h"
#include "profile/profile.h"
#include "sched/schedule.h"

typedef enum td_profiling {
    TD_PROFILING_NONE,   /* only params->profile_path is read */
    TD_PROFILING_STORED, /* no device is opened */
    TD_PROFILING_QUICK,  /* what is needed and not stored is measured, and stored */
    TD_PROFILING_FULL,   /* every device that runs a segment is measured afresh, and stored */
} td_profiling;

typedef enum td_draft_mode {
    TD_DRAFT_AUTO,
    TD_DRAFT_NONE,
    TD_DRAFT_LOOKUP,
    TD_DRAFT_MTP,
    TD_DRAFT_MODEL, /* params.draft is its path */
} td_draft_mode;

/* Of tandem_engine_params.draft. */
td_draft_mode td_draft_mode_of(const char *name);

typedef struct td_setup {
    tandem_engine_params params;
    td_progress *progress; /* may be NULL */
    td_profiling profiling;
    const td_model *given_model;
    td_model *model; /* a copy, with the KV type */
    const td_format *quantize;
    td_schedule schedule;
    uint32_t stride;
    td_draft_mode draft;
    td_host_memory imagined_host; /* in place of this machine's, unless it is zero */

    td_holds holds; /* so that the self-test, the profile and the engine share one CUDA context */
    td_device_list devices;
    char why[1024]; /* those */
    bool has_costs[TD_MAX_SITES];
    td_costs costs[TD_MAX_SITES];

    td_drafter_files drafter_files;
    td_drafter_choice drafter; /* its model is that of the files, or NULL */
} td_setup;

/* Checks the parameters, which are of this version's size. Destroy it whatever the outcome. */
tandem_status td_setup_init(td_setup *setup, const td_model *model,
                            const tandem_engine_params *params, td_profiling profiling,
                            tandem_error *err);

/* The same for an embedder, whose model need not be able to generate. */
tandem_status td_setup_init_any(td_setup *setup, const td_model *model,
                                const tandem_engine_params *params, td_profiling profiling,
                                tandem_error *err);
void td_setup_destroy(td_setup *setup);

/* One device, and if it is a GPU the CPU beside it. */
td_device_list td_device_list_of(const td_device_info *device);

/* Whether params->device leaves the choice to Tandem. */
bool td_setup_is_auto(const td_setup *setup);

/* The devices that params->device names, or for "auto" those worth comparing. */
tandem_status td_setup_list(td_setup *setup, td_device_list *out, tandem_error *err);

/* Takes just those devices, and sets their threads, variants and tuning. Nothing is fitted. */
tandem_status td_setup_adopt(td_setup *setup, const td_device_list *list, tandem_error *err);

/* These settle the devices: all of the list; its fastest alone; or what params->device asks for. */
tandem_status td_setup_use(td_setup *setup, const td_device_list *list, tandem_error *err);
tandem_status td_setup_use_fastest(td_setup *setup, const td_device_list *list, tandem_error *err);
tandem_status td_setup_choose(td_setup *setup, tandem_error *err);

/* Gives up the GPUs, with a warning that names the cause. */
tandem_status td_setup_fall_back(td_setup *setup, const tandem_error *cause, tandem_error *err);

/* Once the devices are settled: opens any drafter that the parameters ask for, and settles its
 * device. Later fits count it. */
tandem_status td_setup_choose_drafter(td_setup *setup, tandem_error *err);
void td_setup_drop_drafter(td_setup *setup);

/* With the memory that is free now, or on shared hardware with the model's allotment. Both results
 * borrow the setup's model. */
td_budget_input td_setup_budget(const td_setup *setup);
tandem_status td_setup_fit(const td_setup *setup, td_fit *out, tandem_error *err);

/* The same, but the GPUs give up a vendor's BLAS if only its workspace is in the way. */
tandem_status td_setup_fit_at_all(td_setup *setup, td_fit *out, tandem_error *err);

td_subject td_setup_subject(const td_setup *setup, uint32_t site);

/* False unless there are costs for every site that runs a segment. */
bool td_setup_predict(const td_setup *setup, const td_placement *placement, td_speed *out);

#endif
