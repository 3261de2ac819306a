/* The machines that can be named in place of a profile, each a GPU and its host. Their rates are
 * assumed, not measured; docs/scheduling.md lists them. */
#ifndef TD_DIAGNOSTICS_SIMULATE_CARD_H
#define TD_DIAGNOSTICS_SIMULATE_CARD_H

#include <stdint.h>

#include "common/flags.h"

#define SIM_CARD_NAMES "8g, 12g, 24g, t4 or a10"

/* A rate that is 0 is the profile's own. */
typedef struct sim_device_options {
    float weight_gb_per_s, kv_gb_per_s, tflops, bus_gb_per_s, host_gb_per_s;
    double hand_off_s; /* negative: the profile's own */
    float cost_error, hit_power;
} sim_device_options;

cli_flag_group sim_device_flags(sim_device_options *options);
bool sim_device_is_default(const sim_device_options *options);
bool sim_replaces_gpu_rates(const sim_device_options *options);

/* A GB/s is a byte a nanosecond. */
typedef struct sim_card {
    const char *name;
    double weight_gb_per_s, kv_gb_per_s, tflops, bus_gb_per_s;
    double host_gb_per_s; /* the CPU's read rate, from which its other rates follow */
    double hand_off_ns;
    double free_gib, host_gib; /* memory: the GPU's, less what its driver takes, and the host's */
    uint64_t device_kv_tokens; /* a pool that goes with it; 0: whatever the weights leave */
} sim_card;

bool sim_is_card(const char *name);

/* With the options' rates in place of its own. It has no name if there is no such card. */
sim_card sim_card_by_name(const char *name, const sim_device_options *options);

/* What a GPU or a CPU does in a nanosecond. */
typedef struct sim_processor {
    double weight_bytes, kv_bytes;
    double matrix_flops, expert_flops, attention_flops, recurrent_flops;
    double layer_ns; /* that each layer adds, for launching its kernels */
} sim_processor;

sim_processor sim_gpu_of(const sim_card *card);
sim_processor sim_cpu_of(double host_gb_per_s);

/* The bytes that the CPU and the bus together get from the host's memory in a nanosecond. */
double sim_dram_rate(double host_gb_per_s);

/* The same for a steady stream to the GPU through staging, and for what one thread copies. */
double sim_staged_rate(const sim_card *card);
double sim_thread_copy_rate(const sim_card *card);

#endif
