/* What work takes on one device, model and CPU, in nanoseconds. Every figure is for one layer, the
 * mean over those that attend; so a step's dense time is about `layers` times dense(rows), which
 * includes any recurrent layers in between. */
#ifndef TD_SCHED_COSTS_H
#define TD_SCHED_COSTS_H

#include <stdbool.h>
#include <stdint.h>

#define TD_CURVE_POINTS 24U

/* Points with rising x, joined by straight lines. It is level below the first point, and goes on in
 * proportion to x beyond the last. Without points, and at x = 0, it is 0. */
typedef struct td_curve {
    uint32_t count;
    double x[TD_CURVE_POINTS], ns[TD_CURVE_POINTS];
} td_curve;

/* Rotation, append and attention for decode rows: by_tokens(sum of their contexts) +
 * row_ns each. */
typedef struct td_attention_cost {
    td_curve by_tokens;
    double row_ns;
} td_attention_cost;

/* What changes where the CPU holds weights beside a GPU; all zero otherwise, as in a profile. The
 * other tables then blend the two, for steps in which each computes with its own. */
typedef struct td_offload {
    bool shares_cpu;

    /* In a step of at least `stream_rows`, unless that is 0, the weights go to the GPU instead. */
    uint32_t stream_rows;
    bool streams_when_cut;   /* also in a step that is cut into stages */
    td_curve dense, prefill; /* the GPU's own */
    double layer_share;      /* of the layers, those with such weights */
    double upload_ns;
} td_offload;

/* Device times are those of work queued behind other work, with no wait in between. */
typedef struct td_costs {
    td_curve dense;   /* by rows: a stage, from the output projection through the next QKV */
    double qkv_share; /* of `dense`, 0 to 1: all that stage 0 does, and what the last one skips */
    td_curve head;    /* by outputs: logits and sampling. Once a step, not a layer */
    td_curve prefill; /* by pairs of a prefill row and a token that it sees: attention */
    td_attention_cost device_attention, host_attention;
    double bus_page_ns;  /* one layer's page, between the device and staging */
    double host_page_ns; /* one layer's page, between staging and the host pool */
    double hand_off_ns;  /* from one side's finishing to the other's starting; one way */
    double launch_ns;    /* what cutting a step costs the device, for each stage */
    td_offload offload;
} td_costs;

/* The terms of a prediction. Observed times correct each by a factor of its own. */
typedef enum td_cost_kind {
    TD_COST_DENSE, /* with the head and launches */
    TD_COST_ATTENTION,
    TD_COST_PREFILL, /* with the dense work on weights that stream */
    TD_COST_HOST,
    TD_COST_HAND_OFF,
    TD_COST_BUS,
    TD_COST_KINDS,
} td_cost_kind;

typedef struct td_estimate {
    double ns[TD_COST_KINDS];
} td_estimate;

/* Tables, and what has been learnt about them since. */
typedef struct td_cost_model {
    td_costs tables;
    double scales[TD_COST_KINDS];
} td_cost_model;

double td_curve_at(const td_curve *curve, double x);
double td_attention_ns(const td_attention_cost *cost, double rows, double tokens);

/* The share of `dense` that a stage has. */
double td_stage_share(const td_costs *costs, uint32_t stage, uint32_t layers);

double td_estimate_ns(const td_estimate *estimate);

void td_cost_model_init(td_cost_model *model, const td_costs *tables);

/* Moves the scales towards what would have predicted `actual_ns`, each by its part in the
 * estimate. One stall changes little; a lasting error is gone in a few dozen calls. */
void td_cost_model_correct(td_cost_model *model, const td_estimate *predicted, double actual_ns);

#endif
