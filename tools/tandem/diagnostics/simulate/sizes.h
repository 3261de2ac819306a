/* A model's sizes, and what its work costs a processor of known rates. */
#ifndef TD_DIAGNOSTICS_SIMULATE_SIZES_H
#define TD_DIAGNOSTICS_SIMULATE_SIZES_H

#include "diagnostics/simulate/card.h"
#include "model/model.h"
#include "sched/costs.h"

/* What each submission of work costs the GPU. */
#define SIM_SUBMISSION_NS 10e3

/* A built-in model, for free(); NULL if none has that name. It has no sources, and is in f16. */
td_model *sim_model_by_name(const char *name);

typedef struct sim_sizes {
    const td_model *model;
    td_experts experts;
    double weight_bytes, head_bytes; /* the first includes the second */
    double bytes_per_dense_weight, bytes_per_expert_weight;

    /* For one token in a mean layer that attends: its keys and values, and a row's arithmetic on
     * them. */
    double token_bytes, pair_flops;
} sim_sizes;

/* `quantize` may be NULL. */
sim_sizes sim_sizes_of(const td_model *model, const td_format *quantize);

/* Some of a model's layers, or parts of them. */
typedef struct sim_part {
    double dense_weights, expert_weights; /* the second counts every expert's */
    double state_floats;                  /* of one request */
    double layers;                        /* that begin here */
} sim_part;

void sim_part_add(sim_part *part, const td_spec *spec, const td_segment *segment);
double sim_part_bytes(const sim_sizes *sizes, const sim_part *part);

/* The share of a layer's experts that so many rows use. */
double sim_used_experts(const sim_sizes *sizes, double rows);

/* For `rows`, of which each expert has its share by chance. The processor computes `tiled_rows`. */
double sim_part_ns(const sim_sizes *sizes, const sim_processor *on, const sim_part *part,
                   double rows, double tiled_rows);

/* To read one request's states, and write them. */
double sim_states_ns(const sim_processor *on, const sim_part *part);

/* The tables of one of a card's processors, as if it held the whole model. */
td_costs sim_costs_of(const sim_sizes *sizes, const sim_processor *on, const sim_card *card);
void sim_set_host_costs(td_costs *costs, const sim_sizes *sizes, double host_gb_per_s);

#endif
