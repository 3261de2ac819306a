/* A few layers of a model on the real executor, and made-up steps to time on it. */
#ifndef TD_PROFILE_TESTBED_H
#define TD_PROFILE_TESTBED_H

#include "exec/exec.h"
#include "profile/profile.h"

/* With recurrent layers, the most requests in a trial that runs any. */
#define TD_TESTBED_STATES 8U

typedef struct td_testbed {
    td_model *model;
    td_device *devices[TD_MAX_SITES];
    td_exec_memory *memory;
    td_exec *exec;
    uint32_t sampled; /* of the model's layers */
    uint32_t layers;  /* those of them that attend */
    uint32_t max_rows, max_running, pool_tokens;

    td_plan plan;
    td_sequence *sequences;
    td_page *pages[TD_TIERS];
    int32_t *tokens;
    uint32_t next_page; /* to move, so that no trial finds its pages in a cache */
} td_testbed;

/* Close it whatever the outcome. */
tandem_status td_testbed_open(td_testbed *bed, const td_subject *subject, tandem_error *err);
void td_testbed_close(td_testbed *bed);

typedef enum td_trial_kind {
    TD_TRIAL_WHOLE,  /* a step in one program, without outputs */
    TD_TRIAL_CUT,    /* the same, stage by stage */
    TD_TRIAL_ATTEND, /* only the device's attention */
    TD_TRIAL_PING,   /* the same, waiting for each layer */
    TD_TRIAL_HEAD,
    TD_TRIAL_HOST,      /* the CPU's time on attention, while the device and the bus work */
    TD_TRIAL_HOST_PING, /* what waiting for each layer adds to the CPU's own time */
    TD_TRIAL_BUS,       /* a page, among as many as a step may move */
    TD_TRIAL_STAGING,   /* the same between staging and the host pool */
} td_trial_kind;

/* `requests` requests each add `rows` rows and so reach `context` tokens; the pool holds them. */
typedef struct td_trial {
    td_trial_kind kind;
    uint32_t requests, rows, context;
} td_trial;

/* Gives the time for all the testbed's layers. */
tandem_status td_testbed_run(td_testbed *bed, td_trial trial, double *ns, tandem_error *err);

#endif
