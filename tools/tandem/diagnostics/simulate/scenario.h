/* A model on an imagined device: what its work truly costs, and what the scheduler is told. */
#ifndef TD_DIAGNOSTICS_SIMULATE_SCENARIO_H
#define TD_DIAGNOSTICS_SIMULATE_SCENARIO_H

#include "common/flags.h"
#include "engine/model.h"
#include "sched/costs.h"

/* A rate that is 0 is the profile's own. */
typedef struct sim_device_options {
    float weight_gb_per_s, kv_gb_per_s, tflops, bus_gb_per_s, host_gb_per_s;
    double hand_off_s; /* negative: the profile's own */
    float cost_error;
} sim_device_options;

cli_flag_group sim_device_flags(sim_device_options *options);
bool sim_device_is_default(const sim_device_options *options);

typedef struct sim_model {
    td_spec spec;        /* of a built-in model, only the sizes */
    double weight_bytes; /* of all of it */
    double layer_bytes_per_weight, head_bytes;
} sim_model;

/* False if there is no built-in model of that name. */
bool sim_model_by_name(const char *name, sim_model *out);
tandem_status sim_model_of(const tandem_model *model, const char *quantize, sim_model *out,
                           tandem_error *err);

/* NULL is "f16". */
tandem_status sim_model_set_kv_type(sim_model *model, const char *name, tandem_error *err);

/* One token's keys and values, as a mean layer that attends reads them. */
double sim_token_bytes(const sim_model *model);

typedef struct sim_scenario {
    td_costs truth;
    td_costs tables; /* each kind of cost is off by the cost error, up or down by the seed */
    uint64_t device_kv_tokens, host_kv_bytes; /* unless flags say otherwise */
} sim_scenario;

/* `profile` is "t4", "a10" or a file that `tandem profile` wrote. */
tandem_status sim_scenario_create(const sim_model *model, const char *profile,
                                  const sim_device_options *options, uint64_t seed,
                                  sim_scenario *out, tandem_error *err);

#endif
